"""Reads a run's metric series and episodes."""

import math
from collections.abc import Collection

from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import SeriesRow
from agentctl.store.measures import decode_info
from agentctl.store.read.rows import among, run_row
from agentctl.store.types import MAX_DRAWN_VALUE, Episode, Series, stored_number

MAX_DRAWN_POINTS = 2000


def read_series(
    store: Store, run_id: str, keys: Collection[str] | None = None, *, for_drawing: bool = False
) -> dict[str, Series]:
    """Key to `(step, value)` points, in the order they were written."""
    with store.reading() as session:
        query = select(SeriesRow).where(SeriesRow.run == run_row(session, run_id).number)
        if keys is not None:
            query = query.where(among(SeriesRow.key, keys))
        found = {}
        for series in session.exec(query.order_by(col(SeriesRow.key))).all():
            points = (_drawn_points if for_drawing else _points)(session, series.number)
            found[series.key] = points or [(series.step, stored_number(series.value))]
        return found


def _points(session: Session, series: int | None) -> Series:
    # Plain SQL: the ORM would make an object of each of up to millions of points.
    points = session.connection().exec_driver_sql(
        "SELECT step, value FROM point WHERE series = ? ORDER BY position", (series,)
    )
    return [(step, stored_number(value)) for step, value in points]


def _drawn_points(session: Session, series: int | None) -> Series:
    """A series' points, thinned if it is long.

    That leaves its ends, the means of stretches, and NaN for each value that cannot be drawn.
    """
    execute = session.connection().exec_driver_sql
    ends = "SELECT position, step, value FROM point WHERE series = ? ORDER BY position {} LIMIT 1"
    first, last = (execute(ends.format(order), (series,)).first() for order in ("", "DESC"))
    if not (first and last) or last.position - first.position <= MAX_DRAWN_POINTS:
        return _points(session, series)
    drawable = f"iif(abs(value) < {MAX_DRAWN_VALUE}, value, NULL)"
    query = (
        f"SELECT max(step), avg({drawable}), count(*) - count({drawable}) FROM point"
        " WHERE series = ? AND position >= ? AND position < ?"
    )
    stride = (last.position - first.position) // MAX_DRAWN_POINTS + 1
    points = [(first.step, stored_number(first.value))]
    for start in range(first.position + 1, last.position, stride):
        end = min(start + stride, last.position)
        step, mean, others = execute(query, (series, start, end)).one()
        points += [(step, math.nan)] * others
        if mean is not None:
            points.append((step, mean))
    return [*points, (last.step, stored_number(last.value))]


def read_episodes(
    store: Store, run_id: str, *, periodic: bool = False, last: int | None = None
) -> list[Episode]:
    """The run's own episodes, or those of its periodic evaluations, oldest first."""
    with store.reading() as session:
        rows = session.connection().exec_driver_sql(
            "SELECT position, step, reward, length, seed, ended_by, info FROM episode"
            " WHERE run = ? AND periodic = ? ORDER BY position DESC LIMIT ?",
            (run_row(session, run_id).number, periodic, last or -1),
        )
        return [
            Episode(index, step, stored_number(reward), length, seed, ended_by, decode_info(info))
            for index, step, reward, length, seed, ended_by, info in rows
        ][::-1]
