"""A copy of torch's weights in one flat array, laid out for the kernels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.compiler.threads import blocks_in_parallel
from agentctl.agents.engines.fast.kernels.optimizers import polyak_update

# As many multiplications as take the time of a pass over one weight.
WORK_PER_WEIGHT = 20
View = Callable[[np.ndarray], np.ndarray]


class Layer(NamedTuple):
    """A hidden layer's weights have a row per input. The last layer's have a row per output."""

    weights: np.ndarray
    bias: np.ndarray
    weight_grads: np.ndarray
    bias_grads: np.ndarray


class Parameters:
    """The weights of some networks and lone tensors, and room for their gradients.

    A network is a list of modules, with an activation between each two linear layers. Its last
    entry may be a tuple of layers that share their input, and count as one. Rows are padded with
    zeros, which stay zero.
    """

    def __init__(self, *networks: Sequence[Any], tensors: Sequence[torch.Tensor] = ()) -> None:
        self._size = 0
        self._views: dict[torch.Tensor, View] = {}
        places = [self._place_network(modules[::2]) for modules in networks]
        self._lone = {tensor: self._place_tensor(tensor) for tensor in tensors}
        self.values, self.gradients = zeros(self._size), zeros(self._size)
        self.layers = [
            [
                Layer(*(view(flat) for flat in (self.values, self.gradients) for view in views))
                for views in network
            ]
            for network in places
        ]
        for tensor, view in self.by_tensor(self.values):
            view[...] = tensor.detach().numpy()

    def of(self, tensor: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradients of a lone tensor: transposed, with padded rows."""
        return self._lone[tensor](self.values), self._lone[tensor](self.gradients)

    def by_tensor(self, flat: np.ndarray) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        """Each tensor, with its part of an array that is laid out as `values`."""
        return ((tensor, view(flat)) for tensor, view in self._views.items())

    def blocks_in_parallel(self) -> Iterator[slice]:
        return blocks_in_parallel(self._size, self._size * WORK_PER_WEIGHT)

    def polyak_update(self, other: "Parameters", tau: float) -> None:
        for block in self.blocks_in_parallel():
            polyak_update(self.values[block], other.values[block], tau)

    def sync_to_torch(self) -> None:
        """Copies the weights back into the modules."""
        for tensor, view in self.by_tensor(self.values):
            tensor.detach().numpy()[...] = view

    def _place_network(self, layers: Sequence[Any]) -> list[tuple[View, View]]:
        *hidden, last = layers
        places = [self._place_hidden(layer, is_first=layer is hidden[0]) for layer in hidden]
        return [*places, self._place_last(last if isinstance(last, tuple) else (last,))]

    def _place_hidden(self, layer: nn.Linear, *, is_first: bool) -> tuple[View, View]:
        outputs, inputs = layer.weight.shape
        weights = self._reserve(inputs if is_first else padded(inputs), outputs)
        bias = self._reserve(1, outputs)
        self._views[layer.weight] = lambda flat: weights(flat)[:inputs, :outputs].T
        self._views[layer.bias] = lambda flat: bias(flat)[0, :outputs]
        return weights, lambda flat: bias(flat)[0]

    def _place_last(self, layers: tuple[nn.Linear, ...]) -> tuple[View, View]:
        inputs, outputs = layers[0].weight.shape[1], sum(len(layer.weight) for layer in layers)
        weights, bias, first = self._reserve(outputs, inputs), self._reserve(1, outputs), 0
        for layer in layers:
            rows = slice(first, first := first + len(layer.weight))
            self._views[layer.weight] = _part(weights, rows, slice(inputs))
            self._views[layer.bias] = _part(bias, 0, rows)
        return weights, _part(bias, 0, slice(outputs))

    def _place_tensor(self, tensor: torch.Tensor) -> View:
        width = len(tensor)
        block = self._reserve(tensor.numel() // width, width)
        self._views[tensor] = lambda flat: block(flat)[:, :width].T.reshape(tensor.shape)
        return block

    def _reserve(self, rows: int, width: int) -> View:
        start, self._size = self._size, self._size + rows * padded(width)
        return lambda flat: flat[start : start + rows * padded(width)].reshape(rows, -1)


def _part(view: View, *index: int | slice) -> View:
    return lambda flat: view(flat)[index]
