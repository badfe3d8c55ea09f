"""The public Python API. All that is public is in `__all__`, and docs/api.md describes it.

Importing this, and reading runs with it, loads neither torch nor Gymnasium.
"""

import importlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from agentctl.api import calls
from agentctl.api.calls import Duration, PathName, RunFailed, workspace_at
from agentctl.api.checks import check, findings
from agentctl.api.experiments import evaluate_many, resume_experiment, sweep, tune
from agentctl.api.groups import OpenRun, running_group
from agentctl.api.results import (
    checked_limit,
    compare,
    curves_frame,
    importance,
    leaderboard,
    play_episode,
    runs_frame,
)
from agentctl.api.scripts import accelerate
from agentctl.config.settings import EVAL, RESUME, TRAIN
from agentctl.errors import InputError
from agentctl.runs import filters
from agentctl.runs.facts import group_facts
from agentctl.runs.labels import checked_tags, labels_for_resume, make_labels
from agentctl.runs.references import RunName, find_run
from agentctl.runs.specs import group_spec
from agentctl.store.read import queries
from agentctl.store.read.series import read_episodes, read_series
from agentctl.store.types import Checkpoint, Episode, Run
from agentctl.store.write.writer import RunWriter

if TYPE_CHECKING:
    from agentctl.agents.connectors.base import (
        ActionConnector,
        ObservationConnector,
        RewardConnector,
        Step,
    )
    from agentctl.agents.jobs.policy import Policy
    from agentctl.api.callback import RecordingCallback
    from agentctl.runs.execution import Result

__all__ = [
    "ActionConnector",
    "Checkpoint",
    "Episode",
    "InputError",
    "ObservationConnector",
    "OpenRun",
    "Policy",
    "RecordingCallback",
    "RewardConnector",
    "Run",
    "RunFailed",
    "Step",
    "accelerate",
    "check",
    "compare",
    "curves_frame",
    "episodes",
    "evaluate",
    "findings",
    "get_run",
    "importance",
    "leaderboard",
    "list_runs",
    "load_policy",
    "open_run",
    "play_episode",
    "resume",
    "runs_frame",
    "series",
    "sweep",
    "train",
    "tune",
]
_HEAVY = {
    "Policy": "agentctl.agents.jobs.policy",
    "RecordingCallback": "agentctl.api.callback",
    **dict.fromkeys(
        ("ActionConnector", "ObservationConnector", "RewardConnector", "Step"),
        "agentctl.agents.connectors.base",
    ),
}


@calls.taking(TRAIN)
def train(
    env: str | None = None,
    *,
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
    """Trains and evaluates, as `agentctl train sb3`, or with `datasets` as `train offline`.

    Settings are named as in agentctl.toml.
    """
    started_at = time.monotonic()
    from agentctl.experiments.requeue.runs import planned_training
    from agentctl.runs.execution import execute

    with workspace_at(store, trust) as workspace:
        labels = make_labels(workspace.store, name, tags, outer, resume=resume)
        request = calls.training_request(env, settings, from_run, checkpoint, zoo_config, code)
        deadline = workspace.config.deadline(max_time, started_at)
        observer = calls.observer_for(progress)
        planning = planned_training(workspace, request, labels, deadline, observer, resume=resume)
        with planning as (plan, labels):
            result = execute(workspace.store, plan, labels, observer, deadline)
    return _unpacked(result)


@calls.taking(EVAL)
def evaluate(
    from_run: RunName | PathName | None = None,
    *,
    checkpoint: str | int | None = None,
    baseline: str | Callable[..., Any] | None = None,
    env: str | None = None,
    video: PathName | None = None,
    trace: PathName | None = None,
    dataset: PathName | None = None,
    grid: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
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
    """Scores a model or a baseline, as `agentctl eval`.

    With a group, a `grid`, `checkpoint="all"` or `ray`, it returns the group of the evaluations.
    """
    started_at = time.monotonic()
    from agentctl.agents.envs.gaps import plain
    from agentctl.agents.specs.evaluation import for_dataset
    from agentctl.exchange.model_files import imported_if_a_path
    from agentctl.experiments.evaluations.requests import EvaluationRequest, refuse_outputs
    from agentctl.runs.execution import execute

    with workspace_at(store, trust) as workspace:
        labels = make_labels(workspace.store, name, tags, outer)
        flags, env = plain(dict(settings)), calls.env_name(env)
        flags = for_dataset(flags) if dataset else flags
        files = {"video": video, "trace": trace, "dataset": dataset}
        run, remarks = imported_if_a_path(workspace, from_run, env, flags)
        request = EvaluationRequest(flags, run, checkpoint, baseline, env, code, grid, remarks)
        if ray or request.makes_many(workspace.store):
            refuse_outputs(workspace.output_files(**files))
            deadline = workspace.config.deadline(max_time, started_at)
            return evaluate_many(workspace, request, labels, jobs, ray, deadline, progress)
        plan = request.plan_one(workspace)
        outputs = workspace.output_files(**files)
        result = execute(workspace.store, plan, labels, calls.observer_for(progress), **outputs)
    return _unpacked(result)


@calls.taking(RESUME)
def resume(
    run: RunName,
    *,
    trials: int | None = None,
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
    """Finishes a stopped run or experiment, as `agentctl resume`."""
    started_at = time.monotonic()
    if others := [key for key in settings if key not in RESUME]:
        key = others[0]
        raise InputError(f"resume keeps the plan, so it takes no {key}. Use train(from_run=...).")
    from agentctl.experiments.requests import refuse_trials
    from agentctl.experiments.requeue.runs import planned_resume
    from agentctl.runs.execution import execute

    with workspace_at(store, trust) as workspace:
        deadline = workspace.config.deadline(max_time, started_at)
        stopped = find_run(workspace.store, run, last_of_type="learn")
        if group_spec(stopped).experiment:
            changes = {**settings, "name": name, "tag": tags, "outer": outer}
            return resume_experiment(workspace, stopped, changes, code, deadline, progress, trials)
        refuse_trials(trials)
        labels = labels_for_resume(workspace.store, stopped, name, tags, outer)
        with planned_resume(workspace, stopped, settings, code, labels) as (plan, labels):
            result = execute(workspace.store, plan, labels, calls.observer_for(progress), deadline)
    return _unpacked(result)


def get_run(run: RunName, *, store: PathName | None = None) -> Run:
    """The run as it is now. Text means what RUN means on the command line."""
    with workspace_at(store) as workspace:
        return find_run(workspace.store, run)


def list_runs(
    *,
    env: str | None = None,
    algo: str | None = None,
    type: str | None = None,
    status: str | None = None,
    tags: Mapping[str, object] | None = None,
    where: str | None = None,
    outer: RunName | None = None,
    sort: str = "created",
    reverse: bool = False,
    limit: int | None = None,
    store: PathName | None = None,
) -> list[Run]:
    """The runs that pass the filters, as `agentctl runs list` gives them."""
    limit = checked_limit(limit)
    with workspace_at(store) as workspace:
        wanted = filters.make_filter(
            workspace.store,
            env=env,
            algo=algo,
            type=type,
            status=status,
            tags=checked_tags(tags or {}),
            where=[where] if where else [],
            outer=outer,
        )
        order = filters.make_order(workspace.store, sort, reverse)
        return queries.list_runs(workspace.store, wanted, order, limit, all_metrics=True)


def series(run: RunName, key: str, *, store: PathName | None = None) -> list[tuple[int, float]]:
    """A metric's `(step, value)` points. `run.metrics` has the keys."""
    with workspace_at(store) as workspace:
        found = find_run(workspace.store, run)
        if key not in found.metrics:
            close = ", ".join(filters.matching_keys(found.metrics, key)[:5])
            raise InputError(f"Run {found.short_id} has no metric {key!r}. It has {close}.")
        return read_series(workspace.store, found.id, [key])[key]


def episodes(
    run: RunName, *, periodic: bool = False, store: PathName | None = None
) -> list[Episode]:
    """The run's own episodes, or those of its periodic evaluations."""
    with workspace_at(store) as workspace:
        return read_episodes(workspace.store, find_run(workspace.store, run).id, periodic=periodic)


def load_policy(
    run: RunName,
    *,
    checkpoint: str | int | None = None,
    agent: str | None = None,
    stochastic: bool = False,
    device: str = "cpu",
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[str | type] | None = None,
    store: PathName | None = None,
    trust: bool = False,
) -> "Policy":
    """A run's model, ready to act on the env's own observations. Records nothing.

    On a PettingZoo env, `agent` names the one to act as, or a policy.
    """
    from agentctl.agents.envs.gaps import plain
    from agentctl.agents.jobs.policy import Policy
    from agentctl.agents.sb3.trained import TrainedAgent
    from agentctl.runs.plans.evaluations import plan_evaluation

    with workspace_at(store, trust) as workspace:
        flags = {"n_envs": 1, "stochastic": stochastic, "device": device, "opponents": "none"}
        recipe = plain({"env_args": env_args, "wrappers": wrappers})
        plan = plan_evaluation(workspace, flags | recipe, run, checkpoint, env=calls.env_name(env))
        assert plan.model
        saved = plan.model.checkpoint
        if plan.spec.environment.agents:
            from agentctl.agents.collectors.seats.opponents import load_policies
            from agentctl.agents.jobs.multi_agent.policy import AgentPolicy

            name = None if agent is None else str(agent)
            return AgentPolicy(plan.spec, load_policies(saved.path, saved.sha256), name)
        if agent is not None:
            raise InputError(f"{plan.spec.environment.id} has one agent. Drop agent=.")
        return Policy(plan.spec, TrainedAgent.load(saved.path, saved.sha256))


@contextmanager
def open_run(
    name: str,
    *,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: PathName | None = None,
) -> Iterator[OpenRun]:
    """A group that lasts as long as the block. Runs that the block makes are nested in it."""
    with workspace_at(store) as workspace:
        facts = group_facts(make_labels(workspace.store, name, tags, outer))
        writer = RunWriter(workspace.store, facts)
    with running_group(workspace.store, writer) as group:
        yield group


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HEAVY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HEAVY[name]), name)


def _unpacked(result: "Result") -> Run:
    return calls.ended(result.run, result.signal, result.is_out_of_time, result.failed_run)
