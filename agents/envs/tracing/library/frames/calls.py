"""What the tracer does for the stand-ins' primitives, and for NumPy's functions on stand-ins."""

import datetime
import inspect
from functools import partial
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, native, scalars
from agentctl.agents.envs.tracing.attributes import get_attribute
from agentctl.agents.envs.tracing.boxing import Boxes, StandIn
from agentctl.agents.envs.tracing.library.frames import primitives
from agentctl.agents.envs.tracing.library.frames.stand_ins import is_pandas
from agentctl.agents.envs.tracing.reading import constant, package_of
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import Array, Instance, Opaque, Sequence

_CELLS = (str, datetime.date, datetime.timedelta)
# NumPy leaves these to a series's own method, with these arguments.
_METHODS: dict[Any, tuple[str, dict[str, Any]]] = {
    **{getattr(np, name): (name, {}) for name in ("sum", "mean", "min", "max")},
    **{getattr(np, name): (name, {"ddof": 0}) for name in ("std", "var")},
    np.abs: ("abs", {}),
}
# These take nothing but the values.
_OF_VALUES = (np.concatenate, np.hstack, np.vstack, np.stack, np.append, np.dot, np.diff)


def is_for_pandas(function: Any, args: tuple[Any, ...]) -> bool:
    """Returns whether it is a call of NumPy on a pandas object, or on a list that has one."""
    is_numpys = isinstance(function, np.ufunc) or package_of(function) == "numpy"
    return is_numpys and any(map(_has_part, args))


def call_numpy(t: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in (np.array, np.asarray) and _is_part(args[0]):
        return _array(t, *args, copy=function is np.array, **kwargs)
    if function in _METHODS and len(args) == 1 and not kwargs and _is_part(args[0]):
        name, options = _METHODS[function]
        return t.call(get_attribute(t, args[0], name), **options)
    if function in (np.array, *_OF_VALUES):
        return t.call(function, *(_values(t, arg) for arg in args), **kwargs)
    raise Unsupported(f"calls {function.__name__} on a pandas object")


def _is_part(value: Any) -> bool:
    if isinstance(value, Instance):
        return issubclass(value.kind, StandIn)
    return isinstance(value, Opaque) and is_pandas(value.real)


def _has_part(value: Any) -> bool:
    return any(map(_is_part, _listed(value) or (value,)))


def _listed(value: Any) -> Any:
    return value.items if isinstance(value, Sequence) else value if type(value) is tuple else None


def _array(t: Trace, part: Any, dtype: Any = None, *, copy: Any) -> Any:
    return t.call(get_attribute(t, part, "_s_array"), dtype, copy)


def _values(t: Trace, value: Any) -> Any:
    if _has_part(value) and not _is_part(value):
        return tuple(_values(t, item) for item in _listed(value))
    return _array(t, value, copy=False) if _is_part(value) else value


def _loose(t: Trace, array: Array) -> Array:
    real = array.real.view()
    real.flags.writeable = False
    loose = arrays.view(t, array, real)
    loose.is_loose = True
    return loose


def _sealed(t: Trace, array: Array) -> Array:
    node = Boxes(t).of(arrays.cast(t, array, array.real.dtype))
    place = t.offset(node, native.ARRAY_FLAGS)
    flags = t.value(f"and i32 $0, {~native.WRITEABLE}", "i32", t.load(place, "i32"))
    t.store(place, flags, "i32")
    return Array(primitives.sealed(array.real), t.field(node, native.ARRAY_DATA), node=node)


def _object_at(t: Trace, values: Opaque, position: Any) -> Any:
    found = call_real(t, primitives.object_at, (position,), owner=values)
    if not (scalars.is_number(found) or isinstance(getattr(found, "real", found), _CELLS)):
        raise Unsupported("reads a cell that is no number, text or date")
    return found


def _reduced(t: Trace, values: Array, *args: Any) -> Any:
    if values.is_loose:
        values = arrays.cast(t, values, values.real.dtype)
    return call_real(t, primitives.reduced, (values, *args))


def _ask_schema(method: Any, t: Trace, schema: Instance, *args: Any) -> Any:
    assert schema.node is not None
    t.guard(t.compare("eq", schema.node, t.pointer(schema.real)))
    return method(schema.real, *constant(t, args))


FAST: dict[Any, Any] = {
    primitives.loose: _loose,
    primitives.sealed: _sealed,
    primitives.object_at: _object_at,
    primitives.reduced: _reduced,
    primitives.takes_row_first: lambda t, *args: primitives.takes_row_first(*constant(t, args)),
    **{
        method: partial(_ask_schema, method)
        for name, method in vars(primitives.Schema).items()
        if inspect.isfunction(method) and not name.startswith("_")
    },
}
