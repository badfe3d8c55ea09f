"""Acts with a trained network in NumPy. It samples from the same generators as PolicyActor."""

from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents import actors
from agentctl.agents.fast.network import Inputs, Mlp, Parameters


class FastActor:
    def __init__(
        self, policy: Any, width: int, *, deterministic: bool, exploration_rate: float | None
    ) -> None:
        self._policy, self._deterministic = policy, deterministic
        self._exploration_rate = exploration_rate
        self._network = Mlp(Parameters(policy), acting_layers(policy))
        self._inputs = Inputs(policy.observation_space, width)
        self._generators = [actors.episode_generator(0) for _ in range(width)]
        self._std = np.ones(0)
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
        if not self._deterministic:
            outputs = actors.sample_normal(outputs, self._deviations(), self._generators)
        actions = np.ascontiguousarray(outputs).reshape(-1, *space.shape)
        return actors.bounded(actions, space, self._policy.squash_output)

    def _choose(self, outputs: np.ndarray) -> np.ndarray:
        best: np.ndarray = outputs.argmax(1)
        if self._deterministic:
            return best
        if self._exploration_rate is not None:
            return actors.explore(best, outputs.shape[1], self._exploration_rate, self._generators)
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return actors.sample_categories(odds, self._generators)

    def _deviations(self) -> np.ndarray:
        if not self._policy.use_sde:
            return self._std
        variance = np.square(self._network.features.T) @ np.square(self._std)
        return np.asarray(np.sqrt(variance + self._policy.action_dist.epsilon))


def acting_layers(policy: Any) -> list[Any]:
    if hasattr(policy, "q_net"):
        return list(policy.q_net.q_net)
    return [*policy.mlp_extractor.policy_net, policy.action_net]
