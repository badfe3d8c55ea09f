"""Whatever picks the actions of several episodes at once.

Each episode samples from a generator of its own, so its actions do not depend on its neighbours.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces
from torch.distributions import Bernoulli, Distribution

from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.probes.random_play import sample_legal
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.model_classes import is_mixed, is_recurrent
from agentctl.agents.sb3.q_values import has_q_values, q_values

GREEDY = "greedy_action"
NO_DISTRIBUTION = "This algorithm's policy has no distribution. Drop --stochastic."
Generators = Sequence[np.random.Generator]
# Which actions are legal, a row per slot.
Masks = np.ndarray | None


class Actor(Protocol):
    def begin(self, slot: int, seed: int) -> None:
        """Starts a new episode in this slot."""

    def act(self, observations: Any, restarted: np.ndarray, masks: Masks = None) -> np.ndarray:
        """An action per slot. `restarted` marks those whose env was reset since the last call."""


def episode_generator(seed: int) -> np.random.Generator:
    # The env's generator is made from the bare seed, and must not yield the same numbers.
    return np.random.default_rng([seed, 1])


class RandomActor:
    def __init__(self, space: Space[Any], n_envs: int) -> None:
        self._spaces = [deepcopy(space) for _ in range(n_envs)]

    def begin(self, slot: int, seed: int) -> None:
        self._spaces[slot].seed(int(episode_generator(seed).integers(2**32)))

    def act(self, observations: Any, restarted: np.ndarray, masks: Masks = None) -> Any:
        if masks is None:
            return [space.sample() for space in self._spaces]
        return [sample_legal(*pair) for pair in zip(self._spaces, masks, strict=True)]


class GreedyActor:
    """Takes the action that each env says has the highest reward now. `envs` has one per slot."""

    def __init__(self, envs: Sequence[Env]) -> None:
        if not envs[0].has_wrapper_attr(GREEDY):
            raise SpecError(f"The greedy baseline needs an env with a method {GREEDY}().")
        self._envs = envs

    def begin(self, slot: int, seed: int) -> None:
        pass

    def act(self, observations: Any, restarted: np.ndarray, masks: Masks = None) -> Any:
        return [env.get_wrapper_attr(GREEDY)() for env in self._envs]


class PolicyActor:
    """Acts with an SB3 policy. A Q-network samples as in training, with `exploration_rate`."""

    def __init__(
        self, policy: Any, n_envs: int, *, deterministic: bool, exploration_rate: float | None
    ) -> None:
        self._policy = policy
        self._deterministic = deterministic
        self._exploration_rate = exploration_rate
        self._head: Any = getattr(getattr(policy, "actor", policy), "action_dist", None)
        self.generators = [episode_generator(0) for _ in range(n_envs)]
        layers, _, size = policy.lstm_hidden_state_shape if is_recurrent(policy) else (0, 1, 0)
        # What a recurrent policy remembers, with a row for each slot, and the same as SB3 takes it.
        self.memory = np.zeros((n_envs, 2 * layers * size), np.float32)
        self._lstm_states = self.memory.reshape(n_envs, 2, layers, size).transpose(1, 2, 0, 3)
        # The state of a user's policy that has no such LSTM, in whatever form `predict` gives it.
        self._custom_state: Any = None
        if not deterministic and self._head is None and exploration_rate is None:
            raise SpecError(NO_DISTRIBUTION)

    def begin(self, slot: int, seed: int) -> None:
        self.generators[slot] = episode_generator(seed)

    def act(self, observations: Any, restarted: np.ndarray, masks: Masks = None) -> np.ndarray:
        if is_finite(observations):
            return self._act(observations, restarted, masks)
        # The fast engine acts on anything, and the evaluation then has a note. Torch would raise.
        with _unvalidated_distributions():
            actions = self._act(observations, restarted, masks)
        if is_mixed(self._policy):
            whole = slice(len(self._head.choices) + self._head.n_bits)
            actions[:, whole] = np.nan_to_num(actions[:, whole])
        is_bits = isinstance(self._policy.action_space, spaces.MultiBinary)
        return np.nan_to_num(actions) if is_bits else actions

    def _act(self, observations: Any, restarted: np.ndarray, masks: Masks) -> np.ndarray:
        actions = self._likeliest(observations, restarted, masks)
        if self._deterministic:
            return actions
        space = self._policy.action_space
        if self._exploration_rate is not None:
            return explore(actions, space.n, self._exploration_rate, self.generators, masks)
        # `predict` has left the distribution of this batch in the action head.
        sampled: np.ndarray = _sample(self._head, self.generators).reshape(actions.shape)
        if not isinstance(space, spaces.Box):
            return sampled.astype(actions.dtype)
        return _bounded(sampled.astype(np.float32), space, self._policy.squash_output)

    def _likeliest(self, observations: Any, restarted: np.ndarray, masks: Masks) -> np.ndarray:
        policy = self._policy
        if masks is not None and has_q_values(policy):
            values = _array(q_values(policy, policy.obs_to_tensor(observations)[0]))
            return np.asarray(np.where(masks, values, -np.inf).argmax(1))
        legal = {} if masks is None else {"action_masks": masks}
        predict = partial(policy.predict, observations, deterministic=True, **legal)
        if is_recurrent(policy):
            states = tuple(np.ascontiguousarray(self._lstm_states))
            actions, self._lstm_states[...] = predict(states, restarted)
        else:
            actions, self._custom_state = predict(self._custom_state, restarted)
        return np.asarray(actions)


@contextmanager
def _unvalidated_distributions() -> Iterator[None]:
    before = Distribution._validate_args  # noqa: SLF001  Torch has no getter.
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def explore(
    greedy: np.ndarray, choices: int, rate: float, generators: Generators, masks: Masks = None
) -> np.ndarray:
    """The greedy actions, each replaced by a random legal one with the chance `rate`."""
    actions = greedy.copy()
    for row, rng in enumerate(generators):
        if rng.random() < rate:
            legal = range(choices) if masks is None else masks[row].nonzero()[0]
            actions[row] = legal[rng.integers(len(legal))]
    return actions


def sample_categories(probabilities: np.ndarray, generators: Generators) -> np.ndarray:
    cumulative = probabilities.astype(np.float64).cumsum(axis=1)
    draws = np.array([generator.random() for generator in generators]) * cumulative[:, -1]
    return np.asarray((cumulative <= draws[:, None]).sum(axis=1))


def sample_bits(chances: np.ndarray, generators: Generators) -> np.ndarray:
    return np.array([rng.random(chances.shape[1]) for rng in generators]) < chances


def sample_normal(mean: np.ndarray, deviation: np.ndarray, generators: Generators) -> np.ndarray:
    noise = np.array([generator.standard_normal(mean.shape[1]) for generator in generators])
    return np.asarray(mean + deviation * noise, np.float32)


def _bounded(actions: np.ndarray, space: spaces.Box, squash: bool) -> np.ndarray:
    if squash:
        return np.asarray(space.low + 0.5 * (np.tanh(actions) + 1.0) * (space.high - space.low))
    return actions.clip(space.low, space.high)


def _sample(head: Any, generators: Generators) -> np.ndarray:
    found = getattr(head, "distributions", None) or head.distribution
    if isinstance(found, list):
        return np.column_stack([_sample_part(part, generators) for part in found])
    return _sample_part(found, generators)


def _sample_part(part: Any, generators: Generators) -> np.ndarray:
    if isinstance(part, Bernoulli):
        return sample_bits(_array(part.probs), generators)
    if hasattr(part, "probs"):
        return sample_categories(_array(part.probs).reshape(len(generators), -1), generators)
    return sample_normal(_array(part.mean), _array(part.stddev), generators)


def _array(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().cpu().numpy())
