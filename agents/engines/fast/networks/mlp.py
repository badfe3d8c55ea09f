"""Linear layers with one activation between them, which are fused and tuned by hand."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from agentctl.agents.engines.fast.compiler import threads
from agentctl.agents.engines.fast.compiler.language import LANES, WIDEST_LANES, zeros
from agentctl.agents.engines.fast.graphs.arrays import contract
from agentctl.agents.engines.fast.kernels import matrices
from agentctl.agents.engines.fast.kernels.activations import ACTIVATIONS
from agentctl.agents.engines.fast.kernels.batches import add, copy
from agentctl.agents.engines.fast.networks.parameters import Layer

# With fewer rows, copying a layer's weights into blocks costs more than skipping zeros saves.
MIN_SPARSE_ROWS = 32
_PLAIN_ACTIVATIONS = {
    (kind, kind().extra_repr()) for kind in map(vars(nn).get, ACTIVATIONS) if kind
}


def is_mlp(modules: Sequence[Any]) -> bool:
    """Returns whether an Mlp computes what these modules do. The last may be a tuple of layers."""
    *hidden, last = modules[::2]
    layers = [*hidden, *(last if isinstance(last, tuple) else [last])]
    activations = {
        (type(module), module.extra_repr())
        for module in modules[1::2]
        if not isinstance(module, tuple)
    }
    return (
        len(modules) % 2 == 1
        and all(type(layer) is nn.Linear and layer.bias is not None for layer in layers)
        and all(tensor.requires_grad for layer in layers for tensor in layer.parameters())
        and len(set(layers)) == len(layers)
        and len(activations) <= 1
        and activations <= _PLAIN_ACTIVATIONS
    )


class Mlp:
    def __init__(self, layers: list[Layer], modules: Sequence[Any]) -> None:
        *self.hidden, self.last = layers
        name = type(modules[1]).__name__ if self.hidden else "Tanh"
        self.activation, self.gives_zeros = ACTIVATIONS[name], name == "ReLU"
        matrices.compile_for_any_size(is_sparse=self.gives_zeros)
        self.output_size = len(self.last.bias)
        self.weight_count = sum(layer.weights.size for layer in layers)


class MlpPass:
    """One batch's way through an Mlp. `features` is what the last layer saw.

    Of a pass that is not kept, only the outputs last beyond the next such pass.
    """

    def __init__(
        self, network: Mlp, inputs: np.ndarray, outputs: np.ndarray, *, is_kept: bool
    ) -> None:
        self._network, self._size, self.outputs = network, len(inputs), outputs
        self._work = self._size * network.weight_count
        activation, last = network.activation, network.last
        self._sums = [
            (zeros if is_kept else partial(threads.scratch, ("temporary", index)))(
                self._size, len(layer.bias)
            )
            for index, layer in enumerate(network.hidden)
        ]
        units = [zeros(*sums.shape) if activation.needs_sums else sums for sums in self._sums]
        self._inputs = [inputs, *units]
        self.features = self._inputs[-1]

        for rows in threads.blocks_in_parallel(self._size, self._work):
            for index, layer in enumerate(network.hidden):
                sums, below = self._sums[index][rows], self._inputs[index][rows]
                self._product(index)(
                    sums, below[:, : len(layer.weights)], layer.weights, layer.bias
                )
                activation.forward(units[index][rows], sums)
            matrices.product_by_rows(outputs[rows], self.features[rows], last.weights, last.bias)

    def backward(
        self, grads: np.ndarray, feature_grads: np.ndarray | None, *, passes_on: bool
    ) -> np.ndarray | None:
        """Sets the weights' gradients, from the loss's at the outputs and any at `features`.

        If it `passes_on`, it returns the gradient at the inputs.
        """
        last, count = self._network.last, threads.thread_count(self._work)
        hidden_grads = self._hidden_grads(grads, feature_grads)
        for part in threads.in_parallel(range(count), self._work):
            for index, layer_grads in enumerate(hidden_grads):
                self._weight_grads(index, layer_grads, part, count)
            columns = threads.blocks(self.features.shape[1], count)[part]
            matrices.product(last.weight_grads[:, columns], grads.T, self.features[:, columns])
            if part == 0:
                matrices.sum_rows(last.bias_grads, grads)
        if not passes_on:
            return None
        out = zeros(*self._inputs[0].shape)
        if hidden_grads:
            weights = self._network.hidden[0].weights
            contract(out[:, : len(weights)], hidden_grads[0], weights.T)
        else:
            matrices.product(out, grads, last.weights)
            if feature_grads is not None:
                add(out, feature_grads)
        return out

    def input_grads(self, grads: np.ndarray, columns: slice) -> np.ndarray:
        """The gradient at some columns of the inputs, from that at the outputs."""
        network, out = self._network, zeros(self._size, columns.stop - columns.start)
        if network.hidden:
            first_grads, weights = self._hidden_grads(grads, None)[0], network.hidden[0].weights
            matrices.product_by_rows(out, first_grads, weights[columns], zeros(out.shape[1]))
        else:
            every_column = zeros(*self.features.shape)
            matrices.product(every_column, grads, network.last.weights)
            copy(out, every_column[:, columns])
        return out

    def _hidden_grads(
        self, grads: np.ndarray, feature_grads: np.ndarray | None
    ) -> list[np.ndarray]:
        """The gradient at each hidden layer's sums."""
        network = self._network
        # These share their arrays with the passes that are not kept, which are over by now.
        found = [
            threads.scratch(("temporary", index), *sums.shape)
            for index, sums in enumerate(self._sums)
        ]
        for rows in threads.blocks_in_parallel(self._size, self._work) if found else ():
            matrices.product(found[-1][rows], grads[rows], network.last.weights)
            if feature_grads is not None:
                add(found[-1][rows], feature_grads[rows])
            for index in reversed(range(len(found))):
                network.activation.backward(found[index][rows], self._sums[index][rows])
                if index:
                    weights = _transposed(network.hidden[index].weights)
                    self._product(index)(found[index - 1][rows], found[index][rows], weights)
        return found

    def _weight_grads(self, index: int, grads: np.ndarray, part: int, count: int) -> None:
        """One of `count` parts of a hidden layer's gradient."""
        layer = self._network.hidden[index]
        below = self._inputs[index][:, : len(layer.weights)]
        columns = threads.blocks(grads.shape[1], count)[part]
        ones = np.ones((1, self._size), np.float32)
        matrices.product(layer.bias_grads[None, columns], ones, grads[:, columns])
        if self._is_sparse(index) and self._size % LANES == 0:
            rows = threads.blocks(len(layer.weights), count)[part]
            matrices.sparse_product(layer.weight_grads[rows], _transposed(below[:, rows]), grads)
        else:
            matrices.product(layer.weight_grads[:, columns], below.T, grads[:, columns])

    def _product(self, index: int) -> Any:
        return matrices.sparse_product if self._is_sparse(index) else matrices.product

    def _is_sparse(self, index: int) -> bool:
        """Whether a ReLU zeroes much of what enters this layer, in either direction."""
        is_large = min(self._network.hidden[index].weights.shape) >= WIDEST_LANES
        return (
            self._network.gives_zeros and index > 0 and is_large and self._size >= MIN_SPARSE_ROWS
        )


def _transposed(matrix: np.ndarray) -> np.ndarray:
    out = threads.scratch("transposed", *matrix.shape[::-1])
    matrices.transpose(out, matrix)
    return out
