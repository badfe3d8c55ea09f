"""A features extractor with the one network after it, as a Q-network or an actor has them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from agentctl.agents.engines.fast.networks.extractors import Extractor, Features
from agentctl.agents.engines.fast.networks.network import Network, Pass, build_networks
from agentctl.agents.engines.fast.networks.parameters import Parameters


class ActingNetwork(Protocol):
    """What a policy acts with. Its inputs are rows of an observation, and then any memory."""

    parameters: Parameters
    memory_width: int

    def actor(self, inputs: np.ndarray, next_memory: np.ndarray | None = None) -> Pass:
        """Records the pass up to the logits, values or means from which actions are chosen."""


class ObservedNetwork:
    """The extractor of `owner`, an SB3 module, and then some layers."""

    memory_width = 0

    def __init__(self, owner: Any, layers: Sequence[Any], tensors: Sequence[Any] = ()) -> None:
        self.module, modules = owner, [owner.features_extractor]
        self.parameters, self._network = build_networks(layers, tensors=tensors, modules=modules)
        self._extractor = Extractor(owner, self.parameters)

    def actor(self, inputs: np.ndarray, next_memory: np.ndarray | None = None) -> Pass:
        return self.forward(inputs)

    def forward(
        self,
        observations: np.ndarray,
        *,
        is_kept: bool = True,
        is_training: bool = False,
        keeps_statistics: bool = False,
    ) -> Pass:
        """Records a pass from observations, through the extractor and the network.

        If it `keeps_statistics`, only the extractor is in training mode.
        """
        features = self._extractor.forward(observations, is_training=is_training)
        is_training = is_training and not keeps_statistics
        return _ObservedPass(features, self._network, is_kept=is_kept, is_training=is_training)

    def follow(self, source: "ObservedNetwork", tau: float) -> None:
        """Records its update as the target of that network."""
        self.parameters.follow(self.module, source.parameters, source.module, tau)


class _ObservedPass(Pass):
    def __init__(self, features: Features, network: Network, **modes: bool) -> None:
        super().__init__(network, features.first, None, **modes)
        self._before = features
        self.has_effects |= features.has_effects

    def backward(self, grads: np.ndarray, feature_grads: np.ndarray | None = None) -> None:
        self._before.backward(super().backward(grads, feature_grads))
