"""The LSTM of a recurrent policy, over sequences whose lengths change with each batch."""

from typing import Any

import numpy as np
from torch import nn

from agentctl.agents.engines.fast.compiler.language import FLOAT_BYTES, padded, zeros
from agentctl.agents.engines.fast.graphs.arrays import addresses, apply, contract, copy, reduce
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels import lstm
from agentctl.agents.engines.fast.kernels.reductions import SUM
from agentctl.agents.engines.fast.networks.network import Inputs
from agentctl.agents.engines.fast.networks.parameters import Parameters


class Sequences:
    """How a batch's rows follow each other. Without `begins`, each row is a sequence of its own."""

    def __init__(self, count: int, begins: np.ndarray | None = None) -> None:
        self.order, self.ends = np.arange(count), np.full(count + 2, count)
        self.ends[0] = 0
        if begins is not None:
            lstm.schedule(self.order, self.ends, begins)


class Lstm:
    """An LSTM, whose state is `width` floats: each layer's hidden units, then each one's cells."""

    def __init__(self, module: nn.LSTM, parameters: Parameters) -> None:
        settings = ("batch_first", "bidirectional", "proj_size", "dropout")
        if (
            type(module) is not nn.LSTM
            or not module.bias
            or any(getattr(module, s) for s in settings)
        ):
            raise Unsupported("a recurrent policy with lstm_kwargs, or another kind of memory")
        self.size, self.width = module.hidden_size, 2 * module.num_layers * module.hidden_size
        # For each layer: the weights of its inputs and of its hidden units, and their biases.
        self.layers: list[list[Any]] = [
            list(map(parameters.copy_of, own)) for own in module.all_weights
        ]
        if any(grads is None for layer in self.layers for _, grads in layer):
            raise Unsupported("a recurrent policy whose LSTM is frozen")


class LstmPass:
    """One batch's way through an LSTM, from the `states` of its sequences' first rows."""

    def __init__(
        self,
        network: Lstm,
        inputs: Inputs,
        sequences: Sequences,
        states: np.ndarray,
        next_states: np.ndarray | None = None,
    ) -> None:
        self._network, self._sequences, self._inputs = network, sequences, inputs
        count, size, below = len(states), network.size, inputs.rows[:, : inputs.size]
        self._layers = []
        for index, ((of_inputs, _), (of_hidden, _), *biases) in enumerate(network.layers):
            # Rows that are a power of two long would share a few sets of the cache.
            gates, at_gates = zeros(2, count, padded(4 * size) + 16)[..., : 4 * size]
            whole = zeros(6, count, padded(size))
            last_hidden, last_cell, hidden, cell, at_hidden, at_cell = whole[..., :size]
            arrays = gates, last_hidden, last_cell, hidden, cell, at_gates, at_hidden, at_cell
            rows = addresses(arrays, [0])
            for last, state in zip(
                (last_hidden, last_cell), _of_layer(states, index, size), strict=True
            ):
                copy(state, last)
            contract(gates, below, of_inputs.T, apply("add", biases[0][0], biases[1][0]))
            self._step(lstm.lstm_forward, rows, of_hidden.T)
            if next_states is not None:
                for new, state in zip(
                    (hidden, cell), _of_layer(next_states, index, size), strict=True
                ):
                    copy(new, state)
            self._layers.append((rows, below, last_hidden, at_gates, at_hidden, at_cell))
            below, self.outputs = hidden, Inputs(whole[2], size, True)

    def backward(self, grads: np.ndarray) -> np.ndarray | None:
        """Sets the weights' gradients, and returns that at the inputs if it is needed."""
        grads = grads[:, : self._network.size]
        for index, layer in reversed([*enumerate(self._network.layers)]):
            rows, below, last_hidden, at_gates, at_hidden, at_cell = self._layers[index]
            (of_inputs, at_inputs), (of_hidden, at_weights), *biases = layer
            copy(grads, at_hidden)
            copy(0.0, at_cell)
            self._step(lstm.lstm_backward, rows, _by_rows(of_hidden))
            contract(at_inputs.T, below.T, at_gates)
            contract(at_weights.T, last_hidden.T, at_gates)
            sums = reduce(SUM, at_gates, [0])
            for _, at_bias in biases:
                copy(sums[0], at_bias)
            if not (index or self._inputs.learns):
                return None
            grads = contract(zeros(*below.shape), at_gates, of_inputs)
        return grads

    def _step(self, kernel: Any, rows: np.ndarray, weights: np.ndarray) -> None:
        order, ends = self._sequences.order, self._sequences.ends
        room, depths = np.zeros((2, len(rows)), np.int64), np.arange(len(weights)) * FLOAT_BYTES
        kernel(rows, order, ends, room, depths, addresses([weights], [0]))


def _of_layer(states: np.ndarray, index: int, size: int) -> list[np.ndarray]:
    return [part[:, index * size : (index + 1) * size] for part in np.hsplit(states, 2)]


def _by_rows(matrix: np.ndarray) -> np.ndarray:
    return copy(matrix, zeros(*matrix.shape))
