"""Finds and lists runs."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, exists, func, union_all
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, RunRow, SeriesRow, TagRow
from agentctl.store.measures import is_measure
from agentctl.store.read.relations import ids_from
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
# A shorter text, such as `a2c`, begins too many ids by chance.
MIN_SEARCHED_ID_LENGTH = 6


class Condition(NamedTuple):
    key: str
    comparison: str
    value: float


class Order(NamedTuple):
    key: str
    ascending: bool


NEWEST = Order("created", ascending=False)
OLDEST = Order("created", ascending=True)


@dataclass(frozen=True)
class RunFilter:
    env: str | None = None
    algo: str | None = None
    type: str | None = None
    status: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    # The id of a run that they are nested in, however deeply.
    outer: str | None = None
    # The same, but that run itself passes too.
    within: str | None = None
    # The id of a run that they are nested in or whose weights they use, however indirectly.
    below: str | None = None
    # Tags of the run itself, or of one that it is nested in.
    group_tags: Mapping[str, str] = field(default_factory=dict)
    # A part of the name of the run or of a group around it, in any case, or the start of an id.
    search: str | None = None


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
    query = select(RunRow.number).where(*_clauses(wanted)).order_by(*_ordering(order))
    with store.reading() as session:
        numbers = session.exec(query.offset(offset).limit(limit)).all()
        return _numbered(store, session, numbers, all_metrics)


def page_of_runs(
    store: Store, wanted: RunFilter, order: Order, offset: int, size: int, *, all_metrics: bool
) -> tuple[list[Run], int]:
    """So many of the runs that `list_runs` gives, and how many pass the filter."""
    if not (wanted.conditions or wanted.search):
        runs = list_runs(store, wanted, order, size, offset=offset, all_metrics=all_metrics)
        return runs, count_runs(store, wanted)
    # These filters look at every run, so one pass has to give both.
    query = select(RunRow.number).where(*_clauses(wanted)).order_by(*_ordering(order))
    with store.reading() as session:
        numbers = session.exec(query).all()
        return _numbered(store, session, numbers[offset : offset + size], all_metrics), len(numbers)


def count_runs(store: Store, wanted: RunFilter) -> int:
    with store.reading() as session:
        return session.exec(select(func.count()).select_from(RunRow).where(*_clauses(wanted))).one()


def ids_matching(store: Store, text: str, limit: int) -> list[str]:
    """Runs with exactly this name or record identifier, or else those whose id starts with it."""
    prefix, has_prefix = text.lower(), _id_starts_with(text)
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


def training_metric(key: str) -> str | None:
    """The learn run's own metric that a key such as `training_success_rate` stands for."""
    if key == "training_reward":
        return "mean_reward"
    metric = key.removeprefix("training_")
    return metric if metric != key and is_measure(metric) else None


def _ordering(order: Order) -> list[Any]:
    key = _value_of(order.key)
    key = key.asc() if order.ascending else key.desc()
    # No run lacks `created`, and only a bare column lets SQLite use its index.
    return [key if order.key == "created" else key.nulls_last(), NEWEST_FIRST[1]]


def _numbered(
    store: Store, session: Session, numbers: Sequence[int | None], all_metrics: bool
) -> list[Run]:
    """The runs in this order. Sorting whole rows would copy every spec in the store."""
    query = select(RunRow).where(among(RunRow.number, filter(None, numbers)))
    rows = {row.number: row for row in session.exec(query)}
    return snapshots(store, session, [rows[number] for number in numbers], all_metrics=all_metrics)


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
    clauses += [_has_tag(key, value) for key, value in wanted.tags.items()]
    clauses += [_with_inner(_has_tag(key, value)) for key, value in wanted.group_tags.items()]
    for run_id, relation in ((wanted.outer, "outer"), (wanted.below, "either")):
        if run_id:
            reached = ids_from(col(RunRow.id) == run_id, relation)
            clauses += [col(RunRow.id).in_(reached), col(RunRow.id) != run_id]
    if wanted.within:
        clauses.append(_with_inner(col(RunRow.id) == wanted.within))
    if wanted.search:
        clauses.append(_is_found_by(wanted.search))
    # NaN is NULL here, and NULL passes no comparison.
    clauses += [
        COMPARISONS[comparison](_value_of(key), value)
        for key, comparison, value in wanted.conditions
    ]
    return clauses


def _has_tag(key: str, value: str) -> ColumnElement[bool]:
    return col(RunRow.number).in_(
        select(TagRow.run).where(TagRow.key == key, TagRow.value == value)
    )


def _with_inner(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether a run passes the condition, or is nested in one that does."""
    return col(RunRow.id).in_(ids_from(condition, "outer"))


def _is_found_by(text: str) -> ColumnElement[bool]:
    # Each part reads an index, since the rows are large.
    is_named = col(RunRow.name).icontains(text, autoescape=True)
    found = [select(RunRow.number).where(is_named).correlate(None)]
    if len(text) >= MIN_SEARCHED_ID_LENGTH:
        found.append(select(RunRow.number).where(_id_starts_with(text)).correlate(None))
    is_group = col(RunRow.number).in_(union_all(*found)) & (col(RunRow.type) == "group")
    inside = select(RunRow.number).where(_with_inner(is_group)).correlate(None)
    return col(RunRow.number).in_(union_all(*found, inside))


def _id_starts_with(text: str) -> ColumnElement[bool]:
    prefix = text.lower()
    return (col(RunRow.id) >= prefix) & (col(RunRow.id) < prefix + "\uffff")


def _value_of(key: str) -> Any:
    """What a sort or filter key stands for.

    Rewards and the env's measures are those of evaluations, unless they are named `training_`.
    """
    if key in FIELD_KEYS:
        return col(FIELD_KEYS[key])
    if own := training_metric(key):
        return case((col(RunRow.type) == "learn", _last_value(RunRow.number, own)))
    if key in REWARD_KEYS or is_measure(key):
        metric, scored = "mean_reward" if key == "reward" else key, aliased(RunRow)
        of_evaluation = (
            select(_score(scored, metric))
            .where(scored.id == RunRow.evaluation_run)
            .scalar_subquery()
        )
        return case((col(RunRow.type) == "evaluate", _score(RunRow, metric)), else_=of_evaluation)
    return _last_value(RunRow.number, key)


def _score(evaluation: Any, metric: str) -> Any:
    value = _last_value(evaluation.number, metric)
    if metric == "mean_reward":
        # The column saves a search, but lacks infinite rewards.
        value = func.coalesce(evaluation.reward, value)
    return case((evaluation.status == "finished", value))


def _last_value(run: Any, key: str) -> Any:
    query = select(SeriesRow.value).where(SeriesRow.run == run, SeriesRow.key == key)
    return query.correlate_except(SeriesRow).scalar_subquery()
