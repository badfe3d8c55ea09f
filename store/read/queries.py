"""Finds and lists runs."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, and_, case, exists, func, true
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.secrets.withholding import withheld
from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, RunRow, SeriesRow
from agentctl.store.read.rows import among, run_row, snapshots
from agentctl.store.read.selection import (
    FIELD_KEYS,
    NEWEST,
    NEWEST_FIRST,
    SIZE,
    Order,
    RunFilter,
    clauses_of,
    id_starts_with,
    metrics_in,
    ordering,
)
from agentctl.store.read.sizes import sizes_in
from agentctl.store.records.bodies import REFERENCE_PREFIX
from agentctl.store.types import SCRIPT_REWARD, SHORT_ID_LENGTH, Run, stored_number

_RECENT_RUNS = 200
_SAME_WEIGHTS = 10


def get_run(store: Store, run_id: str) -> Run:
    with store.reading() as session:
        return snapshots(store, session, [run_row(session, run_id)], all_metrics=True)[0]


def get_runs(
    store: Store,
    run_ids: Iterable[str],
    *,
    all_metrics: bool = False,
    more_metrics: Sequence[str] = (),
) -> dict[str, Run]:
    with store.reading() as session:
        rows = session.exec(select(RunRow).where(among(RunRow.id, run_ids))).all()
        runs = snapshots(store, session, rows, all_metrics=all_metrics, more_metrics=more_metrics)
    return {run.id: run for run in runs}


def list_runs(
    store: Store,
    wanted: RunFilter,
    order: Order = NEWEST,
    limit: int | None = None,
    *,
    offset: int = 0,
    all_metrics: bool = False,
) -> list[Run]:
    """The runs that pass the filter, in order.

    Runs without the sort key, or with NaN for it, come last in either direction.
    """
    with store.reading() as session:
        numbers = _ordered(store, session, wanted, order, offset, limit)
        return _numbered(store, session, numbers, all_metrics, metrics_in(wanted, order))


def ids_passing(store: Store, wanted: RunFilter) -> list[str]:
    with store.reading() as session:
        return list(session.exec(select(RunRow.id).where(*clauses_of(wanted))))


def run_sizes(store: Store, runs: Sequence[Run]) -> list[int]:
    """The bytes of each run's checkpoints, with those of the runs inside it."""
    with store.reading() as session:
        sizes = sizes_in(store, session, among(RunRow.id, [run.id for run in runs]))
    return [sizes[run.id] for run in runs]


def _ordered(
    store: Store, session: Session, wanted: RunFilter, order: Order, offset: int, limit: int | None
) -> Sequence[int | None]:
    """The numbers of so many of the runs that pass the filter, in order."""
    passes = and_(true(), *clauses_of(wanted))
    if order.key != SIZE:
        query = select(RunRow.number).where(passes).order_by(*ordering(order))
        return session.exec(query.offset(offset).limit(limit)).all()
    sizes = sizes_in(store, session, passes)
    rows = session.exec(select(RunRow.number, RunRow.id).where(passes).order_by(*NEWEST_FIRST))
    ordered = sorted(rows, key=lambda row: sizes[row[1]], reverse=not order.ascending)
    return [number for number, _ in ordered[offset:][:limit]]


def page_of_runs(
    store: Store, wanted: RunFilter, order: Order, offset: int, size: int, *, all_metrics: bool
) -> tuple[list[Run], int]:
    """So many of the runs that `list_runs` gives, and how many pass the filter."""
    if not (wanted.conditions or wanted.search):
        runs = list_runs(store, wanted, order, size, offset=offset, all_metrics=all_metrics)
        return runs, count_runs(store, wanted)
    # These filters look at every run, so one pass has to give both.
    with store.reading() as session:
        numbers = _ordered(store, session, wanted, order, 0, None)
        page = numbers[offset : offset + size]
        return _numbered(store, session, page, all_metrics, metrics_in(wanted, order)), len(numbers)


def count_runs(store: Store, wanted: RunFilter) -> int:
    with store.reading() as session:
        return session.exec(
            select(func.count()).select_from(RunRow).where(*clauses_of(wanted))
        ).one()


def ids_matching(store: Store, text: str, limit: int) -> list[str]:
    """Runs with exactly this name or record identifier, or else those whose id starts with it."""
    prefix, has_prefix = text.lower(), id_starts_with(text)
    with store.reading() as session:

        def ids(condition: ColumnElement[bool]) -> list[str]:
            return list(session.exec(select(RunRow.id).where(condition).limit(limit)))

        # Printed ids and those of our own code must mean their run, whatever others are named.
        is_id = len(text) >= SHORT_ID_LENGTH
        return (
            (is_id and ids(has_prefix))
            or ids(col(RunRow.record_id) == prefix.removeprefix(REFERENCE_PREFIX))
            or ids(col(RunRow.name) == text)
            or ids(has_prefix)
        )


def newest_run_id(
    store: Store, *, with_checkpoint: bool = False, run_type: str | None = None
) -> str | None:
    """The newest run that a user started: a training's own final evaluation is part of it."""
    query = select(RunRow.id).where(~_is_part_of_training())
    if with_checkpoint:
        query = query.where(exists().where(col(CheckpointRow.run) == RunRow.number))
    if run_type:
        query = query.where(RunRow.type == run_type)
    with store.reading() as session:
        return session.exec(query.order_by(*NEWEST_FIRST).limit(1)).first()


def newest_environment(store: Store, env: str, environment_ids: Iterable[str]) -> str | None:
    """Of these versions of an env, the one that a command last took as today's code.

    A run on stored code does not count, nor does a final evaluation, which has its training's
    code. An experiment's run on stored code dates from the start of the experiment.
    """
    is_stored = col(RunRow.provenance)["code"].as_string().is_not(None)
    group = aliased(RunRow)
    group_id = col(RunRow.provenance)["experiment"].as_string()
    began = select(group.created_at).where(group.id == group_id).scalar_subquery()
    dated = case((_is_part_of_training(), None), (is_stored, began), else_=RunRow.created_at)
    wanted = col(RunRow.env) == env, among(RunRow.environment_id, environment_ids)
    newest = select(RunRow.environment_id).order_by(dated.desc(), *NEWEST_FIRST).limit(1)
    recent = select(RunRow.number, RunRow.created_at).where(*wanted).order_by(*NEWEST_FIRST)
    with store.reading() as session:
        # Dating a run is slow, and none dates from after its start, so the last few mostly decide.
        starts = dict(session.exec(recent.limit(_RECENT_RUNS)).all())
        earliest = min(starts.values(), default=0)
        decisive = among(RunRow.number, filter(None, starts)), dated >= earliest
        found = session.exec(newest.where(*decisive)).first()
        return found or session.exec(newest.where(*wanted)).first()


def runs_with_weights(store: Store, weights_sha256: str) -> list[Run]:
    """The newest runs that have the files of a checkpoint with these weights, newest first."""
    having = select(CheckpointRow.run).where(
        CheckpointRow.weights_sha256 == weights_sha256, col(CheckpointRow.folder).is_not(None)
    )
    query = select(RunRow).where(col(RunRow.number).in_(having)).order_by(*NEWEST_FIRST)
    with store.reading() as session:
        return snapshots(store, session, session.exec(query.limit(_SAME_WEIGHTS)).all())


def later_scores(store: Store, run_ids: Iterable[str]) -> list[tuple[str, int, float]]:
    """What scripts have measured after these trainings: each one's id, with a step and a reward.

    An evaluation counts if it is in the same outer run as its training, and on no other env.
    """
    trainer = aliased(RunRow)
    query = select(trainer.id, SeriesRow.step, SeriesRow.value).where(
        among(trainer.id, run_ids),
        RunRow.model_input_run == trainer.id,
        RunRow.type == "evaluate",
        col(RunRow.outer_run).is_not_distinct_from(trainer.outer_run),
        func.instr(trainer.env, func.coalesce(RunRow.env, trainer.env)) > 0,
        SeriesRow.run == RunRow.number,
        SeriesRow.key == SCRIPT_REWARD,
    )
    with store.reading() as session:
        rows = session.exec(query.order_by(col(RunRow.number)))
        return [(run_id, step, stored_number(value)) for run_id, step, value in rows]


def known_values(store: Store, what: str) -> list[str]:
    """Every `name`, `env` or `metric` key in the store, for suggestions."""
    column: Any = SeriesRow.key if what == "metric" else FIELD_KEYS[what]
    with store.reading() as session:
        values = [value for value in session.exec(select(column).distinct()) if value]
    # A sweep names its groups by their settings, in agentctl 0.2 with any secrets.
    return list(map(withheld, values)) if what == "name" else values


def recent_algorithms(store: Store) -> list[str]:
    """Those of the newest runs, for suggestions. No index has them all."""
    newest = select(RunRow.algo).order_by(NEWEST_FIRST[1]).limit(10 * _RECENT_RUNS)
    with store.reading() as session:
        return sorted(set(filter(None, session.exec(newest))))


def has_metric(store: Store, key: str) -> bool:
    with store.reading() as session:
        return bool(session.exec(select(exists().where(col(SeriesRow.key) == key))).one())


def has_evaluation_metric(store: Store, key: str) -> bool:
    has_it = exists().where(col(SeriesRow.run) == RunRow.number, col(SeriesRow.key) == key)
    query = select(RunRow.number).where(RunRow.type == "evaluate", has_it).limit(1)
    with store.reading() as session:
        return session.exec(query).first() is not None


def evaluation_metrics(store: Store) -> list[str]:
    """Every key that some evaluate run has, for suggestions."""
    evaluations = select(RunRow.number).where(RunRow.type == "evaluate")
    query = select(SeriesRow.key).where(col(SeriesRow.run).in_(evaluations)).distinct()
    with store.reading() as session:
        return list(session.exec(query))


def _numbered(
    store: Store,
    session: Session,
    numbers: Sequence[int | None],
    all_metrics: bool,
    more_metrics: Sequence[str],
) -> list[Run]:
    """The runs in this order. Sorting whole rows would copy every spec in the store."""
    query = select(RunRow).where(among(RunRow.number, filter(None, numbers)))
    rows = {row.number: row for row in session.exec(query)}
    ordered = [rows[number] for number in numbers]
    return snapshots(store, session, ordered, all_metrics=all_metrics, more_metrics=more_metrics)


def _is_part_of_training() -> ColumnElement[bool]:
    trainer = aliased(RunRow)
    return exists().where(
        col(trainer.evaluation_run) == RunRow.id, col(trainer.id) == RunRow.outer_run
    )
