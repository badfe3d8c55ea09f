"""Multilayer perceptrons in NumPy, forwards and backwards, over one flat array of weights.

A batch has a column per sample, and a last row of ones. A layer's bias is the last column of its
matrix, so each layer is one product in either direction, and every array stays contiguous.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.lib.introspect import opt_func_info
from torch import nn

ACTIVATIONS = (nn.Tanh, nn.ReLU)
# NumPy converts a Python number anew in every call, which costs as much as a small operation.
MINUS_ONE, ZERO, ONE, TWO = (np.array(number, np.float32) for number in (-1, 0, 1, 2))
CACHE_LINE = 64
# With AVX2 and no AVX-512, NumPy's tanh is slower than its exp and four more passes together.
_TANH_KERNEL = opt_func_info("^tanh$", "float32").get("tanh", {}).get("ff", {}).get("current")
MIN_UNITS_FOR_EXP = 4096 if _TANH_KERNEL in ("X86_V3", "AVX2") else math.inf


def aligned(shape: tuple[int, ...], value: float) -> np.ndarray:
    """A filled array that starts on a cache line. NumPy's own may not, and are half as fast."""
    size = math.prod(shape)
    room = np.full(size + CACHE_LINE, value, np.float32)
    start = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[start : start + size].reshape(shape)


class Parameters:
    """A copy of a module's weights, and room for their gradients."""

    def __init__(self, source: nn.Module | torch.Tensor) -> None:
        self._shapes: dict[Any, tuple[int, ...]] = {}
        if isinstance(source, torch.Tensor):
            self._shapes[source] = source.shape
        else:
            for module in source.modules():
                if isinstance(module, nn.Linear):
                    self._shapes[module] = module.out_features, module.in_features + 1
                else:
                    self._shapes |= {
                        tensor: tensor.shape for tensor in module.parameters(recurse=False)
                    }
        size = sum(math.prod(shape) for shape in self._shapes.values())
        self.values, self.gradients = aligned((size,), 0), aligned((size,), 0)
        for tensor, view in self.by_tensor(self.values):
            view[...] = tensor.detach().numpy()

    def of(self, owner: Any) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradients of a layer, or of a tensor outside any layer.

        A tuple of layers that follow each other and share their input counts as one taller layer.
        """
        owners = owner if isinstance(owner, tuple) else (owner,)
        shapes = list(self._shapes.values())
        first = [id(key) for key in self._shapes].index(id(owners[0]))
        start, end = (sum(map(math.prod, shapes[:count])) for count in (first, first + len(owners)))
        shape = -1, *shapes[first][1:]
        return self.values[start:end].reshape(shape), self.gradients[start:end].reshape(shape)

    def polyak_update(self, other: "Parameters", tau: float) -> None:
        """Polyak averaging. A target network has no use for its gradients, so they lend room."""
        self.values *= 1 - tau
        self.values += np.multiply(other.values, tau, self.gradients)

    def by_tensor(self, flat: np.ndarray) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        """Each of the module's tensors, with its part of an array that is laid out as `values`."""
        for owner, block in self._blocks(flat).items():
            if isinstance(owner, nn.Linear):
                yield from ((owner.weight, block[:, :-1]), (owner.bias, block[:, -1]))
            else:
                yield owner, block

    def sync_to_torch(self) -> None:
        """Writes the weights back into the module."""
        for tensor, view in self.by_tensor(self.values):
            tensor.detach().numpy()[...] = view

    def _blocks(self, flat: np.ndarray) -> dict[Any, np.ndarray]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), np.split(flat, ends[:-1]), strict=True)
        return {owner: part.reshape(shape) for (owner, shape), part in parts}


class Inputs:
    """Turns SB3's batches of observations into ours, for one size of batch."""

    def __init__(self, space: Space[Any], batch_size: int, spare_rows: int = 0) -> None:
        self._columns = np.arange(batch_size) if isinstance(space, spaces.Discrete) else None
        self._batch = np.ones((spaces.flatdim(space) + spare_rows + 1, batch_size), np.float32)
        self._rows = self._batch[: -1 - spare_rows].T

    def encode(self, observations: np.ndarray) -> np.ndarray:
        """The observations as a batch of columns. The next call overwrites it."""
        rows = self._rows
        if self._columns is not None:
            rows.fill(0)
            rows[self._columns, observations.ravel().astype(np.intp, copy=False)] = 1
        else:
            rows[...] = observations if observations.ndim == 2 else observations.reshape(rows.shape)
        return self._batch


class _Hidden(NamedTuple):
    """A hidden layer's working memory for one size of batch. `units` is a view of `with_ones`."""

    weights: np.ndarray
    units: np.ndarray
    with_ones: np.ndarray
    zeros: np.ndarray
    grads: np.ndarray


class Mlp:
    """A perceptron of `modules`: linear layers, with one of ACTIVATIONS between each two."""

    def __init__(self, parameters: Parameters, modules: Iterable[Any]) -> None:
        modules = list(modules)
        self._weights, self._gradients = zip(*map(parameters.of, modules[::2]), strict=True)
        self._is_tanh = any(isinstance(module, nn.Tanh) for module in modules)
        self._layers_by_batch_size: dict[int, list[_Hidden]] = {}

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self._inputs, size = inputs, inputs.shape[1]
        self._layers = self._layers_by_batch_size.get(size) or self._allocate(size)
        for weights, units, with_ones, zeros, _ in self._layers:
            weights.dot(inputs, units)
            if not self._is_tanh:
                np.maximum(units, zeros, out=units)
            elif units.size < MIN_UNITS_FOR_EXP:
                np.tanh(units, units)
            else:
                _tanh_by_exp(units)
            inputs = with_ones
        outputs: np.ndarray = self._weights[-1].dot(inputs)
        return outputs

    @property
    def features(self) -> np.ndarray:
        """What the last layer saw in the last forward pass."""
        return self._layers[-1].units if self._layers else self._inputs[:-1]

    def backward(self, grads: np.ndarray) -> None:
        """Sets the weights' gradients, from the loss's gradient at the last pass's outputs."""
        for index in range(len(self._layers), 0, -1):
            grads.dot(self._layers[index - 1].with_ones.T, self._gradients[index])
            grads = self._back_through(index, grads)
        grads.dot(self._inputs.T, self._gradients[0])

    def input_grads(self, grads: np.ndarray) -> np.ndarray:
        """The gradient at the last pass's inputs, from that at its outputs."""
        for index in range(len(self._layers), 0, -1):
            grads = self._back_through(index, grads)
        return np.asarray(self._weights[0].T.dot(grads)[:-1])

    def _back_through(self, index: int, grads: np.ndarray) -> np.ndarray:
        """The gradient before layer `index` and its activation, whose values it overwrites."""
        _, units, _, _, room = self._layers[index - 1]
        self._weights[index].T.dot(grads, room)
        grads = room[:-1]
        if self._is_tanh:
            grads *= np.subtract(ONE, np.square(units, units), units)
        else:
            grads *= units > ZERO
        return grads

    def _allocate(self, batch_size: int) -> list[_Hidden]:
        layers = []
        for weights in self._weights[:-1]:
            with_ones, zeros, grads = (
                aligned((len(weights) + 1, batch_size), v) for v in (1, 0, 0)
            )
            layers.append(_Hidden(weights, with_ones[:-1], with_ones, zeros[:-1], grads))
        return self._layers_by_batch_size.setdefault(batch_size, layers)


@np.errstate(over="ignore")
def _tanh_by_exp(units: np.ndarray) -> None:
    """Computes tanh in place, as 1 - 2 / (exp(2x) + 1)."""
    np.exp(np.add(units, units, units), units)
    np.divide(TWO, np.add(units, ONE, units), units)
    np.subtract(ONE, units, units)
