"""Follows a training that someone else's script runs, and changes nothing in it."""

from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor, is_vecenv_wrapped

from agentctl.agents.checkpoints import MANIFEST, write_checkpoint
from agentctl.agents.events import CheckpointSaved, Emit
from agentctl.agents.introspection import scaling_state
from agentctl.agents.ledger import Outcome
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.loop import LoopMeter
from agentctl.agents.models import build_pipelines
from agentctl.agents.spec import TrainSpec


class Onlooker:
    def __init__(self, model: Any, spec: TrainSpec, emit: Emit) -> None:
        self._model, self._spec, self._emit = model, spec, emit
        self._metrics = MetricsLogger()
        self._meter = LoopMeter(model, self._metrics, model._total_timesteps, emit)
        self._awaits_update = False
        envs = model.env
        self._is_monitored = is_vecenv_wrapped(envs, VecMonitor) or envs.env_is_wrapped(Monitor)[0]
        self._rewards = np.zeros(envs.num_envs)
        self._lengths = np.zeros(envs.num_envs, int)
        self._began = [perf_counter()] * envs.num_envs

    def rollout_began(self) -> None:
        self._after_update()
        self._meter.rollout_began()

    def stepped(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        scaler = self._model.get_vec_normalize_env()
        self._rewards += scaler.get_original_reward() if scaler else rewards
        self._lengths += 1
        # A Monitor lies beneath other wrappers, so it alone knows real episodes and real pay.
        ends = [
            i
            for i in dones.nonzero()[0].tolist()
            if "episode" in infos[i] or not self._is_monitored
        ]
        self._meter.stepped([self._end_episode(index, infos[index]) for index in ends])

    def rollout_ended(self) -> None:
        self._meter.rollout_ended()
        self._awaits_update = True

    def save_final(self, run_folder: Path) -> str:
        """Returns the checkpoint's hash."""
        self._after_update()
        model, spec = self._model, self._spec
        pipelines = build_pipelines(
            spec.agent, model.env.unwrapped, 1, spec.time_limit, MetricsLogger(), training=True
        )
        pipelines.load_state(scaling_state(model))
        step = model.num_timesteps
        folder = run_folder / "checkpoints" / f"final-{step}"
        files = write_checkpoint(folder, model, pipelines, self._metrics.state(), with_buffer=False)
        own = step - self._meter.first_step, self._meter.episode_count
        self._emit(CheckpointSaved(("final",), step, *own, folder, files[MANIFEST][0], files))
        return files[MANIFEST][0]

    def finish(self) -> None:
        self._meter.finish()

    def _after_update(self) -> None:
        if self._awaits_update:
            self._awaits_update = False
            self._meter.update_ended()
            if self._meter.is_report_due:
                self._meter.report()

    def _end_episode(self, index: int, info: dict[str, Any]) -> Outcome:
        reward = info["episode"]["r"] if self._is_monitored else self._rewards[index]
        ended_by = "truncated" if info.get("TimeLimit.truncated") else "terminated"
        now = perf_counter()
        length, seconds = int(self._lengths[index]), now - self._began[index]
        self._rewards[index], self._lengths[index], self._began[index] = 0, 0, now
        return Outcome(float(reward), length, None, ended_by, seconds)
