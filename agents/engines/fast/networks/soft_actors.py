"""The actors of SAC and TQC, whose squashed samples pass gradients on to the weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import gaussian, matrices, state_dependent
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.networks.network import build_networks
from agentctl.agents.engines.fast.networks.noise import Normals
from agentctl.agents.engines.fast.networks.state_dependent import (
    NoiseMaps,
    StateDependentNoise,
    times,
)


class Sample(NamedTuple):
    """`backward(action_grads, temperature)` sets the actor's gradients.

    They are those of a loss that has `action_grads`, plus temperature * mean(log_probs).
    """

    actions: np.ndarray
    log_probs: np.ndarray
    backward: Callable[[np.ndarray, np.ndarray], None]


def soft_actor_layers(actor: Any) -> list[Any]:
    if not actor.use_sde:
        return [*actor.latent_pi, (actor.mu, actor.log_std)]
    # What follows the layer in a Sequential only clips the means.
    return [*actor.latent_pi, actor.mu[0] if isinstance(actor.mu, nn.Sequential) else actor.mu]


class SoftActor(ABC):
    def __init__(self, model: Any) -> None:
        tensors = [model.actor.log_std] if model.use_sde else []
        layers = soft_actor_layers(model.actor)
        self.parameters, self._network = build_networks(layers, tensors=tensors)
        self._action_size = model.actor.action_dist.action_dim

    @abstractmethod
    def draw_for_acting(self) -> None:
        """Draws the noise of `act`."""

    @abstractmethod
    def draw_for_update(self) -> None:
        """Draws the noise of both calls of `sample`."""

    @abstractmethod
    def act(self, inputs: np.ndarray) -> np.ndarray:
        """Records an action for each row of `inputs`, and makes room for their noise."""

    @abstractmethod
    def sample(self, inputs: np.ndarray, *, is_next: bool) -> Sample:
        """Actions for a batch's observations, or for its next observations."""


class GaussianActor(SoftActor):
    _for_acting: Normals

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._for_update = Normals(2, model.batch_size, self._action_size)

    def draw_for_acting(self) -> None:
        self._for_acting.draw()

    def draw_for_update(self) -> None:
        self._for_update.draw()

    def act(self, inputs: np.ndarray) -> np.ndarray:
        self._for_acting = Normals(1, len(inputs), self._action_size)
        return self._sample(inputs, self._for_acting.values[0], is_kept=False).actions

    def sample(self, inputs: np.ndarray, *, is_next: bool) -> Sample:
        return self._sample(inputs, self._for_update.values[int(is_next)], is_kept=not is_next)

    def _sample(self, inputs: np.ndarray, normals: np.ndarray, *, is_kept: bool) -> Sample:
        actor = self._network.forward(inputs, is_kept=is_kept)
        means, log_stds = np.hsplit(actor.outputs, 2)
        actions, log_probs = zeros(*normals.shape), zeros(len(normals))
        gaussian.sample_squashed(actions, log_probs, means, log_stds, normals)

        def backward(action_grads: np.ndarray, temperature: np.ndarray) -> None:
            grads = zeros(*actor.outputs.shape)
            mean_grads, log_std_grads = np.hsplit(grads, 2)
            gaussian.squashed_backward(
                mean_grads, log_std_grads, action_grads, temperature, actions, log_stds, normals
            )
            actor.backward(grads)

        return Sample(actions, log_probs, backward)


class StateDependentActor(SoftActor):
    """With gSDE. An update uses one noise map for all its rows."""

    _for_acting: NoiseMaps

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._noise = StateDependentNoise(model.actor, self.parameters)
        self._for_update = self._noise.maps(1)
        with Program() as self._update_deviations:
            self._noise.update_deviations()

    def draw_for_acting(self) -> None:
        self._for_acting.draw()
        self._update_deviations.run()

    def draw_for_update(self) -> None:
        self._for_update.draw()
        self._update_deviations.run()

    def act(self, inputs: np.ndarray) -> np.ndarray:
        self._for_acting = self._noise.maps(len(inputs))
        actions = zeros(len(inputs), self._action_size)
        self._noise.explore(actions, self._network.forward(inputs), self._for_acting)
        return actions

    def sample(self, inputs: np.ndarray, *, is_next: bool) -> Sample:
        noise, actor = self._noise, self._network.forward(inputs, is_kept=not is_next)
        means, features, drawn = actor.outputs, actor.features, self._for_update.values[0]
        normals = zeros(*noise.stds.shape)
        copy(normals[:, : len(drawn)], drawn.T)
        noise_map = times(noise.stds, normals)
        offsets, actions, entropies = (zeros(*means.shape) for _ in range(3))
        matrices.product_by_rows(offsets, features, noise_map, zeros(self._action_size))
        state_dependent.squash(actions, means, offsets, noise.mean_limit)
        (variances, squares), log_probs = noise.variances(actor), zeros(len(inputs))
        known = means, variances, actions, noise.mean_limit
        state_dependent.log_probs_by_variance(log_probs, entropies, *known, True)

        def backward(action_grads: np.ndarray, temperature: np.ndarray) -> None:
            mean_grads, offset_grads, variance_grads = (zeros(*means.shape) for _ in range(3))
            state_dependent.sample_backward(
                mean_grads, offset_grads, variance_grads, action_grads, temperature, *known
            )
            map_grads = zeros(*normals.shape)
            matrices.product(map_grads, offset_grads.T, features)
            noise.backward(variance_grads, squares, times(map_grads, normals))
            # Unlike in PPO, the noise also teaches the features.
            by_offsets, square_grads = zeros(*features.shape), zeros(*features.shape)
            matrices.product(by_offsets, offset_grads, noise_map)
            matrices.product(square_grads, variance_grads, times(noise.stds, noise.stds))
            actor.backward(mean_grads, times(square_grads, features, 2, by_offsets))

        return Sample(actions, log_probs, backward)
