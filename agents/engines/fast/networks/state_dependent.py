"""What PPO and SAC share of gSDE: the deviations of its noise map, and drawing such maps."""

import math
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.kernels import matrices, state_dependent
from agentctl.agents.engines.fast.networks.network import Pass
from agentctl.agents.engines.fast.networks.noise import Normals
from agentctl.agents.engines.fast.networks.parameters import Parameters


class NoiseMaps:
    """A map from features to noise for each of `count` envs, in `values`."""

    def __init__(self, count: int, features: int, actions: int) -> None:
        # SB3 draws one map for a lone env and one for each of several, whichever it needs.
        self._lone, self._several = (
            Normals(1, features, actions),
            Normals(1, count, features, actions),
        )
        self.values = self._lone.values if count == 1 else self._several.values[0]

    def draw(self) -> None:
        self._lone.draw()
        self._several.draw()


class StateDependentNoise:
    """The deviations of gSDE, and the noise and variances that follow from them.

    `owner` is the module that has `log_std`: PPO's policy, or SAC's actor.
    """

    def __init__(self, owner: Any, parameters: Parameters) -> None:
        self._head, self._features = owner.action_dist, len(owner.log_std)
        self._log_stds, self._log_std_grads = parameters.of(owner.log_std)
        self._shape = self._head.action_dim, padded(self._features)
        self.is_squashed = self._head.bijector is not None
        limit = getattr(owner, "clip_mean", 0)
        self.mean_limit = limit if limit > 0 else math.inf
        self.stds, self._slopes = zeros(*self._shape), zeros(*self._shape)

    def maps(self, count: int) -> NoiseMaps:
        return NoiseMaps(count, self._features, self._head.action_dim)

    def update_deviations(self) -> None:
        """Makes `stds` follow the weights."""
        log_stds = np.broadcast_to(self._log_stds, self._shape)
        state_dependent.deviations(self.stds, self._slopes, log_stds, self._head.use_expln)

    def explore(self, actions: np.ndarray, actor: Pass, maps: NoiseMaps) -> None:
        """Records noisy actions, with the deviations as `update_deviations` last left them."""
        features, stds = actor.features[:, : self._features], self.stds[:, : self._features]
        state_dependent.explore(
            actions, actor.outputs, features, stds, maps.values, self.mean_limit, self.is_squashed
        )

    def variances(self, actor: Pass) -> tuple[np.ndarray, np.ndarray]:
        """Records and returns each action's variance, and the squared features behind it."""
        squares, variances = times(actor.features, actor.features), zeros(*actor.outputs.shape)
        no_bias = zeros(len(self.stds))
        matrices.product_by_rows(variances, squares, times(self.stds, self.stds), no_bias)
        return variances, squares

    def backward(
        self, variance_grads: np.ndarray, squares: np.ndarray, std_grads: np.ndarray | None = None
    ) -> None:
        """Sets the gradient of `log_std`, from that at the variances and any other at `stds`."""
        grads = zeros(*self._shape)
        matrices.product(grads, variance_grads.T, squares)
        grads = times(times(grads, self.stds, 2, std_grads), self._slopes)
        # Without `full_std`, all actions share one row.
        sums = np.eye(len(grads)) if self._head.full_std else np.ones((1, len(grads)))
        matrices.product(self._log_std_grads, sums.astype(np.float32), grads)


def times(a: np.ndarray, b: np.ndarray, scale: float = 1, plus: np.ndarray | None = None) -> Any:
    """a * b * scale + plus, number by number."""
    out = zeros(*a.shape)
    plus = np.broadcast_to(zeros(a.shape[1]), a.shape) if plus is None else plus
    matrices.multiply_add(out, a, b, scale, plus)
    return out
