"""An SB3 callback that records a user's own training script as a learn run."""

import atexit
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.events import Notice
from agentctl.agents.introspection import describe_model
from agentctl.agents.onlooking import Onlooker
from agentctl.agents.spec import Placement
from agentctl.errors import as_input_errors
from agentctl.facts import training_facts
from agentctl.labels import make_labels
from agentctl.recording import Recorder
from agentctl.references import Model, RunName, find_model
from agentctl.store.database import Store
from agentctl.store.queries import ids_matching
from agentctl.workspace import open_workspace

WATCH_SECONDS = 0.5
# For each model: its last recorded run, and its update count at the end of that run.
_last_runs: weakref.WeakKeyDictionary[Any, tuple[str, int]] = weakref.WeakKeyDictionary()


class RecordingCallback(BaseCallback):
    """`model.learn(steps, callback=RecordingCallback())`. Each `learn` makes one run, `run_id`."""

    def __init__(
        self,
        name: str | None = None,
        *,
        tags: Mapping[str, object] | None = None,
        outer: RunName | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self.run_id: str | None = None
        self._labels, self._store = (name, tags, outer), store
        self._recording: _Recording | None = None

    def _on_training_start(self) -> None:
        if self._recording:
            self._recording.end_abandoned()
        model = self.model
        with as_input_errors(), ExitStack() as resources:
            store = resources.enter_context(open_workspace(self._store)).store
            spec, notices = describe_model(model, model._total_timesteps - model.num_timesteps)
            source = _earlier_training(store, model, notices)
            spec = replace(spec, model_input=source.pinned if source else None)
            placement = Placement("stock", str(model.device), torch.get_num_threads())
            facts = training_facts(spec, source, placement, make_labels(store, *self._labels))
            recorder = Recorder(store, facts)
            self._onlooker = Onlooker(model, spec, recorder.emit)
            self._recording = _Recording(recorder, self._onlooker, resources.pop_all())
        for text in notices:
            recorder.emit(Notice(text))
        self.run_id = recorder.writer.id

    def _on_rollout_start(self) -> None:
        self._onlooker.rollout_began()

    def _on_step(self) -> bool:
        self._onlooker.stepped(self.locals["rewards"], self.locals["dones"], self.locals["infos"])
        return True

    def _on_rollout_end(self) -> None:
        self._onlooker.rollout_ended()

    def _on_training_end(self) -> None:
        if self._recording and self.run_id:
            self._onlooker.save_final(self._recording.recorder.writer.folder)
            self._recording.end("finished")
            _last_runs[self.model] = self.run_id, self.model._n_updates


def _earlier_training(store: Store, model: Any, notices: list[str]) -> Model | None:
    run_id, updates = _last_runs.get(model, (None, 0))
    if run_id and updates == model._n_updates and ids_matching(store, run_id, 1):
        return find_model(store, run_id, "final")
    if model._n_updates:
        notices.append("The model had been trained before, and that training is not counted here.")
    return None


class _Recording:
    """SB3 tells a callback nothing when `learn` raises. So this watches for `learn` to be gone."""

    def __init__(self, recorder: Recorder, onlooker: Onlooker, resources: ExitStack) -> None:
        self.recorder, self._onlooker, self._resources = recorder, onlooker, resources
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._thread_id = threading.get_ident()
        stack = _frames(sys._getframe())
        self._learn = next((frame for frame in stack if frame.f_code.co_name == "learn"), stack[-1])
        atexit.register(self.end_abandoned)
        threading.Thread(target=self._watch, daemon=True).start()

    def end(self, status: str, error: str | None = None) -> None:
        with self._lock:
            if self._ended.is_set():
                return
            self._ended.set()
            with self._resources:
                self._onlooker.finish()
                self.recorder.end(status, error)
            atexit.unregister(self.end_abandoned)

    def end_abandoned(self) -> None:
        """Python and notebooks keep the last exception that nothing caught."""
        error = getattr(sys, "last_value", None)
        passed = [frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
        if isinstance(error, Exception) and self._learn in passed:
            self.end("failed", "".join(traceback.format_exception(error)))
        else:
            self.end("interrupted")

    def _watch(self) -> None:
        while not self._ended.wait(WATCH_SECONDS):
            if self._learn not in _frames(sys._current_frames().get(self._thread_id)):
                # The exception may still be on its way up.
                self._ended.wait(WATCH_SECONDS)
                self.end_abandoned()


def _frames(innermost: FrameType | None) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
