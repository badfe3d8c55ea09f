"""Acts with a trained network on kernels. It samples from the same generators as PolicyActor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.engines import actors
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import discrete, gaussian
from agentctl.agents.engines.fast.kernels.batches import clip_columns
from agentctl.agents.engines.fast.kernels.elementary import exp_each, tanh_each
from agentctl.agents.engines.fast.learners.base import Algorithm
from agentctl.agents.engines.fast.networks.distributions import categorical_choices, write_masks
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.state_dependent import StateDependentNoise
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.model_classes import is_mixed


class FastActor:
    def __init__(
        self,
        algorithm: type[Algorithm],
        policy: Any,
        n_envs: int,
        *,
        has_masks: bool,
        deterministic: bool,
        exploration_rate: float | None,
    ) -> None:
        if not (deterministic or algorithm.CAN_SAMPLE):
            raise SpecError(actors.NO_DISTRIBUTION)
        self._policy, self._space = policy, policy.action_space
        self._deterministic, self._exploration_rate = deterministic, exploration_rate
        self.generators = [actors.episode_generator(0) for _ in range(n_envs)]
        self._algorithm, self._has_masks = algorithm, has_masks
        self._owner = getattr(policy, "actor", policy)
        self._is_recorded = False

    def begin(self, slot: int, seed: int) -> None:
        # Not in the constructor, since this may compile, and only a running job can say so.
        if not self._is_recorded:
            self.record()
        self.generators[slot] = actors.episode_generator(seed)

    def act(
        self, observations: Any, restarted: np.ndarray | None, masks: actors.Masks = None
    ) -> np.ndarray:
        self._observe(observations)
        if self.memory.size and restarted is not None:
            self.memory[restarted] = 0
        if masks is not None:
            write_masks(self._masks, masks)
        self._forward.run()
        return self._choose().reshape(-1, *self._space.shape)

    def sample_categories(self, probabilities: np.ndarray) -> np.ndarray:
        return actors.sample_categories(probabilities, self.generators)

    def sample_bits(self, chances: np.ndarray) -> np.ndarray:
        return actors.sample_bits(chances, self.generators)

    def sample_normal(self, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        return actors.sample_normal(means, deviations, self.generators)

    def record(self) -> None:
        """Copies the policy's weights, and records its pass."""
        policy, n_envs, has_masks = self._policy, len(self.generators), self._has_masks
        self._is_recorded = True
        network = self._algorithm.acting_network(policy)
        self._parameters, observations = network.parameters, Observations(policy.observation_space)
        rows = zeros(n_envs, observations.width + network.memory_width)
        # What a recurrent policy remembers, with a row for each slot.
        self.memory, self._observe = rows[:, observations.width :], observations.writer(rows)

        with Program() as self._forward:
            self._pass = network.actor(rows, self.memory)
            self._masks = zeros(*self._pass.outputs.shape)
            if has_masks:
                discrete.apply_masks(self._pass.outputs, self._masks)
            outputs = self._pass.outputs
            if is_mixed(policy):
                self._choose = self._mixed(outputs, policy.action_dist)
            elif choices := categorical_choices(self._space, has_masks=has_masks):
                self._choose = self._categorical(outputs, choices)
            elif isinstance(self._space, spaces.MultiBinary):
                self._choose = self._bernoulli(outputs)
            else:
                self._choose = self._continuous(outputs, math.prod(self._space.shape))

    def _mixed(self, outputs: np.ndarray, head: Any) -> Callable[[], np.ndarray]:
        logits, bits, means = np.hsplit(outputs, np.cumsum([sum(head.choices), head.n_bits]))
        parts = [self._categorical(logits, head.choices)] if head.choices else []
        parts += [self._bernoulli(bits)] if head.n_bits else []
        parts += [self._continuous(means, head.n_continuous)] if head.n_continuous else []
        return lambda: np.column_stack([choose() for choose in parts]).astype(np.float32)

    def _categorical(self, logits: np.ndarray, choices: list[int]) -> Callable[[], np.ndarray]:
        ends = np.cumsum(choices, dtype=np.int64)
        rate, generators = self._exploration_rate, self.generators
        if self._deterministic or rate is not None:
            first, *others = parts = np.hsplit(logits, ends[:-1])
            if rate is not None and not self._deterministic:
                masks = self._masks if self._has_masks else None
                return lambda: actors.explore(first.argmax(1), choices[0], rate, generators, masks)
            if not others:
                return lambda: first.argmax(1)
            return lambda: np.stack([part.argmax(1) for part in parts], axis=1)
        probabilities = zeros(*logits.shape)
        discrete.softmax(probabilities, logits, ends)
        parts = np.hsplit(probabilities, ends[:-1])
        return lambda: np.stack([self.sample_categories(p) for p in parts], axis=1)

    def _bernoulli(self, logits: np.ndarray) -> Callable[[], np.ndarray]:
        if self._deterministic:
            return lambda: (logits > 0).astype(np.float32)
        odds = zeros(*logits.shape)
        exp_each(odds, logits)
        return lambda: self.sample_bits(1 - 1 / (1 + odds)).astype(np.float32)

    def _continuous(self, outputs: np.ndarray, size: int) -> Callable[[], np.ndarray]:
        """Returns what chooses the last `size` numbers of an action."""
        means, log_stds = np.hsplit(outputs, [size])
        noise = None
        if getattr(self._owner, "use_sde", False):
            noise = StateDependentNoise(self._owner, self._parameters)
            _clip(means, -noise.mean_limit, noise.mean_limit)
        deviations = None if self._deterministic else self._deviations(log_stds, noise)
        low, high = self._space.low.ravel()[-size:], self._space.high.ravel()[-size:]
        with Program() as squash:
            if self._policy.squash_output:
                tanh_each(means, means)

        def choose() -> np.ndarray:
            if deviations:
                means[...] = self.sample_normal(means, deviations())
            if not self._policy.squash_output:
                return means.clip(low, high)
            squash.run()
            return np.asarray(low + 0.5 * (means + 1.0) * (high - low))

        return choose

    def _deviations(
        self, log_stds: np.ndarray, noise: StateDependentNoise | None
    ) -> Callable[[], np.ndarray]:
        """What gives the actions' deviations. Only SAC's network has outputs for `log_stds`."""
        if noise:
            noise.update_deviations()
            variances, _ = noise.variances(self._pass)
            return lambda: np.sqrt(variances + gaussian.EPSILON)
        if log_stds.size:
            _clip(log_stds, gaussian.LOG_STD_MIN, gaussian.LOG_STD_MAX)
        else:
            log_std = self._owner.log_std
            log_stds = self._parameters.of(log_std)[0][:, : len(log_std)]
        stds = zeros(*log_stds.shape)
        exp_each(stds, log_stds)
        return lambda: stds


def _clip(array: np.ndarray, low: float, high: float) -> None:
    bounds = (np.full(array.shape[1], bound, np.float32) for bound in (low, high))
    clip_columns(array, array, *bounds)
