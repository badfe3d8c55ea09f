"""The action distributions of PPO and A2C: samples, log-probabilities, and their gradients.

Noise comes from torch's global generator, in SB3's order, so a seed gives SB3's own actions.
"""

import math
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import spaces

from agentctl.agents.engines.fast.kernels.network import ONE, Mlp, Parameters

LOG_TAU = math.log(math.tau)
# torch fills a contiguous tensor of this size or more by another method, with other numbers.
BULK_NORMAL_SIZE = 16


class Distribution(Protocol):
    """A distribution of actions. `outputs` are those of the actor's last forward pass."""

    def start_rollout(self, steps: int) -> None: ...

    def sample(self, outputs: np.ndarray, step: int) -> np.ndarray:
        """An action per env, in rows."""

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Rows of sampled actions as the columns that `evaluate` takes."""

    def evaluate(self, outputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        """Each action's log-probability, and the mean entropy."""

    def backward(self, log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
        """The loss's gradient at `outputs`, from those at the results of `evaluate`."""


def distribution_for(model: Any, parameters: Parameters, actor: Mlp) -> Distribution:
    if isinstance(model.action_space, spaces.Discrete):
        return Categorical(int(model.action_space.n), model.n_envs)
    if model.use_sde:
        return StateDependent(model, parameters, actor)
    return Gaussian(*parameters.of(model.policy.log_std), model.n_envs)


class Categorical:
    def __init__(self, choices: int, n_envs: int) -> None:
        self._shape = n_envs, choices
        self._choices = np.arange(choices)[:, None]
        # A product with ones sums the rows in half the time of `sum`.
        self._ones = np.ones(choices, np.float32)

    def start_rollout(self, steps: int) -> None:
        # torch samples the largest of probability / exponential noise: the Gumbel-max trick.
        noise = torch.empty(steps, *self._shape).exponential_().numpy()
        self._gumbel = np.ascontiguousarray(-np.log(noise).transpose(0, 2, 1))

    def sample(self, outputs: np.ndarray, step: int) -> np.ndarray:
        outputs += self._gumbel[step]
        return outputs.argmax(0)  # type: ignore[no-any-return]

    def encode(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(actions.ravel() == self._choices, np.float32)

    def evaluate(self, outputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        outputs -= np.maximum.reduce(outputs)
        self._probabilities = np.exp(outputs)
        totals = self._ones.dot(self._probabilities)
        self._probabilities /= totals
        outputs -= np.log(totals)
        self._logs, self._actions = outputs, actions
        entropy = -float(np.vdot(self._probabilities, outputs)) / len(totals)
        return self._ones.dot(outputs * actions), entropy

    def backward(self, log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
        grads: np.ndarray = self._actions - self._probabilities
        grads *= log_prob_grads
        if entropy_grad:
            terms = self._probabilities * self._logs
            terms -= self._probabilities * self._ones.dot(terms)
            grads -= entropy_grad / len(log_prob_grads) * terms
        return grads


class Gaussian:
    def __init__(self, log_std: np.ndarray, log_std_gradient: np.ndarray, n_envs: int) -> None:
        self._log_std, self._gradient = log_std, log_std_gradient
        self._shape = n_envs, len(log_std)
        self._halves = np.full(len(log_std), -0.5, np.float32)

    def start_rollout(self, steps: int) -> None:
        self._noise = _normal_draws(steps, self._shape) * np.exp(self._log_std)

    def sample(self, outputs: np.ndarray, step: int) -> np.ndarray:
        actions: np.ndarray = self._noise[step]
        actions += outputs.T
        return actions

    def encode(self, actions: np.ndarray) -> np.ndarray:
        return actions.T

    def evaluate(self, outputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        self._precision = np.exp(-self._log_std)[:, None]
        self._scores = (actions - outputs) * self._precision
        self._squares = np.square(self._scores)
        log_scale = sum(self._log_std.tolist()) + len(outputs) * LOG_TAU / 2
        return self._halves.dot(self._squares) - log_scale, log_scale + len(outputs) / 2

    def backward(self, log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
        self._squares -= ONE
        np.add(self._squares.dot(log_prob_grads), entropy_grad, self._gradient)
        grads: np.ndarray = self._scores * log_prob_grads
        grads *= self._precision
        return grads


class StateDependent:
    """gSDE (Raffin et al., 2021): the noise is a random linear map of the actor's features."""

    def __init__(self, model: Any, parameters: Parameters, actor: Mlp) -> None:
        self._head, self._actor = model.policy.action_dist, actor
        self._log_std, self._gradient = parameters.of(model.policy.log_std)
        self._shape = len(self._log_std), self._head.action_dim
        self._n_envs, self._resample_every = model.n_envs, model.sde_sample_freq
        self._is_squashed = self._head.bijector is not None

    def start_rollout(self, steps: int) -> None:
        self._resample()

    def sample(self, outputs: np.ndarray, step: int) -> np.ndarray:
        if self._resample_every > 0 and step % self._resample_every == 0:
            self._resample()
        actions: np.ndarray = np.matmul(self._actor.features.T[:, None], self._maps)[:, 0]
        actions += outputs.T
        return np.tanh(actions) if self._is_squashed else actions

    def encode(self, actions: np.ndarray) -> np.ndarray:
        limit = 1 - np.finfo(np.float32).eps
        return np.arctanh(actions.T.clip(-limit, limit)) if self._is_squashed else actions.T

    def evaluate(self, outputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        self._std, self._std_grad = self._deviations()
        self._feature_squares = np.square(self._actor.features)
        self._variance = np.square(self._std).T.dot(self._feature_squares) + self._head.epsilon
        self._errors = actions - outputs
        self._squares = np.square(self._errors) / self._variance
        log_scales = np.log(self._variance) + LOG_TAU
        log_probs = -0.5 * np.add.reduce(self._squares + log_scales)
        if not self._is_squashed:
            return log_probs, (float(log_scales.sum()) / len(log_probs) + len(outputs)) / 2
        # A squashed Gaussian has no entropy in closed form, so SB3 estimates it from the sample.
        log_probs -= np.add.reduce(np.log(1 - np.square(np.tanh(actions)) + self._head.epsilon))
        return log_probs, -float(log_probs.mean())

    def backward(self, log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
        each_entropy = entropy_grad / len(log_prob_grads)
        if self._is_squashed:
            log_prob_grads, each_entropy = log_prob_grads - each_entropy, 0.0
        twice_variance_grads = (
            log_prob_grads * (self._squares - 1) + each_entropy
        ) / self._variance
        gradient = self._feature_squares.dot(twice_variance_grads.T) * self._std * self._std_grad
        self._gradient[...] = gradient if self._head.full_std else gradient.sum(1, keepdims=True)
        grads: np.ndarray = log_prob_grads * self._errors / self._variance
        return grads

    def _deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """The deviation of each entry of the map, and its derivative by `log_std`."""
        log_std = self._log_std
        if not self._head.full_std:
            log_std = np.broadcast_to(log_std, self._shape)
        std = np.exp(log_std)
        if not self._head.use_expln:
            return std, std
        above = np.maximum(log_std, 0) + self._head.epsilon
        is_low = log_std <= 0
        return np.where(is_low, std, np.log1p(above) + 1), np.where(is_low, std, 1 / (1 + above))

    def _resample(self) -> None:
        # SB3 draws one map for a lone env and one for each of several, whichever it needs.
        lone = torch.empty(1, *self._shape).normal_()
        several = torch.empty(self._n_envs, *self._shape).normal_()
        self._maps = (lone if self._n_envs == 1 else several).numpy() * self._deviations()[0]


def _normal_draws(count: int, shape: tuple[int, int]) -> np.ndarray:
    """The numbers of `count` calls of `normal_` on a tensor of this shape."""
    if math.prod(shape) < BULK_NORMAL_SIZE:
        strided = torch.empty(count, *shape, 2)[..., 0]
        return strided.normal_().numpy()
    return np.array([torch.empty(shape).normal_().numpy() for _ in range(count)])
