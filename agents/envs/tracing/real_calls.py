"""Has a compiled path call a function of Python or NumPy itself, which is exact at its own speed.

The function has to be known to depend on its arguments alone, and these have to be plain data.
"""

import copy
import enum
import operator
import random
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from types import UnionType
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, native, scalars
from agentctl.agents.envs.tracing.boxing import Boxes, call_object
from agentctl.agents.envs.tracing.containers import entries_of, items_of
from agentctl.agents.envs.tracing.flatness import guard_flat, is_flat
from agentctl.agents.envs.tracing.reading import MAX_TUPLE, opened, read
from agentctl.agents.envs.tracing.trace import NULL, Node, Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    Array,
    Number,
    Opaque,
    Sequence,
    Table,
    Traced,
    Unread,
    is_constant,
    like,
)

# These count or pass on the items of their first argument, and look into none.
_PASSING_ON = (len, list, random.Random.choice, random.Random.choices, random.Random.sample)
# These compare items, and take an object for equal to itself even if it is NaN.
_COMPARING = ("contains", "index", "count", *(each.__name__ for each in scalars.COMPARISONS))
# The order of a set makes no difference to these.
_ORDERLESS = ("len", "sorted", "issuperset", "isdisjoint", *_COMPARING)
_MUTABLE = (np.ndarray, list, deque, dict, set)
_IMMUTABLE: tuple[type, ...] = (
    *(int, float, str, bytes, type(None), type(...), type(NotImplemented), range, slice, frozenset),
    *(type, enum.Enum, np.generic, np.dtype, np.iinfo, np.finfo, type({}.keys()), UnionType),
)


def real_value(t: Trace, value: Any) -> Any:
    """Returns the plain data that a value stands for. Its arrays cannot be written."""
    if scalars.is_number(value):
        return scalars.real_of(value)
    if isinstance(value, Unread):
        return real_value(t, opened(t, value))
    if isinstance(value, tuple):
        return like(value, (real_value(t, item) for item in value))
    if type(value) is slice:
        return slice(*real_value(t, (value.start, value.stop, value.step)))
    if isinstance(value, Array):
        return _read_only(value.real)
    if isinstance(value, Opaque) and isinstance(value.real, str):
        return value.real
    if isinstance(value, Sequence) and is_flat(value):
        real = copy.copy(value.real) if value.log else value.real
        for name, args in value.log:
            getattr(real, name)(*real_value(t, args))
        return real
    if isinstance(value, Sequence):
        items = items_of(t, value)
        limit = [items.maxlen] if value.kind is deque else []
        return value.kind([real_value(t, item) for item in items], *limit)
    if isinstance(value, Table):
        if value.kind is defaultdict:
            raise Unsupported("computes with a defaultdict")
        return value.kind({key: real_value(t, item) for key, item in entries_of(t, value).items()})
    if isinstance(value, Traced):
        name = getattr(value, "kind", type(getattr(value, "real", value))).__name__
        raise Unsupported(f"computes with a {name}")
    return value


def call_real(
    t: Trace,
    function: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] = {},
    *,
    changed: Array | None = None,
    owner: Opaque | None = None,
) -> Any:
    """Returns a function's result. It may write the array `changed`, and be a method of `owner`."""
    values = (*args, *kwargs.values())
    if is_constant(values) and not owner:
        return adopted(t, function(*args, **kwargs))
    t.refuse_if_merging()
    reals = [
        value.real if changed and value is changed else real_value(t, value) for value in values
    ]
    if changed:
        arrays.prepare_write(t, changed)
    nodes = list(map(_Arguments(t, function, values).of, values))
    first = [owner] if owner else []
    named = dict(zip(kwargs, reals[len(args) :], strict=True))
    real = function(*(each.real for each in first), *reals[: len(args)], **named)
    given = list(_mutable_parts(tuple(reals)))
    if _shares(real, given) or (not _is_plain(real) and _is_nested(reals)):
        raise Unsupported(f"gets a part of an argument back from {function.__name__}")
    t.check_float_errors()
    node = call_object(t, function, *(each.node for each in first), *nodes, names=tuple(kwargs))
    # NumPy has dealt with its own errors, and Python's functions raise for theirs.
    t.run("PyUFunc_getfperr", kind="i32")
    result = read(t, node, real, is_old=False)
    if isinstance(real, _MUTABLE) and given:
        _guard_new(t, node, real)
    return result


def adopted(t: Trace, real: Any) -> Any:
    """Returns the value of something that constants gave, and that each step gets anew."""
    if isinstance(real, np.ndarray):
        return arrays.constant_array(t, real)
    if isinstance(real, tuple):
        return like(real, (adopted(t, item) for item in real))
    if type(real) is list:
        return Sequence(list, [adopted(t, item) for item in real])
    if not isinstance(real, _IMMUTABLE):
        raise Unsupported(f"makes a {type(real).__name__}")
    return real


class _Arguments(Boxes):
    """Objects for the length of one call: containers as they are now, and arrays in place."""

    def __init__(self, t: Trace, function: Any, values: tuple[Any, ...]) -> None:
        super().__init__(t)
        self._name, first = getattr(function, "__name__", ""), values[0] if values else None
        is_look_up = function is operator.contains and getattr(first, "kind", None) is set
        # To test all its items would take far longer than the call.
        self._unseen = first if is_look_up or function in _PASSING_ON else None

    def make(self, value: Any) -> Node:
        t, value = self.t, opened(self.t, value)
        is_float = isinstance(value, Number) and scalars.dtype_of(value).kind == "f"
        if is_float and self._name in _COMPARING:
            # It is a new object here, and in Python it may be one that the container holds.
            t.guard(scalars.binary(t, operator.eq, value, value).node)
        if isinstance(value, Array) and value.node is None:
            if value.is_loose:
                raise Unsupported("passes on the values of some columns without copying them")
            return self.array_at(value, value.address, str(native.WRITEABLE))
        if isinstance(value, Sequence) and is_flat(value):
            assert value.node is not None
            if value.kind is set and value.log and self._name not in _ORDERLESS:
                raise Unsupported("goes through a set that it has changed")
            if value is not self._unseen:
                guard_flat(t, value)
            node = call_object(t, value.kind.copy, value.node) if value.log else value.node  # type: ignore[attr-defined]
            for name, args in value.log:
                call_object(t, getattr(value.kind, name), node, *map(self.of, args))
            return node
        if isinstance(value, Sequence):
            return self.sequence(value.kind, items_of(t, value))
        if isinstance(value, Table):
            return self.table(value.kind, entries_of(t, value))
        return super().make(value)

    def held(self, node: Node) -> Node:
        return node


def _guard_new(t: Trace, node: Node, real: Any) -> None:
    """Ends the path unless a result and its memory are its own, which `sum([], start)` is not."""
    t.expect(t.load(t.offset(node, native.REFERENCES), "i32"), 1, "i32")
    if isinstance(real, np.ndarray):
        base = t.field(node, native.ARRAY_BASE)
        t.guard(t.compare("eq", base, NULL), holds=real.base is None)
        if real.base is not None:
            t.guard(t.compare("eq", t.field(base, native.TYPE), t.pointer(type(real.base))))
            _guard_new(t, base, real.base)


def _is_nested(arguments: list[Any]) -> bool:
    """Returns whether an argument has a mutable item, which a result might hold another time."""
    parts = _mutable_parts(tuple(each for each in arguments if not isinstance(each, np.ndarray)))
    return any(all(part is not each for each in arguments) for part in parts)


def _is_plain(result: Any) -> bool:
    """Returns whether no object of a result's type can hold an array or a container."""
    if isinstance(result, tuple):
        return len(result) <= MAX_TUPLE and all(map(_is_plain, result))
    if isinstance(result, np.ndarray):
        return not result.dtype.hasobject
    return not isinstance(result, _MUTABLE)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _shares(result: Any, given: list[Any]) -> bool:
    """Returns whether a result holds one of the `given` containers, or a view of such an array."""
    return any(part is other for part in _mutable_parts(result) for other in given)


def _mutable_parts(value: Any) -> Iterator[Any]:
    if isinstance(value, _MUTABLE):
        yield value
    # A view that is empty now shares no memory, but may in the next step.
    if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        yield from _mutable_parts(value.base)
    if isinstance(value, list | deque | dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in scalars.DTYPES:
                yield from _mutable_parts(item)
