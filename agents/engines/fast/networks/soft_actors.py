"""The actors of SAC and TQC, whose squashed samples pass gradients on to the weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.compiler.python_calls import python_call, record
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels import gaussian, matrices, state_dependent
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.networks.network import Pass, layers_of
from agentctl.agents.engines.fast.networks.noise import Normals
from agentctl.agents.engines.fast.networks.observed import ObservedNetwork
from agentctl.agents.engines.fast.networks.state_dependent import (
    NoiseMaps,
    StateDependentNoise,
    times,
)


class Sample(NamedTuple):
    """Actions that an actor has sampled, with their log-probabilities.

    `backward(action_grads, temperature)` sets the actor's gradients.

    They are those of a loss that has `action_grads`, plus temperature * mean(log_probs).
    """

    actions: np.ndarray
    log_probs: np.ndarray
    backward: Callable[[np.ndarray, np.ndarray], None]
    # Call it before each run of the program.
    draw: Callable[[], None] = lambda: None


def soft_actor_network(actor: Any) -> ObservedNetwork:
    """Returns the network whose outputs are the means, and without gSDE then the log deviations."""
    if not actor.use_sde:
        return ObservedNetwork(actor, [*layers_of(actor.latent_pi), (actor.mu, actor.log_std)])
    means = layers_of(actor.mu)
    # The kernels clip the means themselves.
    if actor.clip_mean > 0 and type(means.pop()) is not nn.Hardtanh:
        raise Unsupported("an actor that does not clip its means as clip_mean says")
    return ObservedNetwork(actor, [*layers_of(actor.latent_pi), *means], [actor.log_std])


class SoftActor(ABC):
    def __init__(self, model: Any) -> None:
        self._network = soft_actor_network(model.actor)
        self.parameters = self._network.parameters
        self._action_size = model.actor.action_dist.action_dim

    @abstractmethod
    def draw_for_acting(self) -> None:
        """Draws the noise of `act`."""

    def draw_for_update(self) -> None:  # noqa: B027
        """Draws the noise that all samples of one update share."""

    @abstractmethod
    def act(self, inputs: np.ndarray) -> np.ndarray:
        """Records an action for each row of observations, and makes room for their noise."""

    def sample(
        self, observations: np.ndarray, *, is_kept: bool = True, keeps_statistics: bool = False
    ) -> Sample:
        """Records the actions of an update. See ObservedNetwork for the two flags."""
        return self._sample_for_update(
            self._network.forward(
                observations, is_kept=is_kept, is_training=True, keeps_statistics=keeps_statistics
            )
        )

    @abstractmethod
    def _sample_for_update(self, actor: Pass) -> Sample: ...


class GaussianActor(SoftActor):
    _for_acting: Normals

    def draw_for_acting(self) -> None:
        self._for_acting.draw()

    def act(self, inputs: np.ndarray) -> np.ndarray:
        self._for_acting = Normals(1, len(inputs), self._action_size)
        return self._sample(self._network.forward(inputs, is_kept=False), self._for_acting).actions

    def _sample_for_update(self, actor: Pass) -> Sample:
        noise = Normals(1, len(actor.outputs), self._action_size)
        if not actor.has_effects:
            return self._sample(actor, noise)._replace(draw=noise.draw)
        # Dropout draws from the same generator, so the order matters.
        record(python_call(noise.draw))
        return self._sample(actor, noise)

    def _sample(self, actor: Pass, noise: Normals) -> Sample:
        normals = noise.values[0]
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
    """SAC's actor with gSDE. An update uses one noise map for all its rows."""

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

    def _sample_for_update(self, actor: Pass) -> Sample:
        noise = self._noise
        means, features, drawn = actor.outputs, actor.features, self._for_update.values[0]
        normals = zeros(*noise.stds.shape)
        copy(normals[:, : len(drawn)], drawn.T)
        noise_map = times(noise.stds, normals)
        offsets, actions, entropies = (zeros(*means.shape) for _ in range(3))
        matrices.product_by_rows(offsets, features, noise_map, zeros(self._action_size))
        state_dependent.squash(actions, means, offsets, noise.mean_limit)
        (variances, squares), log_probs = noise.variances(actor), zeros(len(means))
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
