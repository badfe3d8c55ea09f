"""The public Python API. All that is public is in `__all__`, and docs/api.md describes it.

Importing this, and reading runs with it, loads neither torch nor Gymnasium.
"""

import importlib
import inspect
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agentctl.agents.events import Emit, Event, Waiting
from agentctl.agents.specs.training import TrainSpec
from agentctl.api.groups import OpenRun, running_group
from agentctl.config.settings import EVAL, RESUME, training_schema
from agentctl.errors import InputError, as_input_errors
from agentctl.runs import filters
from agentctl.runs.facts import group_facts, lost_speed
from agentctl.runs.labels import checked_tags, make_labels
from agentctl.runs.recorder import Observer
from agentctl.runs.references import RunName, find_run
from agentctl.runs.workspace import Workspace, open_workspace
from agentctl.store.read import queries
from agentctl.store.read.series import read_episodes, read_series
from agentctl.store.types import Checkpoint, Episode, Run, RunFacts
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
    "episodes",
    "evaluate",
    "get_run",
    "list_runs",
    "load_policy",
    "open_run",
    "resume",
    "series",
    "train",
]
_HEAVY = {
    "Policy": "agentctl.agents.jobs.policy",
    "RecordingCallback": "agentctl.api.callback",
    **dict.fromkeys(
        ("ActionConnector", "ObservationConnector", "RewardConnector", "Step"),
        "agentctl.agents.connectors.base",
    ),
}

_Path = str | os.PathLike[str]
_Duration = str | float | timedelta
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _taking(keys: Iterable[str]) -> Callable[[_Function], _Function]:
    """Spells out a function's `**settings` for `help` and for a notebook's completion."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        named = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None) for key in keys
        ]
        function.__signature__ = signature.replace(parameters=[*own, *named])  # type: ignore[attr-defined]
        return function

    return decorate


class RunFailed(Exception):
    """The run is recorded as failed. `run.error` has the traceback."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"Run {run.short_id} failed.\n{run.error}")
        self.run = run

    def __reduce__(self) -> tuple[type["RunFailed"], tuple[Run]]:
        """Pickles the run, so that the error can come back from a process pool."""
        return type(self), (self.run,)


@_taking(training_schema(TrainSpec))
def train(
    env: str | None = None,
    *,
    from_run: RunName | None = None,
    checkpoint: str | int | None = None,
    zoo_config: _Path | None = None,
    resume: bool = False,
    max_time: _Duration | None = None,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: _Path | None = None,
    progress: bool = False,
    trust: bool = False,
    code: str | None = None,
    **settings: Any,
) -> Run:
    """Trains and evaluates, as `agentctl train sb3`. Settings are named as in agentctl.toml."""
    started_at = time.monotonic()
    from agentctl.agents.envs.gaps import plain
    from agentctl.experiments.requeue.runs import planned_training
    from agentctl.runs.execution import execute
    from agentctl.runs.plans import Request

    with _workspace(store, trust) as workspace:
        labels = make_labels(workspace.store, name, tags, outer)
        flags = plain(dict(settings))
        request = Request(_env_name(env), flags, from_run, checkpoint, _path(zoo_config), code=code)
        deadline, observer = workspace.config.deadline(max_time, started_at), _observer(progress)
        planning = planned_training(workspace, request, labels, deadline, observer, resume=resume)
        with planning as (plan, labels):
            result = execute(workspace.store, plan, labels, observer, deadline)
    return _unpacked(result)


@_taking(EVAL)
def evaluate(
    from_run: RunName | _Path | None = None,
    *,
    checkpoint: str | int | None = None,
    baseline: str | None = None,
    env: str | None = None,
    video: _Path | None = None,
    trace: _Path | None = None,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: _Path | None = None,
    progress: bool = False,
    trust: bool = False,
    code: str | None = None,
    **settings: Any,
) -> Run:
    """Scores a model or a baseline, as `agentctl eval`."""
    from agentctl.agents.envs.gaps import plain
    from agentctl.exchange.model_files import imported_if_a_path
    from agentctl.runs.execution import execute
    from agentctl.runs.plans import plan_evaluation

    with _workspace(store, trust) as workspace:
        labels = make_labels(workspace.store, name, tags, outer)
        flags, env = plain(dict(settings)), _env_name(env)
        model, remarks = imported_if_a_path(workspace, from_run, env, flags)
        plan = plan_evaluation(workspace, flags, model, checkpoint, baseline, env, code)
        plan = replace(plan, remarks=(*remarks, *plan.remarks))
        result = execute(
            workspace.store,
            plan,
            labels,
            _observer(progress),
            video=workspace.output_file(video),
            trace=workspace.output_file(trace),
        )
    return _unpacked(result)


@_taking(RESUME)
def resume(
    run: RunName,
    *,
    max_time: _Duration | None = None,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: _Path | None = None,
    progress: bool = False,
    trust: bool = False,
    code: str | None = None,
    **settings: Any,
) -> Run:
    """Finishes a stopped run, as `agentctl resume`."""
    started_at = time.monotonic()
    if others := [key for key in settings if key not in RESUME]:
        key = others[0]
        raise InputError(f"resume keeps the plan, so it takes no {key}. Use train(from_run=...).")
    from agentctl.experiments.requeue.runs import keeping_requeues_off
    from agentctl.runs.execution import execute
    from agentctl.runs.plans import passing_name_on, plan_resume

    with _workspace(store, trust) as workspace:
        labels = make_labels(workspace.store, name, tags, outer)
        deadline = workspace.config.deadline(max_time, started_at)
        stopped = find_run(workspace.store, run, last_of_type="learn")
        with keeping_requeues_off(workspace.store, stopped):
            rest = plan_resume(workspace, stopped, settings, code)
            plan, labels = passing_name_on(stopped, rest, labels)
            result = execute(workspace.store, plan, labels, _observer(progress), deadline)
    return _unpacked(result)


def get_run(run: RunName, *, store: _Path | None = None) -> Run:
    """The run as it is now. Text means what RUN means on the command line."""
    with _workspace(store) as workspace:
        return find_run(workspace.store, run)


def list_runs(
    *,
    env: str | None = None,
    algo: str | None = None,
    type: str | None = None,
    status: str | None = None,
    tags: Mapping[str, object] | None = None,
    where: str | None = None,
    sort: str = "created",
    reverse: bool = False,
    limit: int | None = None,
    store: _Path | None = None,
) -> list[Run]:
    """The runs that pass the filters, as `agentctl runs list` gives them."""
    if limit is not None and limit < 0:
        raise InputError(f"limit must be 0 or more, not {limit}.")
    with _workspace(store) as workspace:
        wanted = filters.make_filter(
            workspace.store,
            env=env,
            algo=algo,
            type=type,
            status=status,
            tags=checked_tags(tags or {}),
            where=[where] if where else [],
        )
        order = filters.make_order(workspace.store, sort, reverse)
        return queries.list_runs(workspace.store, wanted, order, limit or None, all_metrics=True)


def series(run: RunName, key: str, *, store: _Path | None = None) -> list[tuple[int, float]]:
    """A metric's `(step, value)` points. `run.metrics` has the keys."""
    with _workspace(store) as workspace:
        found = find_run(workspace.store, run)
        if key not in found.metrics:
            close = ", ".join(filters.matching_keys([found], key)[:5])
            raise InputError(f"Run {found.short_id} has no metric {key!r}. It has {close}.")
        return read_series(workspace.store, found.id, [key])[key]


def episodes(run: RunName, *, periodic: bool = False, store: _Path | None = None) -> list[Episode]:
    """The run's own episodes, or those of its periodic evaluations."""
    with _workspace(store) as workspace:
        return read_episodes(workspace.store, find_run(workspace.store, run).id, periodic=periodic)


def load_policy(
    run: RunName,
    *,
    checkpoint: str | int | None = None,
    stochastic: bool = False,
    device: str = "cpu",
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[str | type] | None = None,
    store: _Path | None = None,
    trust: bool = False,
) -> "Policy":
    """A run's model, ready to act on the env's own observations. Records nothing."""
    from agentctl.agents.envs.gaps import plain
    from agentctl.agents.jobs.evaluation import TrainedAgent
    from agentctl.agents.jobs.policy import Policy
    from agentctl.runs.plans import plan_evaluation

    with _workspace(store, trust) as workspace:
        flags = {"n_envs": 1, "stochastic": stochastic, "device": device}
        recipe = plain({"env_args": env_args, "wrappers": wrappers})
        plan = plan_evaluation(workspace, flags | recipe, run, checkpoint, env=_env_name(env))
        assert plan.model
        saved = plan.model.checkpoint
        return Policy(plan.spec, TrainedAgent.load(saved.path, saved.sha256))


@contextmanager
def open_run(
    name: str,
    *,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: _Path | None = None,
) -> Iterator[OpenRun]:
    """A group that lasts as long as the block. Runs that the block makes are nested in it."""
    with _workspace(store) as workspace:
        facts = group_facts(make_labels(workspace.store, name, tags, outer))
        writer = RunWriter(workspace.store, facts)
    with running_group(workspace.store, writer) as group:
        yield group


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HEAVY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HEAVY[name]), name)


@contextmanager
def _workspace(store: _Path | None, trust: bool = False) -> Iterator[Workspace]:
    with as_input_errors(), open_workspace(store, trust=trust) as workspace:
        yield replace(workspace, warn=warnings.warn)


def _env_name(env: object) -> str | None:
    if env is None or isinstance(env, str):
        return env
    raise InputError(
        "Name the env as text, such as 'CartPole-v1' or 'module:Class', so that it can be made "
        "again. To train on an env object, use RecordingCallback."
    )


def _path(name: _Path | None) -> Path | None:
    return None if name is None else Path(name)


class _QuietObserver(Observer):
    @contextmanager
    def following(self, run_id: str, facts: RunFacts) -> Iterator[Emit]:
        if warning := lost_speed(facts):
            warnings.warn(warning, stacklevel=1)

        def explain_wait(event: Event) -> None:
            if isinstance(event, Waiting):
                print(event.text, file=sys.stderr)

        yield explain_wait


def _observer(progress: bool) -> Observer:
    from agentctl.views.progress.single import TerminalObserver

    return TerminalObserver() if progress else _QuietObserver()


def _unpacked(result: "Result") -> Run:
    if result.signal:
        # The run is safe now, so the signal can do what the program meant it to do.
        signal.raise_signal(result.signal)
    elif result.run.status == "interrupted" and not result.is_out_of_time:
        raise KeyboardInterrupt
    if result.failed_run:
        raise RunFailed(result.failed_run)
    return result.run
