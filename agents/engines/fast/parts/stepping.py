"""Steps the envs into fixed arrays, which recorded programs read."""

from abc import ABC, abstractmethod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.engines.fast.parts.observations import Observations, survives_float32
from agentctl.agents.envs.vector_envs import LocalEnvs
from agentctl.agents.sb3 import internals

_MAX_REWARD = float(np.finfo(np.float32).max)


class EpisodeEnd(NamedTuple):
    env: int
    is_timeout: bool
    # None if the env gave none.
    last_observation: Any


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
        # A flag for each number of `rows`. As bytes, they are much quicker to search.
        self._rows, self._finite_bytes = rows, bytearray(rows.size)
        self._are_finite = np.frombuffer(self._finite_bytes, bool).reshape(rows.shape)

    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        ends, rewards, are_rewards_finite, began = [], self._rewards, True, perf_counter()
        for index, env, row in self._each_env:
            observation, reward, terminated, truncated, _ = env.step(actions[index])
            rewards[index] = reward
            if not -_MAX_REWARD <= reward <= _MAX_REWARD:
                are_rewards_finite = False
            if terminated or truncated:
                ends.append(EpisodeEnd(index, not terminated, observation))
                observation, self._envs.venv.reset_infos[index] = env.reset()
            if row is None:
                for key, view in self._views.items():
                    view[index, ...] = observation[key]
            else:
                row[...] = observation
        self._envs.record_step(perf_counter() - began, [end.env for end in ends] if ends else ())
        np.isfinite(self._rows, self._are_finite)
        if check := self._envs.check:
            if not are_rewards_finite or 0 in self._finite_bytes:
                check.rewards(rewards, rewards)
                check.observations(self._rows)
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


def can_step_directly(envs: ConnectedEnvs) -> bool:
    is_plain = isinstance(envs.venv, LocalEnvs) and not envs.pipelines.stages
    return is_plain and survives_float32(envs.observation_space)
