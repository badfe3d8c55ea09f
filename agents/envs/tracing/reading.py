"""Reads Python's own objects into values, with a guard for all that the path then relies on."""

import enum
import random
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.arrays import guard_flag, only_element
from agentctl.agents.envs.tracing.trace import NULL, Node, Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Function,
    Instance,
    Method,
    Number,
    Opaque,
    Sequence,
    Table,
    Traced,
    Unread,
    like,
)

MAX_TUPLE = 32
# These never change, so a path insists on the very object.
_CONSTANTS = (
    *(type(None), type(...), type, enum.Enum, types.ModuleType, np.ufunc, type(np.sum)),
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(property, staticmethod, classmethod, np.finfo),
)
# So does it on these, or on one that is equal.
_EQUAL_CONSTANTS = (range, slice, frozenset, bytes)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Functions and objects of these packages are taken whole, and never traced into.
LIBRARIES = ("numpy", "pandas", "scipy", "torch", "jax", "numba", "matplotlib", "copy")
_EQUAL = 2


def package_of(thing: Any) -> str:
    return (getattr(thing, "__module__", None) or "").partition(".")[0]


def is_plain_class(kind: type) -> bool:
    """Returns whether all that the class's objects hold is in their `__dict__`."""
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    maker: object = kind.__new__
    is_python = maker is object.__new__ and bool(kind.__dictoffset__) and not has_slots
    return kind is types.SimpleNamespace or (is_python and package_of(kind) not in LIBRARIES)


def read(t: Trace, node: Node, real: Any, *, is_old: bool = True) -> Any:
    """Returns the value of the object at `node`, which is now `real`."""
    kind = type(real)
    is_bound = isinstance(real, types.BuiltinFunctionType) and type(real.__self__) in GENERATORS
    # Cython's functions have a class of their own, for each of its versions.
    is_function = kind is types.FunctionType or kind.__name__ == "cython_function_or_method"
    is_library = is_function and package_of(real) in LIBRARIES
    if isinstance(real, _CONSTANTS) or is_library or kind.__name__ == "_tuplegetter":
        t.guard(t.compare("eq", node, t.pointer(real)))
        if is_bound:
            return Method(read_known(t, real.__self__), real.__name__)
        return real
    if known := t.objects.get(id(real)):
        t.guard(t.compare("eq", node, known.node))
        return known
    t.guard(t.compare("eq", t.field(node, native.TYPE), t.pointer(kind)))
    if kind in scalars.DTYPES:
        return _number(t, node, real)
    if kind in _EQUAL_CONSTANTS or isinstance(real, np.dtype):
        return _equal_constant(t, node, real)
    if kind is np.ndarray and real.dtype in scalars.LLVM_TYPES and real.flags.aligned:
        return _array(t, node, real, is_old=is_old)
    if (kind is tuple and len(real) <= MAX_TUPLE) or (isinstance(real, tuple) and is_named(kind)):
        t.expect(t.field(node, native.SIZE), len(real))
        places = (t.field(node, native.TUPLE_ITEMS + native.WORD * at) for at in range(len(real)))
        return like(real, (read(t, at, item) for at, item in zip(places, real, strict=True)))
    if kind is types.MethodType:
        return _method(t, node, real)
    if kind is types.FunctionType:
        return Function(real, node)
    if kind in (dict, OrderedDict, defaultdict):
        return table_at(t, node, real)
    if kind in (list, deque, set, tuple):
        t.objects[id(real)] = Sequence(kind, node=node, real=real)
    elif is_plain_class(kind) or kind is random.Random:
        attributes = table_at(t, t.borrow("PyObject_GenericGetDict", node, NULL), vars(real))
        t.objects[id(real)] = Instance(kind, attributes, node, real)
    return t.objects.get(id(real)) or Opaque(real, node)


def read_known(t: Trace, real: Any) -> Any:
    """Returns the value of an object that a constant holds, and that is the same in every step."""
    return read(t, t.pointer(real), real)


def is_named(kind: type) -> bool:
    """Returns whether it is the class of a named tuple, whose objects hold nothing else."""
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and not kind.__dictoffset__


def opened(t: Trace, value: Any) -> Any:
    """Returns an item of a container as a value."""
    return read(t, value.pointer(), value.real) if isinstance(value, Unread) else value


def unread(real: Any, pointer: Any, *args: Any) -> Unread:
    return Unread(real, cache(partial(pointer, *args)))


def constant(t: Trace, value: Any) -> Any:
    """Returns the real value of something immutable, which the path then insists on."""
    if isinstance(value, tuple):
        return like(value, (constant(t, item) for item in value))
    if type(value) is slice:
        return slice(*constant(t, (value.start, value.stop, value.step)))
    if isinstance(value, Opaque) and isinstance(value.real, str):
        return _equal_constant(t, value.node, value.real)
    if isinstance(value, Array) and not value.real.ndim:
        raise Unsupported("needs an array as a constant")
    if isinstance(value := scalars.constant_number(t, value), Traced):
        raise Unsupported(f"needs a {type(value).__name__.lower()} as a constant")
    return value


def as_index(t: Trace, value: Any) -> Any:
    """Returns what Python takes a value for as an index: an int."""
    if isinstance(value, Array):
        value.real.__index__()
        value = only_element(t, value)
    if isinstance(value, enum.IntEnum):
        return int(value)
    if not isinstance(scalars.real_of(value := scalars.settled(t, value)), int | np.integer):
        raise Unsupported("needs an integer")
    return scalars.converted(t, value, int)


def table_at(t: Trace, node: Node, real: dict[Any, Any]) -> Table:
    table: Table = t.objects.setdefault(id(real), Table(type(real), {}, node, real))
    t.guard(t.compare("eq", node, table.node or NULL))
    return table


def item_of(t: Trace, table: Table, key: Hashable) -> Any:
    """Returns what a table holds for a constant key, maybe unread, or MISSING."""
    if key in table.changes or table.node is None:
        return table.changes.get(key, MISSING)
    table.looked_up.add(key)
    if is_fixed := key not in t.context.varying:
        t.assumed.add(key)
    node = t.ask("PyDict_GetItem", table.node, t.pointer(key), may_be_fixed=is_fixed)
    return found_at(t, node, dict.get(table.real, key, MISSING))


def found_at(t: Trace, node: Node, real: Any) -> Any:
    """Returns what a look-up has found at `node`, unread, or MISSING."""
    t.guard(t.compare("ne", node, NULL), real is not MISSING)
    return MISSING if real is MISSING else Unread(real, lambda: node)


def look_up(t: Trace, table: Table, key: Hashable) -> Any:
    return opened(t, item_of(t, table, key))


def write(t: Trace, table: Table, key: Hashable, value: Any) -> None:
    if t.condition:
        t.overwritten.append((table, key, table.changes.get(key, MISSING)))
    if table.node is not None:
        t.context.varying.add(key)
    table.changes[key] = value


def class_member(t: Trace, kind: type, name: str) -> Any:
    """Returns what a class or its bases hold under a name, or MISSING."""
    return opened(t, found_at(t, member_node(t, kind, name), real_member(kind, name)))


def member_node(t: Trace, kind: type, name: str) -> Node:
    return t.ask("_PyType_Lookup", t.pointer(kind), t.pointer(name))


def real_member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def fixed_member(t: Trace, kind: type, name: str) -> Any:
    """Returns the real member of a class, or MISSING, which the path then insists on."""
    real = real_member(kind, name)
    node = NULL if real is MISSING else str(id(t.context.kept.setdefault(id(real), real)))
    t.guard(t.compare("eq", member_node(t, kind, name), node))
    return real


def _number(t: Trace, node: Node, real: Any) -> Number:
    dtype = scalars.dtype_of(real)
    if dtype.kind == "b":
        return Number(real, t.compare("eq", node, t.pointer(type(real)(True))))
    if type(real) is not int:
        return Number(real, t.field(node, native.NUMBER, scalars.llvm_type(dtype)))
    if abs(real) >= 2**62:
        raise Unsupported("reads an integer beyond 62 bits")
    # It gives the nearest word for an integer that is too large.
    number = t.ask("PyNumber_AsSsize_t", node, NULL)
    t.guard(t.compare("sge", t.offset(number, 2**62), "0"))
    return Number(real, number)


def _equal_constant(t: Trace, node: Node, real: Any) -> Any:
    t.expect(
        t.ask("PyObject_RichCompareBool", node, t.pointer(real), str(_EQUAL), kind="i32"), 1, "i32"
    )
    return real


def _array(t: Trace, node: Node, real: np.ndarray, *, is_old: bool) -> Array:
    code = t.field(t.field(node, native.ARRAY_DTYPE), native.DTYPE_CODE, "i16")
    t.expect(code, native.dtype_code(real.dtype), "i16")
    t.expect(t.field(node, native.ARRAY_NDIM, "i32"), real.ndim, "i32")
    guard_flag(t, node, native.ALIGNED)
    length = None
    for axis, (size, stride) in enumerate(zip(real.shape, real.strides, strict=True)):
        found = t.field(t.field(node, native.ARRAY_SHAPE), native.WORD * axis)
        if axis:
            t.expect(found, size)
        else:
            length = found
        t.expect(t.field(t.field(node, native.ARRAY_STRIDES), native.WORD * axis), stride)
    return Array(real, t.field(node, native.ARRAY_DATA), length, node, is_old=is_old)


def _method(t: Trace, node: Node, real: Any) -> Method:
    owner = read(t, t.ask("PyMethod_Self", node), real.__self__)
    function, name = t.ask("PyMethod_Function", node), getattr(real.__func__, "__name__", "")
    kind = type(real.__self__)
    if kind in GENERATORS and getattr(kind, name, None) is real.__func__:
        t.guard(t.compare("eq", function, t.pointer(real.__func__)))
        return Method(owner, name)
    return Method(owner, read(t, function, real.__func__))
