"""Steps the envs into fixed arrays, which recorded programs read."""

import math
from abc import ABC, abstractmethod
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.engines.fast.buffers.replay import EpisodeEnd
from agentctl.agents.engines.fast.networks.observations import Observations, survives_float32
from agentctl.agents.envs.vector_envs import LocalEnvs
from agentctl.agents.sb3 import internals

# Up to so many numbers, Python sums them in less time than it takes to call NumPy.
MAX_SUMMED = 64


class Stepper(ABC):
    """Keeps each env's observation in a row of `rows`, and its last reward in `rewards`."""

    def __init__(
        self, envs: ConnectedEnvs, model: Any, rows: np.ndarray, rewards: np.ndarray
    ) -> None:
        self._envs, self._model, self._rewards = envs, model, rewards
        self._observations = Observations(model.observation_space)
        self._write, self._views = self._observations.writer(rows), self._observations.views(rows)

    def start_rollout(self) -> None:
        """Takes up the model's last observations, which a reset or a resume may have replaced."""
        self._write(internals.last_obs(self._model))

    @abstractmethod
    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        """An env whose episode ends is reset. `actions` stays as it is, whatever an env does."""

    @abstractmethod
    def end_rollout(self) -> None:
        """Leaves the last observations with the model."""


class VecEnvStepper(Stepper):
    """Goes through connectors and workers. `results` is what SB3's VecEnv returned last."""

    results: tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]

    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        self.results = self._envs.step(actions)
        return self.read_results()

    def read_results(self) -> list[EpisodeEnd]:
        """Call it again if a callback may have changed the results."""
        observations, self._rewards[...], dones, infos = self.results
        self._write(observations)
        return [
            EpisodeEnd(env, bool(info.get("TimeLimit.truncated")), info.get("terminal_observation"))
            for env, (done, info) in enumerate(zip(dones.tolist(), infos, strict=True))
            if done
        ]

    def end_rollout(self) -> None:
        internals.set_last_obs(self._model, self.results[0])


class DirectStepper(Stepper):
    """Steps envs of this process itself. A VecEnv's new arrays cost a third of a CartPole step."""

    def __init__(
        self, envs: ConnectedEnvs, model: Any, rows: np.ndarray, rewards: np.ndarray
    ) -> None:
        super().__init__(envs, model, rows, rewards)
        assert isinstance(envs.venv, LocalEnvs)
        self._whole, self._space = self._views.get(None), model.observation_space
        self._each_env: list[tuple[int, Any, np.ndarray | None]] = [
            (index, env, None if self._whole is None else self._whole[index, ...])
            for index, env in enumerate(envs.venv.envs)
        ]
        self._rows, self._reward_slots = rows, rewards.data
        self._is_small = rows.size <= MAX_SUMMED
        lines = rows if len(rows) <= rows.shape[1] else rows.T
        self._summed = [self._reward_slots, *(line.data for line in lines if self._is_small)]

    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        ends, rewards, began = [], self._reward_slots, perf_counter()
        for index, env, row in self._each_env:
            observation, rewards[index], terminated, truncated, _ = env.step(actions[index])
            if terminated or truncated:
                ends.append(EpisodeEnd(index, not terminated, observation))
                observation, self._envs.venv.reset_infos[index] = env.reset()
            if row is None:
                for key, view in self._views.items():
                    view[index, ...] = observation[key]
            else:
                row[...] = observation
        self._envs.record_step(perf_counter() - began, [end.env for end in ends] if ends else ())
        total = 0.0
        for numbers in self._summed:
            total += sum(numbers.tolist())
        if not (math.isfinite(total) and (self._is_small or is_finite(self._rows))):
            self._report_non_finite()
        if ends and (check := self._envs.check):
            for end in ends:
                check.last_observation(end.last_observation, is_timeout=end.is_timeout)
        return ends

    def end_rollout(self) -> None:
        space = self._space
        if self._whole is None:
            last = {key: view.astype(space[key].dtype) for key, view in self._views.items()}
            internals.set_last_obs(self._model, last)
        else:
            internals.set_last_obs(self._model, self._whole.astype(space.dtype))

    def _report_non_finite(self) -> None:
        if check := self._envs.check:
            check.rewards(self._rewards, self._rewards)
            check.observations(self._rows)


def can_step_directly(envs: ConnectedEnvs) -> bool:
    is_plain = isinstance(envs.venv, LocalEnvs) and not envs.pipelines.stages
    return is_plain and survives_float32(envs.observation_space)
