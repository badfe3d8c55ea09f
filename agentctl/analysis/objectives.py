"""The metric that evaluations are ranked by: which one was asked for, and each one's value."""

import math
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from statistics import fmean

from agentctl.agents.specs.info_keys import parse_info_key
from agentctl.agents.specs.objectives import BY_REWARD, Objective, parse_objective
from agentctl.errors import InputError
from agentctl.runs.specs import evaluation_spec, group_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import INFO_PREFIX, SUCCESS_RATE, is_measure, is_result
from agentctl.store.read import queries
from agentctl.store.types import MAX_DRAWN_VALUE, SUMMARY_METRICS, Run


def read_objective(store: Store, text: str | None) -> Objective:
    """What `--metric` names. A key that no evaluation has is refused, rather than rank nothing."""
    if text is None:
        return BY_REWARD
    try:
        objective = parse_objective(text)
    except ValueError as error:
        raise InputError(f"--metric: {error}.") from None
    key = objective.key
    if key in SUMMARY_METRICS or queries.has_evaluation_metric(store, key):
        return objective
    known = queries.evaluation_metrics(store)
    raise InputError(f"No evaluation has a metric {key!r}. {_hint(key, known)}")


def _hint(key: str, known: Sequence[str]) -> str:
    if key == SUCCESS_RATE:
        return "It needs an env with is_success in its info."
    if is_result(key):
        return "It needs a two-player game, and an --opponent."
    # Without the prefix, or every key of `info` would be close to every other.
    by_name = {metric.removeprefix(INFO_PREFIX): metric for metric in known}
    if close := get_close_matches(key.removeprefix(INFO_PREFIX), by_name, n=1):
        return f"Did you mean {by_name[close[0]]}?"
    if is_measure(key):
        return "`eval --from RUN --info KEY` records info/KEY."
    return "`agentctl runs metrics RUN` lists a run's keys."


def objective_of(group: Run) -> Objective:
    """What a search picks its winner by. Any other group is ranked by reward."""
    text = group_spec(group).metric
    return parse_objective(text) if text else BY_REWARD


def with_metric(store: Store, runs: Iterable[Run], key: str) -> dict[str, Run]:
    """The runs by id, read again if they may lack a metric that the store knows of them."""
    by_id = {run.id: run for run in runs}
    if key in SUMMARY_METRICS:
        return by_id
    lacking = [run.id for run in by_id.values() if key not in (run.scored_run or run).metrics]
    return by_id | (queries.get_runs(store, lacking, more_metrics=[key]) if lacking else {})


def finite_value(run: Run, objective: Objective) -> float | None:
    """The metric in the evaluation that scores this run, unless it is absent, NaN or infinite."""
    value = run.scored_run.metrics.get(objective.key, math.nan) if run.scored_run else math.nan
    return value if abs(value) < MAX_DRAWN_VALUE else None


def mean_over(evaluations: Sequence[Run], key: str) -> float | None:
    """The mean of a metric, if every one of the evaluations has it."""
    if not all(key in run.metrics for run in evaluations):
        return None
    values = [run.metrics[key] for run in evaluations]
    # `fmean` raises for infinities of both signs.
    is_finite = all(abs(value) < MAX_DRAWN_VALUE for value in values)
    return fmean(values) if is_finite else sum(values) / len(values)


def reducer_of(evaluation: Run, objective: Objective) -> str | None:
    """Returns how an evaluation reduced an episode's steps to the metric, if that is of `info`."""
    spec = evaluation_spec(evaluation) if is_measure(objective.key) else None
    keys = map(parse_info_key, spec.info if spec else ())
    return next((key.reducer for key in keys if key.metric == objective.key), None)


def reducer_note(evaluations: Iterable[Run], objective: Objective) -> str:
    """A warning if the evaluations made the metric by different reducers. Else empty."""
    reducers = sorted(set(filter(None, (reducer_of(run, objective) for run in evaluations))))
    if len(reducers) < 2:
        return ""
    ways = ", ".join(reducers)
    return f"These runs reduce {objective.key} differently ({ways}), so it does not compare."
