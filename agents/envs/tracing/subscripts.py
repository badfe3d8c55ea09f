"""The items of traced values: their number, reading and writing one, and looping over all."""

import enum
import operator
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, containers, ufuncs
from agentctl.agents.envs.tracing.attributes import special_method, type_of
from agentctl.agents.envs.tracing.reading import (
    as_index,
    constant,
    opened,
    write,
)
from agentctl.agents.envs.tracing.real_calls import call_real, real_value
from agentctl.agents.envs.tracing.scalars import is_number
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Iteration,
    Opaque,
    Sequence,
    Table,
)


def length(t: Trace, value: Any) -> Any:
    if method := special_method(t, value, "__len__"):
        return t.call(method)
    if isinstance(value, Array):
        return arrays.length_of(value)
    if isinstance(value, Sequence) and value.kind is not set:
        return containers.length_of(t, value)
    if isinstance(value, Table):
        return len(containers.keys_of(t, value))
    return len(value) if isinstance(value, tuple) else call_real(t, len, (value,))


def get_item(t: Trace, owner: Any, key: Any) -> Any:
    if method := special_method(t, owner, "__getitem__"):
        return t.call(method, key)
    if isinstance(owner, Array):
        with suppress(Unsupported):
            return arrays.get_item(t, owner, _as_key(key))
    elif isinstance(owner, Table):
        return opened(t, _found(t, owner, key))
    elif isinstance(owner, Sequence) and type(key) is slice:
        return containers.get_slice(t, owner, key)
    elif isinstance(owner, Sequence):
        return opened(t, containers.get_item(t, owner, as_index(t, key)))
    elif isinstance(owner, tuple):
        is_slice = type(key) is slice
        return owner[constant(t, key)] if is_slice else containers.pick(t, owner, as_index(t, key))
    elif isinstance(owner, type) and not isinstance(owner, enum.EnumType):
        raise Unsupported("subscripts a class")
    return call_real(t, operator.getitem, (owner, key))


def _as_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_as_key, key))
    if type(key) is slice:
        return slice(*_as_key((key.start, key.stop, key.step)))
    return int(key) if isinstance(key, enum.IntEnum) else key


def _found(t: Trace, table: Table, key: Any) -> Any:
    if (found := containers.find(t, table, key)) is not MISSING:
        return found
    raise Unsupported(
        "adds a key to a defaultdict" if table.kind is defaultdict else "raises KeyError"
    )


def set_item(t: Trace, owner: Any, key: Any, value: Any) -> None:
    if method := special_method(t, owner, "__setitem__"):
        t.call(method, key, value)
    elif isinstance(owner, Table):
        write(t, owner, constant(t, key), value)
    elif isinstance(owner, Sequence) and type(key) is not slice:
        containers.change(t, owner, "__setitem__", constant(t, as_index(t, key)), value)
    elif not isinstance(owner, Array):
        raise Unsupported(f"assigns to a part of a {type_of(t, owner).__name__}")
    else:
        with suppress(Unsupported):
            return _set_elements(t, owner, _as_key(key), value)
        call_real(t, operator.setitem, (owner, key, value), changed=owner)
    return None


def _set_elements(t: Trace, array: Array, key: Any, value: Any) -> None:
    target, is_scalar = arrays.indexed(t, array, key)
    dtype = array.real.dtype
    if is_scalar:
        # NumPy takes less for one element than for a slice.
        np.zeros(1, dtype)[0] = real_value(t, value)
    if is_number(value) and target.real.size == 1:
        arrays.assign_number(t, target, value)
    elif is_number(value):
        arrays.assign(t, target, arrays.of_number(t, value, dtype))
    else:
        source = value if isinstance(value, Array) else ufuncs.as_array(t, value, dtype)
        arrays.assign(t, target, source)


def items(t: Trace, value: Any) -> Iterable[Any]:
    """Returns what a loop over the value meets, maybe unread."""
    if isinstance(value, Sequence):
        found: Iterable[Any] = containers.items_of(t, value)
        return found
    if isinstance(value, Iteration):
        return value.values
    if isinstance(value, Table):
        return containers.keys_of(t, value)
    if isinstance(value, Array):
        if (count := arrays.shape_of(t, value)[0]) > containers.MAX_ITEMS:
            raise Unsupported(f"goes through {count:,} items")
        return (arrays.get_item(t, value, index) for index in range(count))
    if method := special_method(t, value, "__iter__"):
        return items(t, t.call(method))
    is_listed = isinstance(value, tuple | range | str | enum.EnumType | type({}.keys()))
    if not (is_listed or isinstance(value, Opaque)):
        raise Unsupported(f"goes through a {type_of(t, value).__name__}")
    return constant(t, value) if isinstance(value, Opaque) else value  # type: ignore[no-any-return]


def iterate(t: Trace, value: Any) -> Iterable[Any]:
    return (opened(t, item) for item in items(t, value))


def extend(t: Trace, sequence: Sequence, values: Any) -> None:
    for item in list(items(t, values)):
        containers.change(t, sequence, "append", item)
