"""Records arithmetic on NumPy arrays of any shape and layout, as calls of kernels.

The kernels get tables of addresses, which NumPy's own shapes and strides keep within bounds.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler import language as ops
from agentctl.agents.engines.fast.compiler import threads
from agentctl.agents.engines.fast.compiler.kernel import Kernel
from agentctl.agents.engines.fast.compiler.language import FLOAT_BYTES, LANES, WIDE_LANES, zeros
from agentctl.agents.engines.fast.compiler.target import target
from agentctl.agents.engines.fast.kernels import contractions, matrices, reductions
from agentctl.agents.engines.fast.kernels.contractions import PANEL_FLOATS, TILE_ROWS
from agentctl.agents.engines.fast.kernels.pointwise import POINTWISE

# Up to so many rows, copying the right side of a product costs more than it saves.
MAX_STREAMED_ROWS = 3
# From this size on each side, a transposed copy costs less than reading across the rows.
MIN_REPACKED = 256
# As many multiplications as take the time of a pass over one number.
WORK_PER_NUMBER = 10
Operand = np.ndarray | float


@dataclass
class Work:
    """The multiplications that a network needs, those that the kernels make, and their calls."""

    needed: int = 0
    # The part of the needed ones that is in products of two matrices.
    dense: int = 0
    made: int = 0
    calls: int = 0


_work: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def counting_work() -> Iterator[Work]:
    """Adds up what is recorded within it."""
    token = _work.set(work := Work())
    try:
        yield work
    finally:
        _work.reset(token)


class _Addresses(np.ndarray):
    """A table of addresses, which keeps alive the arrays that they point into."""

    arrays: Sequence[np.ndarray]


def offsets(array: np.ndarray, axes: Sequence[int] | None = None) -> np.ndarray:
    """Returns the bytes from the array's first element to each along these axes, flat."""
    found = np.zeros(1, np.int64)
    for axis in range(array.ndim) if axes is None else axes:
        found = np.add.outer(found, np.arange(array.shape[axis]) * array.strides[axis]).ravel()
    return found


def addresses(
    arrays: Sequence[np.ndarray], axes: Sequence[int], others: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Returns a column for each array, with the address of each element along these axes."""
    assert all(array.dtype == np.float32 for array in arrays)
    columns = [array.ctypes.data + offsets(array, axes) for array in arrays]
    table = np.stack(columns, axis=1).view(_Addresses)
    table.arrays = (*arrays, *others)
    if work := _work.get():
        work.calls += 1
    return table


def laid_out(shape: Sequence[int], order: Sequence[int]) -> np.ndarray:
    """Returns zeros whose axes lie in memory in that order, the contiguous one last."""
    return zeros(*(shape[axis] for axis in order)).transpose(np.argsort(order))


def memory_order(array: np.ndarray) -> list[int]:
    """Returns the axes by falling stride, after those along which it has only one number."""
    is_lone = [
        size == 1 or not stride for size, stride in zip(array.shape, array.strides, strict=True)
    ]
    return sorted(
        range(array.ndim), key=lambda axis: (not is_lone[axis], -abs(array.strides[axis]))
    )


def apply(name: str, *operands: Operand, out: np.ndarray | None = None) -> np.ndarray:
    """Records a function of kernels/pointwise.py, with NumPy's broadcasting."""
    given = [np.asarray(operand, np.float32) for operand in operands]
    if out is None:
        shape = np.broadcast_shapes(*(array.shape for array in given))
        whole = [array for array in given if array.shape == shape and not _is_broadcast(array)]
        # A layout that is not the usual one was chosen for a convolution.
        unusual = [array for array in whole if memory_order(array)[-1:] != [len(shape) - 1]]
        out = laid_out(shape, memory_order(unusual[0])) if unusual else zeros(*shape)
    if out.size:
        views = [out, *(np.broadcast_to(array, out.shape) for array in given)]
        for part in _in_parts(views, out.size):
            POINTWISE[name](*_as_rows(part, count=4))
    return out


def copy(source: Operand, out: np.ndarray | None = None) -> np.ndarray:
    if isinstance(source, np.ndarray) and out is not None and source.shape == out.shape:
        is_tiled = out.ndim == 2 and not (np.array(out.shape) % LANES).any()
        if is_tiled and _is_dense(out) and _is_dense(source.T):
            matrices.transpose(out, source.T)
            return out
    return apply("copy", source, out=out)


def reduce(kind: Kernel[Any], source: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Records a sum or maximum over some axes, which stay in the result with a size of 1."""
    first = source[(*(slice(1 if a in axes else None) for a in range(source.ndim)), ...)]
    if first.size == source.size:
        return source
    out = laid_out(first.shape, memory_order(source))
    for part in _in_parts([out, first], source.size):
        rows, strides, width = _as_rows(part)
        kind(rows, offsets(source, sorted(axes)), strides, width)
    return out


def look_up(
    rows: np.ndarray, table: np.ndarray, index: np.ndarray, *, may_wrap: bool, adds: bool
) -> None:
    """Records `rows[i] = table[index[i], i]` for each place i, or `table[index[i], i] += rows[i]`.

    The table's other axes and the index are broadcast to the rows. If it `may_wrap`, a negative
    index counts from the end.
    """
    views = [rows, *(np.broadcast_to(array, rows.shape) for array in (table[0, ...], index))]
    views = [view[..., None] for view in views] if views[2].strides[-1:] != (0,) else views
    strides = np.array([views[0].strides[-1], views[1].strides[-1], table.strides[0]], np.int64)
    places, size = addresses(views, range(views[0].ndim - 1)), len(table)
    reductions.look_up(places, strides, views[0].shape[-1], size, -size * may_wrap, adds)


def contract(
    out: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    batch_axes: int = 0,
    adds: bool = False,
) -> np.ndarray:
    """Records `out[g, i, j] = bias[j] + sum over k of left[g, i, k] * right[g, k, j]`.

    Each of g, i and k stands for any number of axes, and j for one, along which `out` is
    contiguous. If it `adds`, `out` stands in for the bias, and may overlap between the g's and
    within the same first index of i.
    """
    is_matrices = left.ndim == right.ndim == 2
    if is_matrices and min(*left.shape, right.shape[1]) >= MIN_REPACKED:
        left, right = (x if _is_dense(x) else copy(x, zeros(*x.shape)) for x in (left, right))
    width, groups = out.shape[-1], range(batch_axes)
    row_axes = list(range(batch_axes, out.ndim - 1))
    depth_axes = range(out.ndim - 1, left.ndim)
    assert left.shape[: out.ndim - 1] == out.shape[:-1] and _is_dense(out)
    assert right.shape == (*out.shape[:batch_axes], *left.shape[out.ndim - 1 :], width)
    if not adds:
        # Rows that are done together should be neighbours in memory.
        row_axes = sorted(row_axes, key=lambda axis: -abs(left.strides[axis]))
    outs, lefts = offsets(out, row_axes), offsets(left, row_axes)
    depths, rights = offsets(left, depth_axes), offsets(right, range(batch_axes, right.ndim - 1))
    bias = zeros(width) if bias is None else bias if _is_dense(bias) else copy(bias)
    assert bias.shape == (width,) and len(depths)
    start, needed = 0 if adds else bias.ctypes.data, out.size * len(depths)
    if work := _work.get():
        work.needed += needed
        work.dense += needed * is_matrices
        work.made += needed // width * ops.padded(width)
    if len(outs) <= MAX_STREAMED_ROWS and _is_dense(right):
        places = addresses([out, left, right], groups, [bias])
        contractions.streamed_product(places, outs, lefts, depths, rights, width, start)
        return out
    is_wide = target().has("avx512f") and not width % WIDE_LANES
    multiply = contractions.tiled_product(ops.read_wide if is_wide else ops.read_whole)
    unit = math.prod(out.shape[batch_axes + 1 : -1]) if adds else TILE_ROWS
    step = -(-len(outs) // unit // threads.thread_count(needed)) * unit
    threads.wake_for(needed)
    for first in threads.in_parallel(range(0, len(outs), step), needed):
        rows, panel = slice(first, first + step), threads.scratch("panel", PANEL_FLOATS)
        places = addresses([out, left, right], groups, [bias, panel])
        tables = places, outs[rows], lefts[rows], depths, rights
        multiply(*tables, width, right.strides[-1], start, panel.ctypes.data)
    return out


def _in_parts(arrays: Sequence[np.ndarray], numbers: int) -> Iterator[Sequence[np.ndarray]]:
    """Yields each thread's part of arrays that have one shape, to go through so many numbers."""
    views, work = _joined(arrays, memory_order(arrays[0])), numbers * WORK_PER_NUMBER
    count = min(threads.thread_count(work), len(views[0]))
    return threads.in_parallel(zip(*(np.array_split(v, count) for v in views), strict=True), work)


def _as_rows(arrays: Sequence[np.ndarray], count: int = 0) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns the addresses, strides and width of the rows that are quickest to go through.

    The arrays have one shape. The last is repeated until there are `count`.
    """
    views = _joined(arrays, memory_order(arrays[0]))
    inner = min(range(views[0].ndim), key=lambda axis: _cost(views, axis))
    views += views[-1:] * (count - len(views))
    rows = addresses(views, [axis for axis in range(views[0].ndim) if axis != inner])
    return rows, _strides(views, inner), views[0].shape[inner]


def _is_broadcast(array: np.ndarray) -> bool:
    return any(size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True))


def _is_dense(array: np.ndarray) -> bool:
    return bool(array.strides[-1] == FLOAT_BYTES or array.shape[-1] == 1)


def _strides(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    return np.array([array.strides[axis] for array in arrays], np.int64)


def _joined(arrays: Sequence[np.ndarray], order: Sequence[int]) -> list[np.ndarray]:
    """Returns views with the axes in that order, and as one wherever they are so in all arrays."""
    shape: list[int] = []
    strides: list[Any] = []
    for axis in order:
        size, steps = arrays[0].shape[axis], _strides(arrays, axis)
        if size != 1 and shape and np.array_equal(strides[-1], steps * size):
            shape[-1], strides[-1] = shape[-1] * size, steps
        elif size != 1:
            shape, strides = [*shape, size], [*strides, steps]
    return [
        np.lib.stride_tricks.as_strided(array, shape or [1], [s[n] for s in strides] or [0])
        for n, array in enumerate(arrays)
    ]


def _cost(arrays: Sequence[np.ndarray], axis: int) -> float:
    """Returns the loads and stores for each number, if the vectors run along that axis."""
    size = arrays[0].shape[axis]
    whole, parts = size // LANES, -(-size // LANES)
    by_stride = {0: parts, FLOAT_BYTES: whole + (parts - whole) * LANES}
    steps = (array.strides[axis] for array in arrays)
    return float(sum(by_stride.get(step, parts * (LANES + 1)) for step in steps) / size)
