"""NumPy's sums, means, deviations and extremes, in the steps and the order that NumPy takes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, scalars, ufuncs
from agentctl.agents.envs.tracing.reading import constant
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.ufuncs import to_array
from agentctl.agents.envs.tracing.values import Array, Number

# Among so many numbers, a path chooses by itself.
MAX_CHOSEN = 16
_LIMITS = (np.maximum, operator.lt, 1e18), (np.minimum, operator.gt, -1e18)
_sum_along = np.add.reduce


def _whole(t: Trace, value: Any, axis: Any) -> Array:
    """Returns an array, if `axis` stands for all of it."""
    if _axis(t, array := to_array(t, value), axis) is not None:
        raise Unsupported("reduces along an axis")
    return array


def _axis(t: Trace, array: Array, axis: Any) -> int | None:
    """Returns the axis, or None if that stands for all of the array."""
    if (found := constant(t, axis)) is None or (array.real.ndim == 1 and found in (0, -1)):
        return None
    if type(found) is not int or array.real.ndim < 2:
        raise Unsupported("reduces along these axes")
    return found


def _reduce(ufunc: Any, t: Trace, value: Any, axis: Any = None) -> Any:
    return ufuncs.reduce(t, ufunc, _whole(t, value, axis))


def _average(t: Trace, array: Array, axis: int | None, less: int = 0, keeps: bool = False) -> Any:
    """Returns the sum by the count `less` a number. The result `keeps` an axis, if asked to."""
    dtype = None if array.real.dtype.kind == "f" else scalars.FLOAT
    if axis is not None:
        if (size := arrays.shape_of(t, array)[axis] - less) <= 0:
            raise Unsupported("averages over too few numbers")
        sums = call_real(t, _sum_along, (array, axis, dtype, None, keeps))
        return to_array(t, ufuncs.apply(t, np.divide, sums, np.int64(size)), sums.real.dtype)
    total = ufuncs.reduce(t, np.add, array, dtype)
    count = arrays.length_of(array) if array.real.ndim == 1 else array.real.size
    count = scalars.binary(t, operator.sub, count, less)
    if scalars.real_of(count) <= 0:
        raise Unsupported("averages over too few numbers")
    if isinstance(count, Number):
        t.guard(t.compare("sgt", count.node, "0"))
    quotient = scalars.binary(t, operator.truediv, total, scalars.converted(t, count, np.int64))
    return scalars.converted(t, quotient, type(total.real))


def _mean(t: Trace, value: Any, axis: Any = None) -> Any:
    return _average(t, array := to_array(t, value), _axis(t, array, axis))


def _variance(t: Trace, value: Any, axis: Any = None, *, ddof: Any = 0) -> Any:
    axis = _axis(t, array := to_array(t, value), axis)
    if type(ddof) is not int or ddof < 0:
        raise Unsupported("takes this variance")
    # A real ufunc takes any length, where the loop of ours would make a path for each.
    is_any_length = array.length is not None and not t.is_fixed(array.length) and not array.base
    # It would also warn in other words than `var`, so it must have nothing to warn of.
    for ufunc, op, limit in _LIMITS if is_any_length else ():
        is_within = scalars.binary(t, op, ufuncs.reduce(t, ufunc, array), limit)
        if not t.fork(is_within.node, is_within.real):
            raise Unsupported("takes the variance of huge numbers")

    def apply(ufunc: Any, *args: Any) -> Array:
        found = call_real(t, ufunc, args) if is_any_length else ufuncs.apply(t, ufunc, *args)
        return to_array(t, found)

    deviations = apply(np.subtract, array, _average(t, array, axis, keeps=True))
    return _average(t, apply(np.multiply, deviations, deviations), axis, ddof)


def _deviation(t: Trace, *args: Any, **kwargs: Any) -> Any:
    return ufuncs.apply(t, np.sqrt, _variance(t, *args, **kwargs))


def _place_of_best(op: Any, t: Trace, value: Any, axis: Any = None) -> Any:
    """Returns `argmax` for `operator.gt`, and `argmin` for `operator.lt`."""
    array = _whole(t, value, axis)
    if not 0 < array.real.size <= MAX_CHOSEN or np.isnan(array.real).any():
        raise Unsupported("looks for the best of many numbers, or among NaNs")
    numbers = list(arrays.elements(t, array))
    for number in numbers:
        t.guard(scalars.binary(t, operator.eq, number, number).node)
    best, place = numbers[0], np.intp(0)
    for at, number in enumerate(numbers[1:], 1):
        wins = scalars.binary(t, op, number, best)
        best, place = (
            scalars.choose(t, wins, number, best),
            scalars.choose(t, wins, np.intp(at), place),
        )
    return place


_UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}
# Each is both a function and a method.
FAST: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduce, ufunc) for name, ufunc in _UFUNCS.items()},
    "argmax": partial(_place_of_best, operator.gt),
    "argmin": partial(_place_of_best, operator.lt),
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
}
