"""Writes a training's checkpoints, each as of the last finished update, and never with NaN."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.engines.base import Engine
from agentctl.agents.errors import Diverged
from agentctl.agents.events import CheckpointSaved, Emit
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.metrics import keys
from agentctl.agents.sb3.checkpoints import (
    MANIFEST,
    SavedCheckpoint,
    weights_digest,
    write_checkpoint,
)
from agentctl.agents.sb3.restore import mark_model
from agentctl.agents.specs.algorithms import ALGORITHMS

# A rollout's start is marked if the last rollout and update took so many times what a mark costs.
MARK_COST_RATIO = 300
# Until marks have taken this long in all, every start is marked.
FREE_MARK_SECONDS = 0.03
# The same holds until they have saved so many envs, so that a short run ends alike on any machine.
FREE_ENV_SAVES = 16
DIVERGED = (
    "the model's numbers turned NaN or infinite. Lower the learning rate, "
    "or look for huge values in the env's observations and rewards."
)


@dataclass(frozen=True)
class _Mark:
    """The start of a rollout, as far as the rollout changes what a checkpoint holds."""

    resume_state: dict[str, Any]
    metrics_state: dict[str, Any]
    # For each policy.
    connector_states: list[dict[str, np.ndarray]]
    rewinds: list[Callable[[], None]]


class Checkpointer:
    """Saves the model under a name. `step` is the step count behind its present weights."""

    def __init__(
        self,
        context: LoopContext,
        engine: Engine,
        meter: LoopMeter,
        folder: Path,
        emit: Emit,
        resume_state: Callable[[], dict[str, Any]],
    ) -> None:
        """`resume_state` gives what a resumed run needs beside the model, as of now."""
        self._model, self._metrics = context.model, context.metrics
        self._policies, self._stage = context.policies, context.stage
        self._has_buffer = ALGORITHMS[context.spec.agent.algo].off_policy
        # Such a rollout changes weights and priorities, and so cannot be undone.
        self._updates_in_rollouts = self._has_buffer and context.spec.overlap
        self._engine, self._meter, self._folder, self._emit = engine, meter, folder, emit
        self._resume_state, self._has_callbacks = resume_state, bool(context.spec.callbacks)
        self.step: int = self._model.num_timesteps
        self._episode_count = 0
        self._latest_step: int | None = None
        self._best: CheckpointSaved | None = None
        # A folder written since the last rollout. The user's callbacks may change the model at any
        # time, and their own algorithm may save it in its own way.
        self._same_model: Path | None = None
        self._may_copy_model = not (self._has_callbacks or context.spec.agent.algo_class)
        # With it, `latest` can be saved as of the start of this rollout, if that is given up.
        self.mark: _Mark | None = None
        self._mark_seconds = self._all_mark_seconds = self._rollout_began = 0.0
        self._n_envs, self._env_saves = context.spec.agent.n_envs, 0
        frequency = getattr(self._model, "train_freq", None)
        self._may_never_end = frequency is not None and frequency.unit.value == "episode"

    def rollout_began(self) -> None:
        """Marks the start of a rollout, unless rollouts are so short that this would slow them."""
        began, previous = perf_counter(), self._rollout_began
        self._rollout_began, self._same_model = began, None
        if self._updates_in_rollouts or (
            began - previous < MARK_COST_RATIO * self._mark_seconds
            and self._all_mark_seconds > FREE_MARK_SECONDS
            and self._env_saves >= FREE_ENV_SAVES
            and not self._may_never_end
        ):
            return
        self._meter.count_steps()
        self.mark = _Mark(
            self._resume_state(),
            self._metrics.state(),
            [policy.pipelines.state() for policy in self._policies],
            [
                mark_model(model, self._engine.sync_to_torch, has_callbacks=self._has_callbacks)
                for model, *_ in self._policies
            ],
        )
        self._rollout_began = perf_counter()
        self._mark_seconds = self._rollout_began - began
        self._all_mark_seconds += self._mark_seconds
        self._env_saves += self._n_envs

    def update_ended(self) -> None:
        """Notes that all steps and episodes so far are now behind the weights."""
        self.step, self._episode_count = self._model.num_timesteps, self._meter.episode_count
        self.mark = None

    def has_nan(self) -> bool:
        """Whether the engine's weights or the connectors' state hold NaN."""
        self._engine.sync_to_torch()
        arrays: list[np.ndarray] = []
        for model, pipelines, *_ in self._policies:
            arrays += [tensor.detach().cpu().numpy() for tensor in model.policy.parameters()]
            arrays += pipelines.state().values()
        return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)

    def sync_model(self) -> None:
        """Brings the SB3 model up to date with the engine, or raises Diverged if it holds NaN.

        Some algorithms train on with NaN weights, and would replace good checkpoints.
        """
        if self.has_nan():
            raise Diverged(DIVERGED)

    def save_latest(self) -> None:
        """Saves `latest`, with all that a resume needs, unless it is up to date.

        Inside a rollout this undoes the rollout, so the training has to end.
        """
        if self._latest_step == self.step:
            return
        self.sync_model()
        mark, best = self.mark, self._best
        if mark:
            for index, policy in enumerate(self._policies):
                mark.rewinds[index]()
                policy.pipelines.load_state(mark.connector_states[index])
        state = mark.resume_state if mark else self._resume_state()
        if best:
            # Its counts are kept as distances from here, which mean the same in a resumed run.
            behind = self.step - best.step, self._episode_count - best.episode_count
            state = state | {"best": [*behind, best.weights_sha256]}
        self._write(
            ("latest",),
            mark.metrics_state if mark else None,
            with_buffer=self._has_buffer,
            resume_state=state,
            best_folder=best.folder if best else None,
        )
        self._latest_step = self.step

    @property
    def best(self) -> CheckpointSaved | None:
        return self._best

    def save_best(self) -> None:
        self._best = self.save("best")

    def inherit_best(self, source: SavedCheckpoint) -> None:
        """Makes the `best` that came with the resumed checkpoint this run's own."""
        if not (facts := (source.resume_state or {}).get("best")):
            return
        steps_behind, episodes_behind = int(facts[0]), int(facts[1])
        step = self.step - steps_behind
        folder = self._new_folder("best", step)
        files = source.copy_best(folder)
        counts = self._meter.env_steps_at(step), -episodes_behind
        hashes = files[MANIFEST][0], str(facts[2])
        self._best = CheckpointSaved(("best",), step, *counts, folder, *hashes, files)
        self._emit(self._best)

    def save_final(self) -> None:
        """Saves `final`. `latest` follows it, so that no stale weights or buffer stay on disk."""
        if self._latest_step is None:
            self.save("final")
        else:
            self.save("final", "latest")

    def save(self, *names: str) -> CheckpointSaved:
        """Writes one folder, for which all the names stand."""
        self.sync_model()
        return self._write(names, None, with_buffer=False)

    def _write(
        self, names: tuple[str, ...], metrics_state: dict[str, Any] | None, **contents: Any
    ) -> CheckpointSaved:
        step, sampled = self.step, self._model.num_timesteps
        folder = self._new_folder(names[0].removesuffix(f"-{step}"), step)
        with self._metrics.log_time(keys.CHECKPOINT):
            # The steps of an abandoned rollout are not behind these weights.
            self._set_step_count(step)
            try:
                self._meter.count_steps()
                metrics_state = metrics_state or self._metrics.state()
                contents |= {"same_model": self._same_model, "curriculum": self._stage()}
                files = write_checkpoint(folder, self._policies, metrics_state, **contents)
            finally:
                self._set_step_count(sampled)
        self._same_model = folder if self._may_copy_model else None
        counts = self._meter.env_steps_at(step), self._episode_count
        weights = (policy.model.policy.state_dict() for policy in self._policies)
        hashes = files[MANIFEST][0], weights_digest(*weights)
        saved = CheckpointSaved(names, step, *counts, folder, *hashes, files)
        self._emit(saved)
        return saved

    def _new_folder(self, name: str, step: int) -> Path:
        folder = self._folder / "checkpoints" / f"{name}-{step}"
        # A training that has started over may find one that the store has yet to remove.
        return folder.with_name(f"{folder.name}-again") if folder.exists() else folder

    def _set_step_count(self, step: int) -> None:
        for policy in self._policies:
            policy.model.num_timesteps = step
