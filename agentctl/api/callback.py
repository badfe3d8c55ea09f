"""An SB3 callback that records a user's own training script as a learn run."""

import atexit
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.engines.selection import EngineChoice
from agentctl.agents.sb3 import internals
from agentctl.config.settings import TRAIN, flag_layer
from agentctl.errors import InputError, as_input_errors
from agentctl.runs.references import RunName
from agentctl.runs.scripts.learn_run import LearnRun
from agentctl.runs.scripts.requests import AsksForRecording, Recording
from agentctl.system.signals import before_termination

# All that `learn` does between its start and its end.
_LOOP_METHODS = ("collect_rollouts", "train", "dump_logs")
# For each model, the call of `learn` that has not ended.
_calls: dict[Any, "_Call"] = {}


class RecordingCallback(BaseCallback, AsksForRecording):
    """Records each `learn` as a run, whose id is then `run_id`.

    Use it as `model.learn(steps, callback=RecordingCallback())`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        info: str | Sequence[str] = (),
        tags: Mapping[str, object] | None = None,
        outer: RunName | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        keys = tuple(flag_layer({"info": info}, TRAIN).values["info"])
        self.recording = Recording(name=name, tags=tags, outer=outer, store=store, info=keys)
        self._call: _Call | None = None

    def _on_training_start(self) -> None:
        was_served, self.is_served, self._call = self.is_served, False, None
        if was_served:
            return
        if earlier := _calls.get(self.model):
            earlier.end_abandoned()
            if earlier.learn_locals is self.locals:
                raise InputError("One learn() takes one RecordingCallback. Drop the others.")
        warn = partial(warnings.warn, stacklevel=1)
        with as_input_errors():
            run = LearnRun(self.model, self.recording, EngineChoice("stock"), warn, needs_spec=True)
        self._call, self.run_id = _Call(self, run), run.id

    def _on_rollout_start(self) -> None:
        if self._call:
            self._call.run.rollout_began()

    def _on_step(self) -> bool:
        if self._call:
            step = self.locals
            self._call.run.stepped(step["rewards"], step["dones"], step["infos"])
        return True

    def _on_rollout_end(self) -> None:
        if self._call:
            self._call.run.rollout_ended()

    def _on_training_end(self) -> None:
        if self._call:
            self._call.end()


class _Call:
    """Ends the run of a `learn` however that ends. SB3 tells a callback nothing if it raises."""

    def __init__(self, callback: BaseCallback, run: LearnRun) -> None:
        self.run, self.learn_locals, self._model = run, callback.locals, callback.model
        self._earlier_uncaught = _last_uncaught()
        self._resources = ExitStack()
        methods = {name: self._guarded(getattr(self._model, name)) for name in _LOOP_METHODS}
        self._resources.enter_context(internals.replacing_methods(self._model, methods))
        self._resources.enter_context(before_termination(partial(self.end, KeyboardInterrupt())))
        _calls[self._model] = self
        atexit.register(self.end_abandoned)
        run.call_began()

    def end(self, cause: BaseException | None = None) -> None:
        if _calls.get(self._model) is self:
            del _calls[self._model]
            atexit.unregister(self.end_abandoned)
            with self._resources:
                self.run.end(cause)

    def end_abandoned(self) -> None:
        """Ends a run whose `learn` raised outside its loop, as in another callback's end."""
        uncaught = _last_uncaught()
        is_new = uncaught and uncaught is not self._earlier_uncaught
        self.end(uncaught if is_new else KeyboardInterrupt())

    def _guarded(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            except BaseException as error:
                self.end(error)
                raise

        return call


def _last_uncaught() -> BaseException | None:
    """The last exception that nothing caught, which Python and notebooks keep."""
    return getattr(sys, "last_value", None)
