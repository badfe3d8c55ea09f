"""The Q-networks of SAC, TQC, CrossQ and TD3, whose outputs stand side by side in one array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler import threads
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels.batches import add, copy
from agentctl.agents.engines.fast.networks.extractors import Extractor, Features
from agentctl.agents.engines.fast.networks.network import Network, build_networks, layers_of
from agentctl.agents.engines.fast.networks.parameters import Parameters


class Critics:
    """An SB3 critic. If it shares its extractor with an actor, `lender` has the actor's weights."""

    def __init__(
        self, module: Any, lender: Parameters | None = None, *, is_target: bool = False
    ) -> None:
        self.module, self._is_kept = module, not is_target
        self.parameters, *self._networks = build_networks(
            *map(layers_of, module.q_networks), modules=[module.features_extractor], lender=lender
        )
        self._extractor = Extractor(module, self.parameters)
        self._width = getattr(module, "n_quantiles", 1)

    def forward(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        count: int | None = None,
        *,
        keeps_statistics: bool = False,
    ) -> "CriticsPass":
        """Records the pass of the first `count` networks, or of all. Only a target is not training.

        If it `keeps_statistics`, only the extractor is in training mode.
        """
        features = self._extractor.forward(
            observations, actions.shape[1], is_training=self._is_kept
        )
        modes = {"is_kept": self._is_kept, "is_training": self._is_kept and not keeps_statistics}
        networks = self._networks[:count]
        values = zeros(len(actions), self._width * len(networks))
        return CriticsPass(networks, features, actions, values, modes)

    def follow(self, source: "Critics", tau: float) -> None:
        """Records its update as the target of those critics."""
        self.parameters.follow(self.module, source.parameters, source.module, tau)


class CriticsPass:
    def __init__(
        self,
        networks: list[Network],
        features: Features,
        actions: np.ndarray,
        values: np.ndarray,
        modes: dict[str, bool],
    ) -> None:
        rows, first = features.first.rows, features.first.size
        self._features, self._count, self.values = features, len(networks), values
        self._action_columns = slice(first, first + actions.shape[1])
        copy(rows[:, self._action_columns], actions)
        inputs = features.first._replace(size=self._action_columns.stop, has_actions=True)
        # A traced pass may call Python, which only the main thread does.
        is_traced = any(network.front for network in networks)
        weights = sum(network.mlp.weight_count for network in networks if network.mlp)
        self._work = 0 if is_traced else len(rows) * weights
        self._passes = [
            networks[index].forward(inputs, own, **modes) for index, own in self._each(self.values)
        ]

    def backward(self, grads: np.ndarray) -> None:
        """Sets the weights' gradients, from the loss's at `values`."""
        found = [self._passes[index].backward(own) for index, own in self._each(grads)]
        self._features.backward(*found)

    def action_grads(self, grads: np.ndarray) -> np.ndarray:
        """The gradient at the actions, from that at `values`."""
        first, *others = [
            self._passes[index].input_grads(own_grads, self._action_columns)
            for index, own_grads in self._each(grads)
        ]
        for other in others:
            add(first, other)
        return first

    def _each(self, array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each network's number and its columns of the array.

        Threads take whole networks if that comes out even, and otherwise share each one's rows.
        """
        is_even = self._count % threads.thread_count(self._work) == 0
        columns = enumerate(np.hsplit(array, self._count))
        return threads.in_parallel(columns, self._work if is_even else 0)
