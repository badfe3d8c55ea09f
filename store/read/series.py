"""Reads a run's metric series and episodes."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import RunRow, SeriesRow
from agentctl.store.measures import decode_info
from agentctl.store.read.rows import among, run_row
from agentctl.store.types import MAX_DRAWN_VALUE, Episode, Series, stored_number

MAX_DRAWN_POINTS = 2000


def read_series(
    store: Store, run_id: str, keys: Collection[str] | None = None, *, for_drawing: bool = False
) -> dict[str, Series]:
    """Key to `(step, value)` points, in the order they were written."""
    with store.reading() as session:
        is_own = col(SeriesRow.run) == run_row(session, run_id).number
        return _read(session, is_own, keys, for_drawing)[run_id]


def read_many_series(
    store: Store, run_ids: Iterable[str], keys: Collection[str], *, for_drawing: bool = False
) -> defaultdict[str, dict[str, Series]]:
    """The same by run id, in far less time than a call for each."""
    with store.reading() as session:
        return _read(session, among(RunRow.id, run_ids), keys, for_drawing)


def series_keys(store: Store, run_ids: Iterable[str]) -> list[str]:
    """The key of every metric that one of the runs has."""
    query = select(SeriesRow.key).where(SeriesRow.run == RunRow.number, among(RunRow.id, run_ids))
    with store.reading() as session:
        return sorted(session.exec(query.distinct()))


def _read(
    session: Session, of_runs: ColumnElement[bool], keys: Collection[str] | None, for_drawing: bool
) -> defaultdict[str, dict[str, Series]]:
    query = select(RunRow.id, SeriesRow).where(SeriesRow.run == RunRow.number, of_runs)
    if keys is not None:
        query = query.where(among(SeriesRow.key, keys))
    found: defaultdict[str, dict[str, Series]] = defaultdict(dict)
    for run_id, series in session.exec(query.order_by(col(SeriesRow.key))).all():
        points = (_drawn_points if for_drawing else _points)(session, series.number)
        found[run_id][series.key] = points or [(series.step, stored_number(series.value))]
    return found


def _points(session: Session, series: int | None, limit: int = -1) -> Series:
    # The driver's own cursor: SQLAlchemy would make an object of each of up to millions of points.
    cursor = session.connection().connection.cursor()
    query = "SELECT step, value FROM point WHERE series = ? ORDER BY position LIMIT ?"
    cursor.execute(query, (series, limit))
    return [point if point[1] is not None else (point[0], math.nan) for point in cursor.fetchall()]


def _drawn_points(session: Session, series: int | None) -> Series:
    """A series' points, thinned if it is long.

    That leaves its ends, the means of stretches, and NaN for each value that cannot be drawn.
    """
    if len(points := _points(session, series, MAX_DRAWN_POINTS + 2)) <= MAX_DRAWN_POINTS + 1:
        return points
    execute = session.connection().exec_driver_sql
    ends = "SELECT position, step, value FROM point WHERE series = ? ORDER BY position {} LIMIT 1"
    first, last = (execute(ends.format(order), (series,)).one() for order in ("", "DESC"))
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


def sample_rewards(store: Store, run_id: str, most: int, first: int) -> Series:
    """Returns the step and the reward of a run's `first` episodes and of an even sample of all."""
    with store.reading() as session:
        number, cursor = run_row(session, run_id).number, session.connection().connection.cursor()
        own = "FROM episode WHERE run = ? AND periodic = 0"
        cursor.execute(f"SELECT max(position) {own}", (number,))
        count = (cursor.fetchall()[0][0] or 0) + 1
        positions = json.dumps([*range(first), *range(count - 1, 0, -(count // most + 1))])
        cursor.execute(
            f"SELECT step, reward {own} AND position IN (SELECT value FROM json_each(?))"
            " AND reward NOT NULL ORDER BY position",
            (number, positions),
        )
        return list(cursor.fetchall())


def read_episodes(
    store: Store, run_id: str, *, periodic: bool = False, last: int | None = None
) -> list[Episode]:
    """The run's own episodes, or those of its periodic evaluations, oldest first."""
    with store.reading() as session:
        rows = session.connection().exec_driver_sql(
            "SELECT position, step, reward, length, seed, ended_by, info, agents, seat FROM episode"
            " WHERE run = ? AND periodic = ? ORDER BY position DESC LIMIT ?",
            (run_row(session, run_id).number, periodic, last or -1),
        )
        return [
            Episode(
                *(index, step, stored_number(reward), length, seed, ended_by),
                *(decode_info(info), decode_info(agents), seat),
            )
            for index, step, reward, length, seed, ended_by, info, agents, seat in rows
        ][::-1]
