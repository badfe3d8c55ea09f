"""The filters and orders of a listing, and their SQL."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, union_all
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from agentctl.store.db.folding import folded
from agentctl.store.db.tables import RunRow, SeriesRow, TagRow
from agentctl.store.measures import SUCCESS_RATE, is_measure
from agentctl.store.read.relations import ids_from
from agentctl.store.read.successes import never_successful
from agentctl.store.types import REWARD_METRICS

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
# The sort key for the bytes of a run's files, which no column holds.
SIZE = "size"
_CASED_KEYS = ("name", "env", "algo")
REWARD_KEYS = ("reward", "training_reward", *REWARD_METRICS)
NEWEST_FIRST = (col(RunRow.created_at).desc(), col(RunRow.number).desc())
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


def clauses_of(wanted: RunFilter) -> list[ColumnElement[bool]]:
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


def metrics_in(wanted: RunFilter, order: Order) -> list[str]:
    """The metrics that a listing is filtered or sorted by."""
    keys = [order.key, *(condition.key for condition in wanted.conditions)]
    return [training_metric(key) or key for key in keys if key not in FIELD_KEYS]


def _has_tag(key: str, value: str) -> ColumnElement[bool]:
    return col(RunRow.number).in_(
        select(TagRow.run).where(TagRow.key == key, TagRow.value == value)
    )


def _with_inner(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether a run passes the condition, or is nested in one that does."""
    return col(RunRow.id).in_(ids_from(condition, "outer"))


def _is_found_by(text: str) -> ColumnElement[bool]:
    # Each part reads an index, since the rows are large.
    is_named = func.instr(_folded(RunRow.name), folded(text)) > 0
    found = [select(RunRow.number).where(is_named).correlate(None)]
    if len(text) >= MIN_SEARCHED_ID_LENGTH:
        found.append(select(RunRow.number).where(id_starts_with(text)).correlate(None))
    is_group = col(RunRow.number).in_(union_all(*found)) & (col(RunRow.type) == "group")
    inside = select(RunRow.number).where(_with_inner(is_group)).correlate(None)
    return col(RunRow.number).in_(union_all(*found, inside))


def _folded(column: Any) -> Any:
    # Most runs have no name, and need no call of Python.
    return case((col(column).is_not(None), func.folded(column)))


def id_starts_with(text: str) -> ColumnElement[bool]:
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
    value = query.correlate_except(SeriesRow).scalar_subquery()
    if key == SUCCESS_RATE:
        return func.coalesce(value, case((run.in_(never_successful()), 0.0)))
    return value


def ordering(order: Order) -> list[Any]:
    key = _value_of(order.key)
    key = _folded(key) if order.key in _CASED_KEYS else key
    key = key.asc() if order.ascending else key.desc()
    # No run lacks `created`, and only a bare column lets SQLite use its index.
    return [key if order.key == "created" else key.nulls_last(), NEWEST_FIRST[1]]


def training_metric(key: str) -> str | None:
    """The learn run's own metric that a key such as `training_success_rate` stands for."""
    if key == "training_reward":
        return "mean_reward"
    metric = key.removeprefix("training_")
    return metric if metric != key and is_measure(metric) else None
