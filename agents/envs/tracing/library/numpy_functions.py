"""NumPy's functions and array methods. A path does the FAST ones itself, and calls the REAL."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, operators, scalars, subscripts, ufuncs
from agentctl.agents.envs.tracing.library import linear_algebra, reductions
from agentctl.agents.envs.tracing.reading import constant
from agentctl.agents.envs.tracing.real_calls import adopted, call_real, real_value
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.ufuncs import to_array
from agentctl.agents.envs.tracing.values import Array, Sequence

Handler = Callable[..., Any]
_CLIP = np._core.umath.clip  # type: ignore[attr-defined]


def _array(t: Trace, value: Any, dtype: Any = None, *, copy: Any = True) -> Array:
    array = to_array(t, value, dtype)
    is_new = array is not value
    return array if is_new or not constant(t, copy) else arrays.cast(t, array, array.real.dtype)


def _astype(t: Trace, value: Any, dtype: Any, *, copy: Any = True) -> Any:
    dtype = np.dtype(constant(t, dtype))
    if scalars.is_number(value):
        return convert(t, dtype.type, value)
    is_kept = not constant(t, copy) and value.real.dtype == dtype
    return value if is_kept else arrays.cast(t, value, dtype)


def convert(t: Trace, kind: type, value: Any = 0) -> Any:
    """Returns `kind(value)`, for a type of number."""
    if kind is bool:
        return operators.truth(t, value)
    if kind not in scalars.DTYPES:
        raise Unsupported(f"computes with {kind.__name__}")
    if isinstance(value, Array):
        arrays.shape_of(t, value)
        if isinstance(kind(value.real), np.ndarray):
            return _astype(t, value, kind, copy=False)
        value = arrays.only_element(t, value)
    return (
        scalars.converted(t, value, kind)
        if scalars.is_number(value)
        else call_real(t, kind, (value,))
    )


def _item(t: Trace, value: Any) -> Any:
    number = arrays.only_element(t, value) if isinstance(value, Array) else value
    return scalars.converted(t, number, type(scalars.real_of(number).item()))


def _tolist(t: Trace, value: Any) -> Any:
    if not (isinstance(value, Array) and value.real.ndim):
        return _item(t, value)
    return Sequence(list, [_tolist(t, part) for part in subscripts.items(t, value)])


def _copy(t: Trace, value: Any, order: Any = "C") -> Any:
    if not isinstance(value, Array):
        return value
    return arrays.cast(t, value, value.real.dtype, constant(t, order))


def _viewing(function: Any) -> Handler:
    """Returns the handler of a function that gives a view, or else a copy in C's order."""

    def handler(t: Trace, value: Any, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ in ("squeeze", "transpose", "flip") and not isinstance(value, Array):
            # NumPy's scalars stay scalars.
            is_scalar = scalars.is_number(value) and not (args or kwargs or function is np.flip)
            if is_scalar and isinstance(
                scalars.real_of(value := scalars.settled(t, value)), np.generic
            ):
                return value
            raise Unsupported(f"calls {function.__name__} on something other than an array")
        array, args = to_array(t, value), constant(t, args)
        kwargs = {key: constant(t, each) for key, each in kwargs.items()}
        arrays.shape_of(t, array)
        if "order" in kwargs or (function in (np.ravel, np.ndarray.ravel) and args):
            raise Unsupported("reads an array in another order")
        if (real := function(array.real, *args, **kwargs)) is array.real:
            return array
        if not np.may_share_memory(real, array.real) or array.is_loose:
            array = _copy(t, array)
            real = function(array.real, *args, **kwargs)
        if not (isinstance(real, np.ndarray) and np.may_share_memory(real, array.real)):
            raise Unsupported(f"calls {function.__name__} in this way")
        return arrays.view(t, array, real)

    return handler


def _flatten(t: Trace, value: Any) -> Array:
    array = to_array(t, value)
    arrays.shape_of(t, array)
    result = arrays.new_array(t, array.real.flatten())
    arrays.fill(t, arrays.view(t, result, result.real.reshape(array.real.shape)), array)
    return result


def _filled(function: Any) -> Handler:
    def handler(t: Trace, shape: Any, *args: Any, **kwargs: Any) -> Any:
        if function.__name__.endswith("_like"):
            shape = real_value(t, example := to_array(t, shape))
            arrays.shape_of(t, example)
        else:
            shape = constant(
                t, tuple(subscripts.iterate(t, shape)) if isinstance(shape, Sequence) else shape
            )
        return adopted(
            t, function(shape, *constant(t, args), **{k: constant(t, v) for k, v in kwargs.items()})
        )

    return handler


def _full(function: Any) -> Handler:
    def handler(t: Trace, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
        if not scalars.is_number(number := scalars.settled(t, fill_value)):
            raise Unsupported("fills an array with another")
        array: Array = _filled(function)(t, shape, scalars.real_of(number), dtype)
        arrays.fill(t, array, arrays.of_number(t, number, array.real.dtype))
        return array

    return handler


def _round(t: Trace, value: Any, decimals: Any = 0) -> Any:
    value = scalars.settled(t, value) if scalars.is_number(value) else to_array(t, value)
    is_float = np.asarray(real_value(t, value)).dtype.kind == "f"
    is_usual = not isinstance(value, Array) or (value.real.ndim == 1 and value.real.size > 1)
    if not (is_float and is_usual and type(decimals) is int and 0 <= decimals <= 8):
        raise Unsupported("rounds in this way")
    if not decimals:
        return ufuncs.apply(t, np.rint, value)
    whole = ufuncs.apply(t, np.rint, ufuncs.apply(t, np.multiply, value, 10.0**decimals))
    return ufuncs.apply(t, np.divide, whole, 10.0**decimals)


def _round_number(t: Trace, number: Any, ndigits: Any) -> Any:
    """Returns Python's `round` of one of NumPy's floats, which rounds as NumPy does."""
    if not isinstance(scalars.real_of(number := scalars.settled(t, number)), np.floating):
        raise Unsupported("rounds a number of Python's")
    return _round(t, number, ndigits)


def _where(t: Trace, condition: Any, x: Any, y: Any, /) -> Array:
    values = [
        scalars.settled(t, each) if scalars.is_number(each) else to_array(t, each)
        for each in (condition, x, y)
    ]
    result = arrays.new_array(t, np.where(*(real_value(t, value) for value in values)))
    shape, dtype = result.real.shape, result.real.dtype
    if result.real.size > reductions.MAX_CHOSEN:
        raise Unsupported("chooses among many numbers")
    columns = [
        arrays.elements(t, arrays.view(t, value, np.broadcast_to(value.real, shape)))
        if isinstance(value, Array)
        else itertools.repeat(value)
        for value in values
    ]
    for place, (test, *sides) in zip(np.ndindex(shape), zip(*columns, strict=False), strict=False):
        a, b = (scalars.node_as(t, side, dtype) for side in sides)
        node = t.select(scalars.node_as(t, test, scalars.BOOL), a, b, scalars.llvm_type(dtype))
        arrays.store(t, arrays.address_at(t, result, place), node, dtype)
    return result


def _clip(t: Trace, value: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    low, high = bounds.pop("min", a_min), bounds.pop("max", a_max)
    if bounds or (low is None and high is None):
        raise Unsupported("calls clip in this way")
    if scalars.is_number(value):
        # Unlike a ufunc, it first makes an array of a Python number.
        value = scalars.settled(t, value)
        value = scalars.converted(t, value, scalars.dtype_of(value).type)
    if low is None or high is None:
        return ufuncs.apply(
            t, *((np.minimum, value, high) if low is None else (np.maximum, value, low))
        )
    return ufuncs.apply(t, _CLIP, value, low, high)


def _join(t: Trace, parts: list[Array], real: np.ndarray, axis: int, widths: list[int]) -> Array:
    result, start = arrays.new_array(t, real), 0
    for part, width in zip(parts, widths, strict=True):
        place = result.real.swapaxes(0, axis)[start : start + width].swapaxes(0, axis)
        place = place.squeeze(axis) if part.real.ndim < place.ndim else place
        arrays.fill(t, arrays.view(t, result, place), part)
        start += width
    return result


def _joining(function: Any) -> Handler:
    def handler(t: Trace, values: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
        parts = [to_array(t, value) for value in subscripts.iterate(t, values)]
        shapes, axis = [arrays.shape_of(t, part) for part in parts], constant(t, axis)
        if function is np.hstack and all(len(shape) < 2 for shape in shapes):
            real = np.hstack([part.real for part in parts], dtype=constant(t, dtype))
        elif function is np.hstack or axis is None:
            raise Unsupported("joins arrays in this way")
        else:
            real = function([part.real for part in parts], axis, dtype=constant(t, dtype))
        widths = [shape[axis] if len(shape) == real.ndim else 1 for shape in shapes]
        return _join(t, parts, real, axis, widths)

    return handler


def _append(t: Trace, array: Any, values: Any) -> Any:
    # NumPy's versions differ in the dtype that a Python number gives, and some warn of it.
    dtype = np.append(real_value(t, array), real_value(t, values)).dtype
    joined = FAST[np.concatenate](t, (FAST[np.ravel](t, array), FAST[np.ravel](t, values)))
    if joined.real.dtype != dtype:
        raise Unsupported("appends a number of another type")
    return joined


def _roll(t: Trace, value: Any, shift: Any, axis: Any = None) -> Any:
    array = to_array(t, value)
    is_along_first = constant(t, axis) in ((0, None) if array.real.ndim == 1 else (0,))
    if not (is_along_first and array.real.size and arrays.is_index(shift)):
        raise Unsupported("rolls an array in this way")
    cut = -int(constant(t, shift)) % arrays.shape_of(t, array)[0]
    parts = [arrays.view(t, array, part) for part in (array.real[cut:], array.real[:cut])]
    real = np.roll(array.real, -cut, 0)
    return _join(t, parts, real, 0, [len(part.real) for part in parts])


def _difference(t: Trace, value: Any) -> Any:
    array = to_array(t, value)
    if array.real.ndim != 1 or array.real.dtype.kind == "b":
        raise Unsupported("takes this difference")
    later, earlier = (arrays.get_item(t, array, part) for part in (slice(1, None), slice(-1)))
    return ufuncs.apply(t, np.subtract, later, earlier)


def _split(function: Any) -> Handler:
    def handler(t: Trace, array: Any, sections: Any, axis: Any = 0) -> Sequence:
        if not isinstance(array, Array):
            raise Unsupported("splits something other than an array")
        arrays.shape_of(t, array)
        if isinstance(sections, Sequence):
            sections = tuple(subscripts.iterate(t, sections))
        parts = function(array.real, constant(t, sections), constant(t, axis))
        return Sequence(list, [arrays.view(t, array, part) for part in parts])

    return handler


def _fill(t: Trace, array: Array, value: Any) -> None:
    subscripts.set_item(t, array, ..., value)


def _shape(t: Trace, value: Any) -> tuple[int, ...]:
    return () if scalars.is_number(value) else arrays.shape_of(t, to_array(t, value))


_BOTH: dict[str, Handler] = {
    **reductions.FAST,
    "clip": _clip,
    "round": _round,
}
_VIEWS = ("reshape", "ravel", "squeeze", "transpose", "swapaxes")
FAST: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _BOTH.items()},
    **{getattr(np, name): _viewing(getattr(np, name)) for name in _VIEWS},
    **{function: _viewing(function) for function in (np.expand_dims, np.flip)},
    **{function: _viewing(function) for function in (np.flipud, np.fliplr, np.rot90)},
    **{function: _joining(function) for function in (np.concatenate, np.stack, np.hstack)},
    **{function: _filled(function) for function in (np.zeros, np.ones, np.eye, np.arange)},
    **{function: _filled(function) for function in (np.zeros_like, np.ones_like)},
    **{function: _full(function) for function in (np.full, np.full_like)},
    **{function: _split(function) for function in (np.split, np.array_split)},
    np.around: _round,
    round: _round_number,
    np.where: _where,
    # Whatever they would hold is as good as zeros.
    np.empty: _filled(np.zeros),
    np.empty_like: _filled(np.zeros_like),
    np.amin: _BOTH["min"],
    np.amax: _BOTH["max"],
    np.array: _array,
    np.asarray: to_array,
    np.asanyarray: to_array,
    np.atleast_1d: _viewing(np.atleast_1d),
    np.copy: _array,
    np.append: _append,
    np.roll: _roll,
    np.diff: _difference,
    **linear_algebra.FAST,
    np.shape: _shape,
    np.ndim: lambda t, value: len(_shape(t, value)),
    np.size: lambda t, value: int(np.prod(_shape(t, value))),
    np.isscalar: lambda t, value: scalars.is_number(value) or np.isscalar(real_value(t, value)),
}
FAST_METHODS: dict[str, Handler] = {
    **_BOTH,
    **{name: _viewing(getattr(np.ndarray, name)) for name in _VIEWS},
    "astype": _astype,
    "dot": linear_algebra.FAST[np.dot],
    "copy": _copy,
    "fill": _fill,
    "flatten": _flatten,
    "item": _item,
    "tolist": _tolist,
}
_REAL_NAMES = """all allclose amax amin any append arange argmax argmin argsort argwhere around
    array array_equal average bincount can_cast clip column_stack concatenate convolve corrcoef
    count_nonzero cov cross cumprod cumsum delete diag diff digitize dot dtype einsum finfo
    flatnonzero full full_like hstack iinfo inner insert interp isclose isin issubdtype linspace max
    mean median min nan_to_num nanmax nanmean nanmin nansum nonzero outer pad percentile polyval
    prod ptp quantile ravel_multi_index repeat result_type roll round searchsorted select sort stack
    std sum take tile trace tril triu unique unravel_index var vstack where"""
REAL = frozenset(
    [getattr(np, name) for name in _REAL_NAMES.split()]
    + [getattr(np.linalg, name) for name in ("norm", "det", "inv", "solve")]
)
REAL_METHODS = frozenset(
    """all any argmax argmin argsort astype clip cumprod cumsum dot flatten item max mean min
    nonzero prod repeat round searchsorted std sum take tolist trace var""".split()  # noqa: SIM905
)
