"""What the functions of the API share: their store, their signatures and their endings."""

import inspect
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agentctl.agents.errors import each_once
from agentctl.agents.events import Emit, Event, Waiting, Warned
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.stored import DEFAULT_KIND
from agentctl.config.settings import TRAIN
from agentctl.errors import InputError, as_input_errors
from agentctl.runs.facts import lost_speed
from agentctl.runs.recorder import Observer
from agentctl.runs.references import RunName
from agentctl.runs.workspace import Workspace, open_workspace
from agentctl.store.types import Run, RunFacts

if TYPE_CHECKING:
    from agentctl.runs.plans.trainings import Request

PathName = str | os.PathLike[str]
Duration = str | float | timedelta
_Function = TypeVar("_Function", bound=Callable[..., Any])


class RunFailed(Exception):
    """The run is recorded as failed. `run.error` has the traceback."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"Run {run.short_id} failed.\n{run.error}")
        self.run = run

    def __reduce__(self) -> tuple[type["RunFailed"], tuple[Run]]:
        """Pickles the run, so that the error can come back from a process pool."""
        return type(self), (self.run,)


class QuietObserver(Observer):
    @contextmanager
    def following(self, run_id: str, facts: RunFacts) -> Iterator[Emit]:
        if warning := lost_speed(facts):
            warnings.warn(warning, stacklevel=1)

        def show(event: Event) -> None:
            if isinstance(event, Waiting):
                print(event.text, file=sys.stderr)
            elif isinstance(event, Warned):
                warnings.warn(event.text, stacklevel=1)

        yield show


def taking(keys: Iterable[str]) -> Callable[[_Function], _Function]:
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


@contextmanager
def workspace_at(store: PathName | None, trust: bool = False) -> Iterator[Workspace]:
    show = warnings.showwarning
    warnings.showwarning = own = each_once(show)
    try:
        with as_input_errors(), open_workspace(store, trust=trust) as workspace:
            yield replace(workspace, warn=warnings.warn)
    finally:
        # Another thread may have put its own in place meanwhile.
        if warnings.showwarning is own:
            warnings.showwarning = show


def env_name(env: object) -> str | None:
    if env is None or isinstance(env, str):
        return env
    raise InputError(
        "Name the env as text, such as 'CartPole-v1' or 'module:Class', so that it can be made "
        "again. To train on an env object, use RecordingCallback."
    )


def training_request(
    env: str | None,
    settings: Mapping[str, Any],
    from_run: RunName | None,
    checkpoint: str | int | None,
    zoo_config: PathName | None,
    code: str | None,
) -> "Request":
    from agentctl.agents.envs.gaps import plain
    from agentctl.runs.plans.trainings import Request

    flags = plain({key: v for key, v in settings.items() if key not in TRAIN or v is not None})
    kind = OfflineSpec.KIND if "datasets" in flags else DEFAULT_KIND
    zoo_file = None if zoo_config is None else Path(zoo_config)
    return Request(env_name(env), flags, from_run, checkpoint, zoo_file, kind, code)


def observer_for(progress: bool) -> Observer:
    from agentctl.views.progress.single import TerminalObserver

    return TerminalObserver() if progress else QuietObserver()


def ended(run: Run, caught: int | None, is_out_of_time: bool, failed: Run | None) -> Run:
    """The run, unless a signal was `caught` or a run has failed."""
    if caught:
        # The run is safe now, so the signal can do what the program meant it to do.
        signal.raise_signal(caught)
    elif run.status == "interrupted" and not is_out_of_time:
        raise KeyboardInterrupt
    if failed:
        raise RunFailed(failed)
    return run
