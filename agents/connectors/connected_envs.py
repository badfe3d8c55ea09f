"""The envs as a model in training sees them: through the pipelines, and timed."""

from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from agentctl.agents.connectors.base import Step
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.monitors import RESET_INFO_KEY
from agentctl.agents.events import Outcome
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger


class ConnectedEnvs(VecEnvWrapper):
    """A VecEnv behind connectors. It puts real episodes that end in `ended`, for the caller."""

    def __init__(self, envs: VecEnv, pipelines: Pipelines, metrics: MetricsLogger) -> None:
        super().__init__(envs, pipelines.observation_space, pipelines.action_space)
        self.pipelines = pipelines
        self.ended: list[Outcome] = []
        self._has_connectors = bool(pipelines.stages)
        self._step_timer = metrics.timer(keys.ENV_STEP)
        self._reset_timer = metrics.timer(keys.ENV_RESET)

    def reset(self) -> Any:
        began = perf_counter()
        observations = self.venv.reset()
        self._reset_timer.add(perf_counter() - began, self.num_envs)
        return self.pipelines.reset(observations, self.venv.reset_infos)

    def step_async(self, actions: np.ndarray) -> None:
        self._pending_actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self.step(self._pending_actions)

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        if self._has_connectors:
            actions = self.pipelines.to_env(actions)
        began = perf_counter()
        observations, rewards, dones, infos = self.venv.step(actions)
        seconds = perf_counter() - began
        if True in dones.tolist():
            seconds -= self._record_resets(dones, seconds)
        self._step_timer.add(seconds)
        if not self._has_connectors:
            return observations, rewards, dones, infos
        step = Step(observations, actions, rewards, dones, infos, self.venv.reset_infos)
        self.pipelines.to_module(step)
        return step.observations, step.rewards, dones, infos

    def _record_resets(self, dones: np.ndarray, step_seconds: float) -> float:
        """Notes the episodes that ended, and returns the step's seconds that went into resets."""
        entries = [self.venv.reset_infos[index][RESET_INFO_KEY] for index in dones.nonzero()[0]]
        self.ended += [entry.ended for entry in entries if entry.ended]
        # Workers reset at the same time, so their sum can exceed the time that passed here.
        seconds: float = min(sum(entry.reset_seconds for entry in entries), step_seconds)
        self._reset_timer.add(seconds, len(entries))
        return seconds
