"""The action distributions of PPO and A2C: samples, log-probabilities, and their gradients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import discrete, gaussian, state_dependent
from agentctl.agents.engines.fast.networks.network import Pass
from agentctl.agents.engines.fast.networks.noise import Normals, Uniforms
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.state_dependent import StateDependentNoise


class Evaluation(NamedTuple):
    """The log-probabilities and entropies of some actions under a distribution.

    `entropies` has a column for each part of an action.

    `backward(log_prob_grads, entropy_grad)` gives the loss's gradient at the actor's outputs.
    """

    log_probs: np.ndarray
    entropies: np.ndarray
    backward: Callable[[np.ndarray, float], np.ndarray]


class Distribution(ABC):
    """An action is a row of floats, as wide as its space's shape."""

    # The type in which SB3 hands the actions on.
    dtype: type = np.float32
    # If above 0, `draw_noise` is due again after so many steps.
    redraw_every = 0

    @abstractmethod
    def draw_noise(self) -> None:
        """Draws the random numbers of a rollout."""

    @property
    @abstractmethod
    def noise(self) -> np.ndarray:
        """The numbers that `sample` reads."""

    def noise_of(self, envs: slice, n_envs: int) -> np.ndarray:
        """A copy of some envs' part of them, which a distribution for just those envs can take."""
        return self.noise.reshape(-1, n_envs, self.noise.shape[-1])[:, envs].flatten()

    def take_noise(self, noise: np.ndarray) -> None:
        self.noise[...] = noise.reshape(self.noise.shape)

    @abstractmethod
    def sample(self, actions: np.ndarray, actor: Pass, start: np.ndarray) -> None:
        """Fills `actions`, which are the rollout's from row `start[0]` on."""

    @abstractmethod
    def evaluate(self, actor: Pass, actions: np.ndarray) -> Evaluation: ...


def distribution_for(model: Any, parameters: Parameters, *, has_masks: bool) -> Distribution:
    space = model.action_space
    if choices := categorical_choices(space, has_masks=has_masks):
        return Categorical(choices, model.n_steps * model.n_envs)
    if isinstance(space, spaces.MultiBinary):
        return Bernoulli(math.prod(space.shape), model.n_steps * model.n_envs)
    return (StateDependent if model.use_sde else Gaussian)(model, parameters)


def categorical_choices(space: Any, *, has_masks: bool) -> list[int]:
    """The number of choices in each part of an action, or none if it is not categorical."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(count) for count in space.nvec]
    # So that either value of a bit can be illegal.
    return [2] * space.shape[0] if has_masks else []


def write_masks(out: np.ndarray, masks: Any) -> None:
    """Copies what the envs' `action_masks()` gave. NumPy would take None or a lone flag for all."""
    given = np.asarray(masks)
    if given.size != out.size or given.dtype.kind not in "biuf":
        raise ValueError(f"action_masks() has to give {out.shape[1]} flags, and gave {masks[0]!r}.")
    out[...] = given.reshape(out.shape)


class Categorical(Distribution):
    dtype = np.int64

    def __init__(self, choices: list[int], rows: int) -> None:
        self._ends = np.cumsum(choices, dtype=np.int64)
        self._uniforms = Uniforms(rows * sum(choices), dtype=np.float64)

    def draw_noise(self) -> None:
        self._uniforms.draw()

    @property
    def noise(self) -> np.ndarray:
        return self._uniforms.values

    def noise_of(self, envs: slice, n_envs: int) -> np.ndarray:
        """Returns the noise of some envs.

        A step's numbers are laid out part by part, and within a part env by env.
        """
        steps = self.noise.reshape(-1, n_envs * self._ends[-1])
        parts = np.hsplit(steps, n_envs * self._ends[:-1])
        own = [part.reshape(len(steps), n_envs, -1)[:, envs] for part in parts]
        return np.hstack([part.reshape(len(steps), -1) for part in own])

    def sample(self, actions: np.ndarray, actor: Pass, start: np.ndarray) -> None:
        discrete.sample_categorical(
            actions, actor.outputs, self._ends, self._uniforms.values, start
        )

    def evaluate(self, actor: Pass, actions: np.ndarray) -> Evaluation:
        logits, probabilities = actor.outputs, zeros(*actor.outputs.shape)
        log_probs, entropies = zeros(len(actions)), zeros(*actions.shape)
        discrete.softmax(probabilities, logits, self._ends)
        known = entropies, probabilities, logits, actions, self._ends
        discrete.categorical_log_probs(log_probs, *known)

        def backward(log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
            grads = zeros(*logits.shape)
            discrete.categorical_backward(grads, log_prob_grads, entropy_grad, *known)
            return grads

        return Evaluation(log_probs, entropies, backward)


class Bernoulli(Distribution):
    def __init__(self, bits: int, rows: int) -> None:
        self._uniforms = Uniforms(rows, bits)

    def draw_noise(self) -> None:
        self._uniforms.draw()

    @property
    def noise(self) -> np.ndarray:
        return self._uniforms.values

    def sample(self, actions: np.ndarray, actor: Pass, start: np.ndarray) -> None:
        discrete.sample_bernoulli(actions, actor.outputs, self._uniforms.values, start)

    def evaluate(self, actor: Pass, actions: np.ndarray) -> Evaluation:
        log_probs, entropies = zeros(len(actions)), zeros(*actions.shape)
        discrete.bernoulli_log_probs(log_probs, entropies, actor.outputs, actions)

        def backward(log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
            grads = zeros(*actions.shape)
            discrete.bernoulli_backward(grads, log_prob_grads, entropy_grad, actor.outputs, actions)
            return grads

        return Evaluation(log_probs, entropies, backward)


class Gaussian(Distribution):
    def __init__(self, model: Any, parameters: Parameters) -> None:
        log_std = model.policy.log_std
        self._log_std, self._log_std_grads = (
            rows[0, : len(log_std)] for rows in parameters.of(log_std)
        )
        self._normals = Normals(model.n_steps, model.n_envs, len(log_std))
        self._by_row = zeros(model.n_steps * model.n_envs, len(log_std))

    def draw_noise(self) -> None:
        self._normals.draw()
        self._by_row[...] = self._normals.values.reshape(self._by_row.shape)

    @property
    def noise(self) -> np.ndarray:
        return self._by_row

    def sample(self, actions: np.ndarray, actor: Pass, start: np.ndarray) -> None:
        gaussian.sample_gaussian(actions, actor.outputs, self._log_std, self._by_row, start)

    def evaluate(self, actor: Pass, actions: np.ndarray) -> Evaluation:
        log_probs, entropies = zeros(len(actions)), zeros(*actions.shape)
        known = actor.outputs, self._log_std, actions
        gaussian.gaussian_log_probs(log_probs, entropies, *known)

        def backward(log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
            grads = zeros(*actions.shape)
            gaussian.gaussian_backward(
                grads, self._log_std_grads, log_prob_grads, entropy_grad, *known
            )
            return grads

        return Evaluation(log_probs, entropies, backward)


class StateDependent(Distribution):
    def __init__(self, model: Any, parameters: Parameters) -> None:
        self._noise = StateDependentNoise(model.policy, parameters)
        self._maps, self.redraw_every = self._noise.maps(model.n_envs), model.sde_sample_freq
        with Program() as self._update_deviations:
            self._noise.update_deviations()

    def draw_noise(self) -> None:
        self._maps.draw()
        self._update_deviations.run()

    @property
    def noise(self) -> np.ndarray:
        return self._maps.values

    def noise_of(self, envs: slice, n_envs: int) -> np.ndarray:
        return self.noise[envs].copy()

    def take_noise(self, noise: np.ndarray) -> None:
        super().take_noise(noise)
        self._update_deviations.run()

    def sample(self, actions: np.ndarray, actor: Pass, start: np.ndarray) -> None:
        self._noise.explore(actions, actor, self._maps)

    def evaluate(self, actor: Pass, actions: np.ndarray) -> Evaluation:
        noise, log_probs, entropies = self._noise, zeros(len(actions)), zeros(*actions.shape)
        noise.update_deviations()
        variances, squares = noise.variances(actor)
        known = actor.outputs, variances, actions
        state_dependent.log_probs_by_variance(
            log_probs, entropies, *known, noise.mean_limit, noise.is_squashed
        )

        def backward(log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
            grads, variance_grads = zeros(*actions.shape), zeros(*actions.shape)
            state_dependent.log_probs_backward(
                grads, variance_grads, log_prob_grads, entropy_grad, *known, noise.is_squashed
            )
            noise.backward(variance_grads, squares)
            return grads

        return Evaluation(log_probs, entropies, backward)
