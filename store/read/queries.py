"""Finds and lists runs."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, exists, func
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, RunRow, SeriesRow, TagRow
from agentctl.store.measures import is_measure
from agentctl.store.read.rows import among, run_row, snapshots
from agentctl.store.records.bodies import REFERENCE_PREFIX
from agentctl.store.types import REWARD_METRICS, SHORT_ID_LENGTH, Run

COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
FIELD_KEYS = {
    "created": RunRow.created_at,
    "name": RunRow.name,
    "env": RunRow.env,
    "algo": RunRow.algo,
    "status": RunRow.status,
    "seed": RunRow.seed,
}
REWARD_KEYS = ("reward", "training_reward", *REWARD_METRICS)
NEWEST_FIRST = (col(RunRow.created_at).desc(), col(RunRow.number).desc())
_RECENT_RUNS = 200


class Condition(NamedTuple):
    key: str
    comparison: str
    value: float


class Order(NamedTuple):
    key: str
    ascending: bool


NEWEST = Order("created", ascending=False)


@dataclass(frozen=True)
class RunFilter:
    env: str | None = None
    algo: str | None = None
    type: str | None = None
    status: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()


def get_run(store: Store, run_id: str) -> Run:
    with store.reading() as session:
        return snapshots(store, session, [run_row(session, run_id)], all_metrics=True)[0]


def get_runs(store: Store, run_ids: Iterable[str], *, all_metrics: bool = False) -> dict[str, Run]:
    with store.reading() as session:
        rows = session.exec(select(RunRow).where(among(RunRow.id, run_ids))).all()
        return {run.id: run for run in snapshots(store, session, rows, all_metrics=all_metrics)}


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
    key = _value_of(order.key)
    key = key.asc() if order.ascending else key.desc()
    # No run lacks `created`, and only a bare column lets SQLite use its index.
    key = key if order.key == "created" else key.nulls_last()
    query = select(RunRow).where(*_clauses(wanted)).order_by(key, NEWEST_FIRST[1])
    query = query.offset(offset).limit(limit)
    with store.reading() as session:
        return snapshots(store, session, session.exec(query).all(), all_metrics=all_metrics)


def count_runs(store: Store, wanted: RunFilter) -> int:
    with store.reading() as session:
        return session.exec(select(func.count()).select_from(RunRow).where(*_clauses(wanted))).one()


def ids_matching(store: Store, text: str, limit: int) -> list[str]:
    """Runs with exactly this name or record identifier, or else those whose id starts with it."""
    prefix = text.lower()
    has_prefix = (col(RunRow.id) >= prefix) & (col(RunRow.id) < prefix + "\uffff")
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


def known_values(store: Store, what: str) -> list[str]:
    """Every `name`, `env` or `metric` key in the store, for suggestions."""
    column: Any = SeriesRow.key if what == "metric" else FIELD_KEYS[what]
    with store.reading() as session:
        return [value for value in session.exec(select(column).distinct()) if value]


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


def training_metric(key: str) -> str | None:
    """The learn run's own metric that a key such as `training_success_rate` stands for."""
    if key == "training_reward":
        return "mean_reward"
    metric = key.removeprefix("training_")
    return metric if metric != key and is_measure(metric) else None


def _is_part_of_training() -> ColumnElement[bool]:
    trainer = aliased(RunRow)
    return exists().where(
        col(trainer.evaluation_run) == RunRow.id, col(trainer.id) == RunRow.outer_run
    )


def _clauses(wanted: RunFilter) -> list[ColumnElement[bool]]:
    clauses = [
        getattr(RunRow, name) == getattr(wanted, name)
        for name in ("env", "algo", "type", "status")
        if getattr(wanted, name) is not None
    ]
    for key, value in wanted.tags.items():
        tagged = select(TagRow.run).where(TagRow.key == key, TagRow.value == value)
        clauses.append(col(RunRow.number).in_(tagged))
    # NaN is NULL here, and NULL passes no comparison.
    clauses += [
        COMPARISONS[comparison](_value_of(key), value)
        for key, comparison, value in wanted.conditions
    ]
    return clauses


def _value_of(key: str) -> Any:
    """What a sort or filter key stands for.

    Rewards and the env's measures are those of evaluations, unless they are named `training_`.
    """
    if key in FIELD_KEYS:
        return col(FIELD_KEYS[key])
    if own := training_metric(key):
        return case((col(RunRow.type) == "learn", _last_value(RunRow.number, own)))
    if key in REWARD_KEYS or is_measure(key):
        scored = aliased(RunRow)
        is_evaluation = col(RunRow.type) == "evaluate"
        scored_id = case((is_evaluation, col(RunRow.id)), else_=col(RunRow.evaluation_run))
        metric = "mean_reward" if key == "reward" else key
        return (
            select(SeriesRow.value)
            .join(scored, col(scored.number) == SeriesRow.run)
            .where(scored.id == scored_id, scored.status == "finished", SeriesRow.key == metric)
            .scalar_subquery()
        )
    return _last_value(RunRow.number, key)


def _last_value(run: Any, key: str) -> Any:
    query = select(SeriesRow.value).where(SeriesRow.run == run, SeriesRow.key == key)
    return query.scalar_subquery()
