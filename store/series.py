"""Reads a run's metric series and episodes."""

from collections.abc import Collection

from sqlmodel import col, select

from agentctl.store.database import Store
from agentctl.store.snapshots import among, run_row
from agentctl.store.tables import SeriesRow
from agentctl.store.values import Episode, stored_number

Series = list[tuple[int, float]]


def read_series(
    store: Store, run_id: str, keys: Collection[str] | None = None
) -> dict[str, Series]:
    """Key to `(step, value)` points, in the order they were written."""
    with store.reading() as session:
        query = select(SeriesRow).where(SeriesRow.run == run_row(session, run_id).number)
        if keys is not None:
            query = query.where(among(SeriesRow.key, keys))
        found = {}
        for series in session.exec(query.order_by(col(SeriesRow.key))).all():
            # Plain SQL: the ORM would make an object of each of up to millions of points.
            points = session.connection().exec_driver_sql(
                "SELECT step, value FROM point WHERE series = ? ORDER BY position",
                (series.number,),
            )
            found[series.key] = [(step, stored_number(value)) for step, value in points] or [
                (series.step, stored_number(series.value))
            ]
        return found


def read_episodes(
    store: Store, run_id: str, *, periodic: bool = False, last: int | None = None
) -> list[Episode]:
    """The run's own episodes, or those of its periodic evaluations, oldest first."""
    with store.reading() as session:
        rows = session.connection().exec_driver_sql(
            "SELECT position, step, reward, length, seed, ended_by FROM episode"
            " WHERE run = ? AND periodic = ? ORDER BY position DESC LIMIT ?",
            (run_row(session, run_id).number, periodic, last or -1),
        )
        return [
            Episode(index, step, stored_number(reward), length, seed, ended_by)
            for index, step, reward, length, seed, ended_by in rows
        ][::-1]
