"""Ufuncs and reductions. They run NumPy's own inner loops, so they round as NumPy does."""

from collections import deque
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, inline, native, scalars
from agentctl.agents.envs.tracing.containers import items_of
from agentctl.agents.envs.tracing.reading import constant, opened
from agentctl.agents.envs.tracing.real_calls import call_real, real_value
from agentctl.agents.envs.tracing.scalars import Dtype
from agentctl.agents.envs.tracing.trace import NULL, Node, Role, Trace, Unsupported
from agentctl.agents.envs.tracing.values import Array, Mixed, Number, Sequence, is_constant

# NumPy converts at most so many numbers at a time, and a longer sum then goes by pieces.
BUFFER_SIZE = 8192
MAX_LISTED = 256
# These are exactly rounded, so the way in which an array is cut into loops does not matter. That is
# not so for `clip`, which keeps the sign of another zero where its bounds stay the same.
EXACT = frozenset(
    """add subtract multiply divide negative positive absolute sqrt square sign floor ceil rint
    trunc maximum minimum remainder floor_divide""".split()  # noqa: SIM905
)


def as_array(t: Trace, value: Any, dtype: Any = None) -> Array:
    """Returns `np.asarray(value, dtype)`."""
    if isinstance(value, Array):
        is_alike = dtype is None or value.real.dtype == dtype
        return value if is_alike else arrays.cast(t, value, np.dtype(dtype))
    if is_constant(value) or (isinstance(value, Sequence) and value.items is None):
        made = call_real(t, np.array, (value, dtype))
        if not isinstance(made, Array):
            raise Unsupported(f"computes with an array of {made.real.dtype}")
        return made
    parts = _parts(t, value, ())
    fixed = [
        scalars.real_of(p) for _, p in parts if scalars.is_number(p) and not isinstance(p, Mixed)
    ]
    # Beside a double, the type of another number makes no difference to the array's.
    if dtype is None and not any(isinstance(number, float) for number in fixed):
        parts = [(place, scalars.settled(t, part)) for place, part in parts]
    array = arrays.new_array(t, np.array(real_value(t, value), dtype))
    for place, part in parts:
        if isinstance(part, Array):
            key: Any = (*place, ...)
            arrays.fill(t, arrays.view(t, array, array.real[key]), part)
        else:
            node = scalars.node_as(t, part, array.real.dtype)
            arrays.store(t, arrays.address_at(t, array, place), node, array.real.dtype)
    return array


def to_array(t: Trace, value: Any, dtype: Any = None) -> Array:
    """Returns `np.asarray(value, dtype)`, for a dtype as the step has given it."""
    return as_array(t, value, None if dtype is None else np.dtype(constant(t, dtype)))


def _parts(t: Trace, value: Any, place: tuple[int, ...]) -> list[tuple[tuple[int, ...], Any]]:
    """Returns the numbers and arrays in nested sequences, each with its indices."""
    if isinstance(value := opened(t, value), Sequence):
        value = items_of(t, value)
    if not isinstance(value, tuple | list | deque | range):
        return [(place, value)]
    if len(value) > MAX_LISTED:
        raise Unsupported(f"makes an array of {len(value):,} items")
    return [part for index, item in enumerate(value) for part in _parts(t, item, (*place, index))]


def apply(t: Trace, ufunc: Any, *args: Any) -> Any:
    """Returns what a ufunc gives for numbers, arrays or lists."""
    if ufunc.signature or ufunc.nout != 1 or len(args) != ufunc.nin:
        raise Unsupported(f"calls {ufunc.__name__} in this way")
    values = [
        scalars.settled(t, arg) if scalars.is_number(arg) else as_array(t, arg) for arg in args
    ]
    reals = [real_value(t, value) for value in values]
    kinds = [type(r) if type(r) in (int, float) else np.asarray(r).dtype for r in reals]
    return run(t, ufunc, values, ufunc.resolve_dtypes((*kinds, None)), ufunc(*reals))


def run(t: Trace, ufunc: Any, values: list[Any], dtypes: tuple[Dtype, ...], real: Any) -> Any:
    """Returns the value of `real`, which is the ufunc's result in its loop for those dtypes."""
    if np.asarray(real).dtype != dtypes[-1]:
        raise Unsupported(f"calls {ufunc.__name__} on these types")
    if all(map(scalars.is_number, values)) and len(set(dtypes)) == 1:
        node = inline.node_of(t, ufunc, values, dtypes[0])
        if node is not None:
            return Number(real, node)
    result = arrays.new_array(t, np.asarray(real))
    operands, is_exact = [result], ufunc.__name__ in EXACT or dtypes[-1].kind != "f"
    for value, dtype in zip(values, dtypes[:-1], strict=True):
        is_array = isinstance(value, Array)
        array = as_array(t, value, dtype) if is_array else arrays.of_number(t, value, dtype)
        if is_array:
            arrays.shape_of(t, value)
        is_plain = array.real.shape in ((), result.real.shape) and min((1, *array.real.strides)) > 0
        if not (is_exact or is_plain):
            raise Unsupported(f"broadcasts in {ufunc.__name__}")
        # NumPy's own stride for a single element is not the 0 of a broadcast.
        is_whole = array.real.shape == result.real.shape
        wide = array.real if is_whole else np.broadcast_to(array.real, result.real.shape)
        operands.append(arrays.view(t, array, wide))
    # For one element on several axes, NumPy's strides depend on whether it has to convert.
    is_lone = result.real.size == 1 and result.real.ndim > 1
    if not is_exact and (is_lone or not arrays.is_one_row(operands)):
        raise Unsupported(f"calls {ufunc.__name__} on an array with gaps")
    loop = native.loop_of(ufunc, dtypes[:-1])
    for count, (target, *sources), (stride, *strides) in arrays.rows(t, operands):
        _run_loop(
            t, loop, [*sources, target], [str(count)], [*strides, stride or result.real.itemsize]
        )
    return result if isinstance(real, np.ndarray) else Number(real, _only_node(t, result))


def is_plain_target(t: Trace, array: Array) -> bool:
    """Returns whether a ufunc rounds into the array as it does into a new one."""
    arrays.shape_of(t, array)
    return array.real.flags.c_contiguous and min((1, *array.real.strides)) > 0


def reduce(t: Trace, ufunc: Any, array: Array, dtype: Dtype | None = None) -> Number:
    """Returns `ufunc.reduce(array, axis=None, dtype=dtype)`."""
    real = ufunc.reduce(array.real, None, dtype)
    if array.real.ndim != 1 and (array.is_loose or not arrays.is_one_row([array])):
        raise Unsupported("reduces an array with gaps")
    if array.real.ndim != 1 or not array.real.size:
        arrays.shape_of(t, array)
    array = as_array(t, array, real.dtype)
    stride = array.real.strides[0] if array.real.ndim == 1 else real.itemsize
    if stride <= 0 or not 0 < array.real.size <= BUFFER_SIZE:
        raise Unsupported("reduces an array that is reversed, empty or long")
    first, count = array.address, array.length if array.length is not None else str(array.real.size)
    if array.length is not None:
        t.guard(t.compare("ult", t.offset(count, -1), str(BUFFER_SIZE)))
    result = arrays.new_array(t, np.asarray(real))
    if ufunc.identity is None:
        t.move(result.address, first, real.itemsize)
        first, count = t.offset(first, stride), t.offset(count, -1)
    else:
        arrays.store(t, result.address, scalars.literal(ufunc.identity, real.dtype), real.dtype)
    loop = native.loop_of(ufunc, (real.dtype,) * 2)
    _run_loop(t, loop, [result.address, first, result.address], [count], [0, stride, 0])
    return Number(real, _only_node(t, result))


def run_whole(t: Trace, ufunc: Any, operands: list[Array], real: Any, sizes: list[int]) -> Any:
    """Returns the value of `real`, which is what a ufunc such as `matmul` makes of whole arrays.

    Each operand has all the axes of the ufunc's signature, whose `sizes` these are.
    """
    *inputs, result = operands
    # NumPy gives an axis of one element no stride.
    strides = [
        stride * (size != 1)
        for each in operands
        for size, stride in zip(each.real.shape, each.real.strides, strict=True)
    ]
    loop = native.loop_of(ufunc, tuple(each.real.dtype for each in inputs))
    addresses, counts = [each.address for each in operands], map(str, (1, *sizes))
    _run_loop(t, loop, addresses, [*counts], [0] * len(operands) + strides)
    return result.root if isinstance(real, np.ndarray) else Number(real, _only_node(t, result))


def _only_node(t: Trace, array: Array) -> Node:
    return arrays.load(t, array.address, array.real.dtype)


def _run_loop(
    t: Trace, loop: native.Loop, data: list[Node], counts: list[Node], strides: list[int]
) -> None:
    # Many loops clear the processor's error flags.
    t.check_float_errors()
    tables = t.words(*data), t.words(*counts), t.words(*map(str, strides))
    status = t.run(loop.function, str(loop.context), *tables, str(loop.auxiliary), kind="i32")
    # A loop may also raise without saying so, as for a negative power of an integer.
    is_quiet = t.compare("eq", t.run("PyErr_Occurred", kind="i64"), NULL)
    t.guard(t.both(t.compare("eq", status, "0", "i32"), is_quiet), role=Role.RAISE)
