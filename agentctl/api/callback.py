"""An SB3 callback that records a user's own training script as a learn run."""

import atexit
import os
import sys
import warnings
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.envs.factory import layers_of, reach_of
from agentctl.agents.envs.probes.input_search import InputSearch
from agentctl.agents.errors import describe
from agentctl.agents.events import Notice
from agentctl.agents.jobs.script_monitor import ScriptMonitor, reporting_failures
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import weights_digest
from agentctl.agents.sb3.introspection import describe_model
from agentctl.agents.specs.recipes import EnvRecipe, Placement
from agentctl.agents.user_code.identity import seal
from agentctl.agents.user_code.reporting import CodeReporter
from agentctl.agents.user_code.scope import Scope, entered
from agentctl.config.settings import TRAIN, flag_layer
from agentctl.errors import InputError, as_input_errors
from agentctl.runs.facts import run_facts
from agentctl.runs.labels import make_labels
from agentctl.runs.recorder import Recorder, ending_by
from agentctl.runs.references import Model, RunName, find_model
from agentctl.runs.workspace import open_workspace
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import ids_matching
from agentctl.store.types import short_id

# For each model: its last finished run, and the digest of the weights that this run left.
_last_runs: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
# For each model, the recording that has not ended.
_recordings: dict[Any, "_Recording"] = {}


class RecordingCallback(BaseCallback):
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
        self.run_id = ""
        self._info = tuple(flag_layer({"info": info}, TRAIN).values["info"])
        self._labels, self._store = (name, tags, outer), store

    def _on_training_start(self) -> None:
        model = self.model
        if earlier := _recordings.get(model):
            earlier.end_abandoned()
            if earlier.learn_locals is self.locals:
                raise InputError("One learn() takes one RecordingCallback. Drop the others.")
        with as_input_errors(), ExitStack() as resources:
            workspace = resources.enter_context(open_workspace(self._store))
            store = workspace.store
            resources.enter_context(entered(Scope(workspace.config.code)))
            steps = internals.total_timesteps(model) - int(model.num_timesteps)
            spec, notices = describe_model(model, steps)
            spec = replace(spec, info=self._info, environment=_with_inputs(spec.environment, model))
            source = _earlier_training(store, model, notices)
            spec = seal(replace(spec, model_input=source.pinned if source else None))
            placement = Placement("stock", str(model.device), torch.get_num_threads())
            facts = run_facts(spec, source, placement, make_labels(store, *self._labels))
            recorder = Recorder(store, facts)
            self._monitor = ScriptMonitor(model, spec, CodeReporter(spec, recorder.emit).emit)
            self._recording = _Recording(self, recorder, self._monitor, resources.pop_all())
        for text in notices:
            recorder.emit(Notice(text))
        self.run_id = recorder.writer.id

    def _on_rollout_start(self) -> None:
        self._monitor.rollout_began()

    def _on_step(self) -> bool:
        self._monitor.stepped(self.locals["rewards"], self.locals["dones"], self.locals["infos"])
        return True

    def _on_rollout_end(self) -> None:
        self._monitor.rollout_ended()

    def _on_training_end(self) -> None:
        try:
            self._monitor.save_final(self._recording.recorder.writer.folder)
        except BaseException as error:
            self._recording.end_by(error)
            if not isinstance(error, Exception):
                raise
            # Raising would cost the script the model that it has just trained.
            message = f"Run {short_id(self.run_id)} could not save the model: {describe(error)}"
            warnings.warn(message, stacklevel=1)
        else:
            self._recording.end("finished")
            _last_runs[self.model] = self.run_id, weights_digest(self.model.policy.state_dict())


def _with_inputs(recipe: EnvRecipe, model: Any) -> EnvRecipe:
    """Returns the recipe with the inputs that its env names. Nobody has watched it being made."""
    search, envs = InputSearch(recipe), getattr(model.env.unwrapped, "envs", None)
    layers = layers_of(envs[0]) if envs else []
    search.look_at(layers, reach_of(layers))
    return recipe if recipe.facts else replace(recipe, inputs=search.found())


def _earlier_training(store: Store, model: Any, notices: list[str]) -> Model | None:
    run_id, digest = _last_runs.get(model, (None, None))
    if (
        run_id
        and digest == weights_digest(model.policy.state_dict())
        and ids_matching(store, run_id, 1)
    ):
        return find_model(store, run_id, "final")
    if internals.n_updates(model):
        notices.append("The model had been trained before, and that training is not counted here.")
    return None


class _Recording:
    """Ends a run once, however its `learn` ends."""

    def __init__(
        self,
        callback: BaseCallback,
        recorder: Recorder,
        monitor: ScriptMonitor,
        resources: ExitStack,
    ) -> None:
        self.recorder, self.learn_locals = recorder, callback.locals
        self._model, self._monitor, self._resources = callback.model, monitor, resources
        self._earlier_uncaught = _last_uncaught()
        resources.enter_context(reporting_failures(self._model, self.end_by))
        _recordings[self._model] = self
        atexit.register(self.end_abandoned)

    def end(self, status: str, error: str | None = None) -> None:
        if _recordings.get(self._model) is not self:
            return
        del _recordings[self._model]
        atexit.unregister(self.end_abandoned)
        with self._resources:
            try:
                self._monitor.finish()
            finally:
                self.recorder.end(status, error)

    def end_by(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self.end(*ending_by(error))
        else:
            self.end("interrupted")

    def end_abandoned(self) -> None:
        """Ends a run whose `learn` raised outside its loop, as in another callback's end."""
        uncaught = _last_uncaught()
        self.end_by(None if uncaught is self._earlier_uncaught else uncaught)


def _last_uncaught() -> BaseException | None:
    """The last exception that nothing caught, which Python and notebooks keep."""
    return getattr(sys, "last_value", None)
