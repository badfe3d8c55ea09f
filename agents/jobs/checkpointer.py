"""Writes a training's checkpoints, each as of the last finished update, and never with NaN."""

from pathlib import Path

import numpy as np

from agentctl.agents.engines.base import Engine, TrainingContext
from agentctl.agents.errors import Diverged
from agentctl.agents.events import CheckpointSaved, Emit
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.metrics import keys
from agentctl.agents.sb3.checkpoints import MANIFEST, weights_digest, write_checkpoint
from agentctl.agents.specs.algorithms import ALGORITHMS


class Checkpointer:
    """Saves the model under a name. `step` is the step count behind its present weights."""

    def __init__(
        self, context: TrainingContext, engine: Engine, meter: LoopMeter, folder: Path, emit: Emit
    ) -> None:
        self._model, self._metrics = context.model, context.metrics
        self._pipelines = context.envs.pipelines
        self._has_buffer = ALGORITHMS[context.spec.agent.algo].off_policy
        self._engine, self._meter, self._folder, self._emit = engine, meter, folder, emit
        self.step: int = self._model.num_timesteps
        self._episode_count = 0
        self._latest_step: int | None = None

    def update_ended(self) -> None:
        """Notes that all steps and episodes so far are now behind the weights."""
        self.step, self._episode_count = self._model.num_timesteps, self._meter.episode_count

    def has_nan(self) -> bool:
        """Whether the engine's weights or the connectors' state hold NaN."""
        self._engine.sync_to_torch()
        arrays = [tensor.detach().cpu().numpy() for tensor in self._model.policy.parameters()]
        arrays += self._pipelines.state().values()
        return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)

    def sync_model(self) -> None:
        """Brings the SB3 model up to date with the engine, or raises Diverged if it holds NaN.

        Some algorithms train on with NaN weights, and would replace good checkpoints.
        """
        if self.has_nan():
            raise Diverged(
                f"the model holds NaN by step {self.step:,}. Look for NaN in the env's "
                "observations and rewards, or lower the learning rate."
            )

    def save_latest(self) -> None:
        """Saves `latest`, with all that a resume needs, unless it is up to date."""
        if self._latest_step != self.step:
            self.save("latest", with_buffer=self._has_buffer)
            self._latest_step = self.step

    def save_final(self) -> None:
        """Saves `final`. `latest` follows it, so that no stale weights or buffer stay on disk."""
        if self._latest_step is None:
            self.save("final")
        else:
            self.save("final", "latest")

    def save(self, *names: str, with_buffer: bool = False) -> None:
        """Writes one folder, for which all the names stand."""
        self.sync_model()
        model, step, sampled = self._model, self.step, self._model.num_timesteps
        folder = self._folder / "checkpoints" / f"{names[0]}-{step}"
        with self._metrics.log_time(keys.CHECKPOINT):
            # The steps of an abandoned rollout are not behind these weights.
            model.num_timesteps = step
            try:
                self._meter.count_steps()
                files = write_checkpoint(
                    folder, model, self._pipelines, self._metrics.state(), with_buffer=with_buffer
                )
            finally:
                model.num_timesteps = sampled
        counts = step - self._meter.first_step, self._episode_count
        hashes = files[MANIFEST][0], weights_digest(model.policy.state_dict())
        self._emit(CheckpointSaved(names, step, *counts, folder, *hashes, files))
