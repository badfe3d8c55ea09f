"""Sweeps, searches and groups of evaluations, as the commands make them."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from agentctl.api import calls
from agentctl.api.calls import Duration, PathName
from agentctl.config.settings import TRAIN
from agentctl.runs.labels import Labels, make_labels
from agentctl.runs.references import RunName
from agentctl.runs.workspace import Workspace
from agentctl.store.types import Run

if TYPE_CHECKING:
    from agentctl.experiments.evaluations.requests import EvaluationRequest
    from agentctl.experiments.launcher import ExperimentPlan, Outcome
    from agentctl.experiments.scheduler import PoolObserver

Seeds = int | str | Sequence[int]
# What `train` takes beside its settings.
_SHARED = (
    *("use", "jobs", "ray", "from_run", "checkpoint", "zoo_config", "resume", "max_time"),
    *("name", "tags", "outer", "store", "progress", "trust", "code"),
)


@calls.taking([*_SHARED, *TRAIN])
def sweep(
    env: str | None = None,
    *,
    grid: Mapping[str, Any] | None = None,
    seeds: Seeds | None = None,
    **settings: Any,
) -> Run:
    """Trains each combination with each seed, as `agentctl sweep sb3`, and returns the group.

    With `seeds` and no grid, it is `agentctl train sb3 --seeds`.
    """
    is_one_setting = seeds is not None and not grid and not settings.get("use")
    own = {"grid": grid, "seeds": seeds}
    return _experiment("seeds" if is_one_setting else "sweep", env, own, **settings)


@calls.taking([*_SHARED, *TRAIN])
def tune(
    env: str | None = None,
    *,
    trials: int | None = None,
    space: Mapping[str, Any] | None = None,
    metric: str | None = None,
    seeds: Seeds | None = None,
    **settings: Any,
) -> Run:
    """Searches and trains the winner, as `agentctl tune sb3`, and returns the search's group."""
    own = {"trials": trials, "space": space, "metric": metric, "seeds": seeds}
    return _experiment("tune", env, own, **settings)


def _experiment(
    kind: str,
    env: str | None,
    own: dict[str, Any],
    /,
    *,
    use: str | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    from_run: RunName | None = None,
    checkpoint: str | int | None = None,
    zoo_config: PathName | None = None,
    resume: bool = False,
    max_time: Duration | None = None,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: PathName | None = None,
    progress: bool = False,
    trust: bool = False,
    code: str | None = None,
    **settings: Any,
) -> Run:
    started_at = time.monotonic()
    from agentctl.agents.envs.gaps import plain
    from agentctl.experiments.requests import ExperimentRequest, plan_experiment
    from agentctl.experiments.requeue.experiments import run_named

    with calls.workspace_at(store, trust) as workspace:
        procedure = partial(carry_out, workspace, progress)
        training = calls.training_request(env, settings, from_run, checkpoint, zoo_config, code)
        deadline = workspace.config.deadline(max_time, started_at)
        flags = plain(as_lists(own | {"jobs": jobs}))
        request = ExperimentRequest(kind, training, flags, use, ray, deadline)
        labels = make_labels(workspace.store, name, tags, outer, resume=resume)
        asked = workspace, request, labels, calls.observer_for(progress)
        outcome = run_named(*asked, procedure) if resume else procedure(plan_experiment(*asked))
    return _ended(outcome)


def evaluate_many(
    workspace: Workspace,
    request: "EvaluationRequest",
    labels: Labels,
    jobs: int | None,
    ray: str | None,
    deadline: float,
    progress: bool,
) -> Run:
    from agentctl.agents.envs.gaps import plain
    from agentctl.experiments.evaluations.planning import plan_evaluations
    from agentctl.experiments.executors.messages import Pool

    request = replace(request, **plain(as_lists({"grid": request.grid})))
    pool = Pool.from_flags(jobs, ray, deadline)
    plan = plan_evaluations(workspace, request, labels, pool, calls.observer_for(progress))
    return _ended(carry_out(workspace, progress, plan))


def resume_experiment(
    workspace: Workspace,
    group: Run,
    changes: Mapping[str, Any],
    code: str | None,
    deadline: float,
    progress: bool,
    trials: int | None,
) -> Run:
    from agentctl.experiments.executors.messages import Pool
    from agentctl.experiments.requests import plan_resumed_experiment

    pool, observer = Pool(deadline=deadline), calls.observer_for(progress)
    plan = plan_resumed_experiment(workspace, group, changes, pool, code, observer, trials)
    return _ended(carry_out(workspace, progress, plan))


def carry_out(workspace: Workspace, progress: bool, plan: "ExperimentPlan") -> "Outcome":
    from agentctl.experiments.launcher import run_experiment

    with _pool_observer(progress) as observer:
        return run_experiment(workspace.store, plan, observer)


def _ended(outcome: "Outcome") -> Run:
    stopped_or_failed = (run.evaluation or run for run in outcome.shortfalls)
    failed = next((run for run in stopped_or_failed if run.status != "interrupted"), None)
    return calls.ended(outcome.run, outcome.signal, outcome.is_out_of_time, failed)


def as_lists(values: Mapping[str, Any]) -> dict[str, Any]:
    """The table with a list for each range, tuple or array, as agentctl.toml would have it."""

    def listed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return as_lists(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        return list(value) if isinstance(value, range | tuple) else value

    return {key: listed(value) for key, value in values.items()}


def _pool_observer(progress: bool) -> AbstractContextManager["PoolObserver"]:
    from agentctl.experiments.scheduler import PoolObserver
    from agentctl.views.progress.pool import following_pool

    class Quiet(calls.QuietObserver, PoolObserver):
        pass

    return following_pool() if progress else nullcontext(Quiet())
