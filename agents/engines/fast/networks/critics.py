"""The Q-networks of SAC, TQC and TD3, whose outputs stand side by side in one array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler import threads
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels.batches import add, copy
from agentctl.agents.engines.fast.networks.network import Mlp, Pass, build_networks
from agentctl.agents.engines.fast.networks.observations import Observations


class Critics:
    def __init__(self, module: Any, observations: Observations, *, is_target: bool = False) -> None:
        self.parameters, *self._networks = build_networks(*map(list, module.q_networks))
        self._observations, self._is_kept = observations, not is_target

    def forward(
        self, observations: np.ndarray, actions: np.ndarray, count: int | None = None
    ) -> "CriticsPass":
        """The pass of the first `count` networks, or of all."""
        first, action_size = self._observations.size, actions.shape[1]
        inputs = self._observations.encode(observations, action_size)
        columns = slice(first, first + action_size)
        copy(inputs[:, columns], actions)
        return CriticsPass(self._networks[:count], inputs, columns, is_kept=self._is_kept)


class CriticsPass:
    def __init__(
        self, networks: list[Mlp], inputs: np.ndarray, action_columns: slice, *, is_kept: bool
    ) -> None:
        self._count, self._action_columns = len(networks), action_columns
        self._work = len(inputs) * networks[0].weight_count * len(networks)
        self.values = zeros(len(inputs), networks[0].output_size * len(networks))
        self._passes: list[Pass] = [
            networks[index].forward(inputs, values, is_kept=is_kept)
            for index, values in self._each(self.values)
        ]

    def backward(self, grads: np.ndarray) -> None:
        """Sets the weights' gradients, from the loss's at `values`."""
        for index, own_grads in self._each(grads):
            self._passes[index].backward(own_grads)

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
        """Each network's columns. Threads take whole networks if that comes out even, else rows."""
        is_even = self._count % threads.thread_count(self._work) == 0
        columns = enumerate(np.hsplit(array, self._count))
        return threads.in_parallel(columns, self._work if is_even else 0)
