"""The table of torch's operations that kernels do. composites.py builds the others from these.

An entry takes torch's arguments, with arrays for tensors, and returns the arrays of its results.
Those may be views of its arguments, and may lack or add axes of size 1.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from agentctl.agents.engines.fast.compiler.kernel import Kernel
from agentctl.agents.engines.fast.compiler.language import FLOAT_BYTES, zeros
from agentctl.agents.engines.fast.compiler.python_calls import python_call, record
from agentctl.agents.engines.fast.graphs import windows
from agentctl.agents.engines.fast.graphs.arrays import (
    Operand,
    apply,
    contract,
    copy,
    look_up,
    reduce,
)
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels.pointwise import POINTWISE
from agentctl.agents.engines.fast.kernels.reductions import MAX, SUM


class Context(NamedTuple):
    """What an operation knows beside its operands: its first result in torch, and its pass."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_backward: bool


Operation = Callable[..., Any]


def _pointwise(name: str) -> Operation:
    return lambda context, *operands: apply(name, *operands)


def _converted(context: Context, source: Operand) -> np.ndarray:
    """Records a conversion. Every type is held as floats, so another type only rounds."""
    if context.dtype == torch.bool:
        return apply("ne", source, 0)
    return (
        np.asarray(source, np.float32)
        if context.dtype.is_floating_point
        else apply("trunc", source)
    )


def _reduction(kind: Kernel[Any]) -> Operation:
    def operation(
        context: Context,
        source: np.ndarray,
        axes: Any = None,
        keepdim: bool = False,
        dtype: Any = None,
    ) -> np.ndarray:
        return reduce(
            kind, source, [axis % max(source.ndim, 1) for axis in axes or range(source.ndim)]
        )

    return operation


def _product(context: Context, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    batch_axes = left.ndim - 2
    # The gradient of a layer's weights, which are stored transposed.
    if context.is_backward and left.strides[-2] == FLOAT_BYTES and not batch_axes:
        return contract(zeros(*context.shape[::-1]), right.T, left.T).T
    return contract(zeros(*context.shape), left, right, batch_axes=batch_axes)


def _cat(context: Context, parts: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    out, first = zeros(*context.shape), 0
    for part in (part for part in parts if part.size):
        own = slice(first, first := first + part.shape[axis])
        copy(part, np.moveaxis(np.moveaxis(out, axis, 0)[own], 0, axis))
    return out


def _gather(context: Context, table: np.ndarray, axis: int, index: np.ndarray, **_: Any) -> Any:
    out = zeros(*index.shape)
    look_up(out, _by_index(table, axis, index), index, may_wrap=False, adds=False)
    return out


def _scatter_add(
    context: Context, table: np.ndarray, axis: int, index: np.ndarray, source: np.ndarray
) -> np.ndarray:
    out, rows = copy(table, zeros(*table.shape)), source[tuple(map(slice, index.shape))]
    look_up(rows, _by_index(out, axis, index), index, may_wrap=False, adds=True)
    return out


def _by_index(table: np.ndarray, axis: int, index: np.ndarray) -> np.ndarray:
    """Returns the part of a table that an index covers, with `axis` moved before the others."""
    axis %= table.ndim
    covered = table[tuple(slice(None if a == axis else n) for a, n in enumerate(index.shape))]
    return np.expand_dims(np.moveaxis(covered, axis, 0), axis + 1)


def _random(name: str) -> Operation:
    """Returns the operation that draws random numbers by torch's method of this name.

    Torch itself draws, in its own layout, so that a seed means what it does in SB3.
    """

    def operation(
        context: Context, tensor: np.ndarray, *settings: Any, generator: Any = None
    ) -> Any:
        if generator is not None or any(isinstance(each, np.ndarray) for each in settings):
            raise Unsupported(f"{name} with a generator or a tensor of its own")
        drawn = torch.empty_strided(context.shape, context.strides, dtype=torch.float32)
        fill = getattr(drawn, f"{name}_")
        record(python_call(lambda: fill(*settings)))
        return drawn.numpy()

    return operation


OPERATIONS: dict[str, Operation] = {
    **{name: _pointwise(name) for name in POINTWISE},
    **{name: _random(name) for name in ("bernoulli", "normal", "uniform")},
    "clone": lambda context, source, **_: source,
    "_to_copy": lambda context, source, **_: _converted(context, source),
    "copy": lambda context, target, source, *_: _converted(context, source),
    "fill": lambda context, target, value: _converted(context, value),
    "leaky_relu": lambda context, source, slope=0.01: apply("leaky_relu", source, slope),
    "leaky_relu_backward": lambda context, *given: apply("leaky_relu_backward", *given[:3]),
    "flip": lambda context, source, axes: np.flip(source, axes),
    "cat": _cat,
    "sum": _reduction(SUM),
    "amax": _reduction(MAX),
    "mm": _product,
    "bmm": _product,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "convolution": lambda context, *given: windows.convolve(context.shape, *given),
    "convolution_backward": lambda context, *given: windows.convolve_backward(*given),
    "max_pool2d_with_indices": lambda context, *given: windows.max_pool(context.shape, *given),
    "max_pool2d_with_indices_backward": lambda context, *given: windows.max_pool_backward(*given),
    "avg_pool2d": lambda context, *given: windows.average_pool(context.shape, *given),
    "avg_pool2d_backward": lambda context, *given: windows.average_pool_backward(*given),
}
