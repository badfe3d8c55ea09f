"""A copy of torch's weights in one flat array, laid out for the kernels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from agentctl.agents.engines.fast.compiler.kernel import is_rehearsal
from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.compiler.threads import blocks_in_parallel
from agentctl.agents.engines.fast.graphs.arrays import apply
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels.optimizers import polyak_update

# As many multiplications as take the time of a pass over one weight.
WORK_PER_WEIGHT = 20
View = Callable[[np.ndarray], np.ndarray]


class Layer(NamedTuple):
    """The weights and the bias of a linear layer, with their gradients.

    A hidden layer's weights have a row per input. The last layer's have a row per output.
    """

    weights: np.ndarray
    bias: np.ndarray
    weight_grads: np.ndarray
    bias_grads: np.ndarray


class _Span(NamedTuple):
    """Some weights of a target network, those that they follow, and by what share."""

    values: np.ndarray
    block: slice
    source_values: np.ndarray
    source_block: slice
    share: float

    def joined(self, other: "_Span") -> "_Span | None":
        """Returns both spans as one, or None unless `other` comes right after on both sides."""
        is_alike = self.values is other.values and self.source_values is other.source_values
        ends = self.block.stop, self.source_block.stop, self.share
        if not is_alike or ends != (other.block.start, other.source_block.start, other.share):
            return None
        return self._replace(
            block=slice(self.block.start, other.block.stop),
            source_block=slice(self.source_block.start, other.source_block.stop),
        )


class Parameters:
    """The weights of some MLPs, lone tensors and other modules, and room for their gradients.

    An MLP is a list of modules, with an activation between each two linear layers. Its last entry
    may be a tuple of layers that share their input, and count as one. Rows are padded with zeros,
    which stay zero. `values` has what is `trained`, and then frozen weights and buffers. What a
    `lender` has stays there.
    """

    def __init__(
        self,
        *mlps: Sequence[Any],
        tensors: Sequence[torch.Tensor] = (),
        modules: Sequence[nn.Module] = (),
        lender: "Parameters | None" = None,
    ) -> None:
        self._size, self._lender = 0, lender
        # Whether a backward pass does not reach some weight, which torch then does not step.
        self.lacks_gradients = False
        self._views: dict[torch.Tensor, View] = {}
        self._blocks: dict[torch.Tensor, slice] = {}
        places = [self._place_network(layers[::2]) for layers in mlps]
        self._lone = {tensor: self._place_tensor(tensor) for tensor in tensors}
        others = self._tensors_of(modules)
        self._place_others({t: flag for t, flag in others.items() if t.requires_grad})
        self.gradients = zeros(self._size)
        self._place_others({t: flag for t, flag in others.items() if not t.requires_grad})
        self.values = zeros(self._size)
        self.trained = self.values[: len(self.gradients)]
        self.layers = [
            [
                Layer(*(view(flat) for flat in (self.values, self.gradients) for view in views))
                for views in network
            ]
            for network in places
        ]
        for tensor, view in self.by_tensor(self.values):
            # A rehearsal never reads an MLP, and a dry run should not fill memory with one.
            if tensor in others or not is_rehearsal.get():
                view[...] = tensor.detach().numpy()

    def of(self, tensor: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradients of a lone tensor: transposed, with padded rows."""
        return self._lone[tensor](self.values), self._lone[tensor](self.gradients)

    def copy_of(self, tensor: torch.Tensor) -> tuple[np.ndarray, np.ndarray | None]:
        """A tensor's values in its own shape, and its gradients if it is trained here."""
        if tensor not in self._views:
            assert self._lender
            return self._lender.copy_of(tensor)[0], None
        view, is_trained = self._views[tensor], self._blocks[tensor].stop <= len(self.gradients)
        return view(self.values), view(self.gradients) if is_trained else None

    def by_tensor(self, flat: np.ndarray) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        """Each tensor, with its part of an array that is laid out as `values` or `trained`."""
        views, blocks = self._views.items(), self._blocks
        return ((tensor, view(flat)) for tensor, view in views if blocks[tensor].stop <= len(flat))

    def blocks_in_parallel(self) -> Iterator[slice]:
        return _blocks_in_parallel(len(self.trained))

    def follow(
        self, target: nn.Module, others: "Parameters", source: nn.Module, tau: float
    ) -> None:
        """Records SB3's update of a target network here, from a network that `others` has."""
        spans: list[_Span] = []
        named = (*target.named_parameters(), *target.named_buffers())
        for (name, own), other in zip(
            named, (*source.parameters(), *source.buffers()), strict=True
        ):
            if not (isinstance(own, nn.Parameter) or "running_" in name):
                continue
            share = tau if isinstance(own, nn.Parameter) else 1.0
            (ours, _), (theirs, _) = self.copy_of(own), others.copy_of(other)
            span = _Span(*self.block_of(own), *others.block_of(other), share)
            if ours.strides != theirs.strides or _length(span.block) != _length(span.source_block):
                # Only one of the two is fused, as when the source has a frozen layer.
                apply("addcmul", apply("mul", ours, 1 - share), theirs, share, out=ours)
            elif spans and (longer := spans[-1].joined(span)):
                spans[-1] = longer
            else:
                spans.append(span)
        for values, block, source_values, source_block, share in spans:
            for part in _blocks_in_parallel(_length(block)):
                polyak_update(values[block][part], source_values[source_block][part], share)

    def block_of(self, tensor: torch.Tensor) -> tuple[np.ndarray, slice]:
        """The flat array that holds a tensor, and its place there with its padding."""
        if tensor in self._blocks:
            return self.values, self._blocks[tensor]
        assert self._lender
        return self._lender.block_of(tensor)

    def sync_to_torch(self) -> None:
        """Copies the weights back into the modules."""
        for tensor, view in self.by_tensor(self.values):
            tensor.detach().numpy()[...] = view

    def _tensors_of(self, modules: Sequence[nn.Module]) -> dict[torch.Tensor, bool]:
        """The modules' weights and buffers, each with whether it is stored transposed."""
        found: dict[torch.Tensor, bool] = {}
        lent = dict(self._lender.by_tensor(self._lender.values)) if self._lender else {}
        for module in (each for outer in modules for each in outer.modules()):
            named = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
            for name, tensor in named:
                if tensor in self._views:
                    raise Unsupported("a weight that two kinds of layer share")
                numbers = tensor.detach().numpy()
                if not np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True):
                    raise Unsupported(f"{name}, whose numbers float32 does not hold")
                # A layer's outputs have to be neighbours in memory.
                is_layer = "weight" in name and not isinstance(module, nn.Embedding | nn.LayerNorm)
                if tensor not in lent:
                    found[tensor] = is_layer and tensor.ndim > 1 and len(tensor) > 1
        return found

    def _place_others(self, tensors: dict[torch.Tensor, bool]) -> None:
        for tensor, is_transposed in tensors.items():
            if is_transposed:
                self._place_tensor(tensor)
            else:
                self._place_as_it_is(tensor)

    def _place_as_it_is(self, tensor: torch.Tensor) -> None:
        shape, size = tensor.shape, tensor.numel()
        block = self._reserve(1, size, tensor)
        self._views[tensor] = lambda flat: block(flat)[0, :size].reshape(shape)

    def _place_network(self, layers: Sequence[Any]) -> list[tuple[View, View]]:
        *hidden, last = layers
        places = [self._place_hidden(layer, is_first=layer is hidden[0]) for layer in hidden]
        return [*places, self._place_last(last if isinstance(last, tuple) else (last,))]

    def _place_hidden(self, layer: nn.Linear, *, is_first: bool) -> tuple[View, View]:
        outputs, inputs = layer.weight.shape
        weights = self._reserve(inputs if is_first else padded(inputs), outputs, layer.weight)
        bias = self._reserve(1, outputs, layer.bias)
        self._views[layer.weight] = lambda flat: weights(flat)[:inputs, :outputs].T
        self._views[layer.bias] = lambda flat: bias(flat)[0, :outputs]
        return weights, lambda flat: bias(flat)[0]

    def _place_last(self, layers: tuple[nn.Linear, ...]) -> tuple[View, View]:
        inputs, outputs = layers[0].weight.shape[1], sum(len(layer.weight) for layer in layers)
        weights, first = self._reserve(outputs, inputs, *(layer.weight for layer in layers)), 0
        bias = self._reserve(1, outputs, *(layer.bias for layer in layers))
        for layer in layers:
            rows = slice(first, first := first + len(layer.weight))
            self._views[layer.weight] = _part(weights, rows, slice(inputs))
            self._views[layer.bias] = _part(bias, 0, rows)
        return weights, _part(bias, 0, slice(outputs))

    def _place_tensor(self, tensor: torch.Tensor) -> View:
        width, shape = len(tensor), tensor.shape
        block = self._reserve(tensor.numel() // width, width, tensor)
        self._views[tensor] = lambda flat: block(flat)[:, :width].T.reshape(shape)
        return block

    def _reserve(self, rows: int, width: int, *tensors: torch.Tensor) -> View:
        block = slice(self._size, self._size + rows * padded(width))
        self._size = block.stop
        self._blocks |= dict.fromkeys(tensors, block)
        return lambda flat: flat[block].reshape(rows, padded(width))


def _length(block: slice) -> int:
    return int(block.stop - block.start)


def _blocks_in_parallel(size: int) -> Iterator[slice]:
    return blocks_in_parallel(size, size * WORK_PER_WEIGHT)


def _part(view: View, *index: int | slice) -> View:
    return lambda flat: view(flat)[index]
