"""Acts with a trained network in NumPy. It samples from the same generators as PolicyActor."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from agentctl.agents.engines import actors
from agentctl.agents.engines.fast.algorithms.base import FastEngine
from agentctl.agents.engines.fast.kernels.network import Inputs, Mlp, Parameters
from agentctl.agents.errors import SpecError


class FastActor:
    def __init__(
        self,
        algorithm: type[FastEngine],
        policy: Any,
        n_envs: int,
        *,
        deterministic: bool,
        exploration_rate: float | None,
    ) -> None:
        self._policy, self._deterministic = policy, deterministic
        self._exploration_rate = exploration_rate
        self._network = Mlp(Parameters(policy), algorithm.acting_layers(policy))
        self._inputs = Inputs(policy.observation_space, n_envs)
        self._generators = [actors.episode_generator(0) for _ in range(n_envs)]
        if not (deterministic or algorithm.CAN_SAMPLE):
            raise SpecError(actors.NO_DISTRIBUTION)
        if hasattr(policy, "log_std"):
            log_std = policy.log_std.detach()
            std = policy.action_dist.get_std(log_std) if policy.use_sde else log_std.exp()
            self._std = std.numpy()

    def begin(self, slot: int, seed: int) -> None:
        self._generators[slot] = actors.episode_generator(seed)

    def act(
        self, observations: Any, restarted: np.ndarray, masks: actors.Masks = None
    ) -> np.ndarray:
        outputs = self._network.forward(self._inputs.encode(observations)).T
        space = self._policy.action_space
        if isinstance(space, spaces.Discrete):
            return self._choose(outputs)
        actions, log_std = np.hsplit(outputs, [math.prod(space.shape)])
        if not self._deterministic:
            actions = actors.sample_normal(actions, self._deviations(log_std), self._generators)
        actions = np.ascontiguousarray(actions).reshape(-1, *space.shape)
        return actors.bounded(actions, space, self._policy.squash_output)

    def _choose(self, outputs: np.ndarray) -> np.ndarray:
        best: np.ndarray = outputs.argmax(1)
        if self._deterministic:
            return best
        if self._exploration_rate is not None:
            return actors.explore(best, outputs.shape[1], self._exploration_rate, self._generators)
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return actors.sample_categories(odds, self._generators)

    def _deviations(self, log_std: np.ndarray) -> np.ndarray:
        """The actions' standard deviations. Only SAC's network has outputs for `log_std`."""
        if log_std.size:
            return np.asarray(np.exp(log_std.clip(LOG_STD_MIN, LOG_STD_MAX)))
        if not self._policy.use_sde:
            return np.asarray(self._std)
        variance = np.square(self._network.features.T) @ np.square(self._std)
        return np.asarray(np.sqrt(variance + self._policy.action_dist.epsilon))
