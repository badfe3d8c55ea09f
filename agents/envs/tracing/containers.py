"""Lists, deques and dicts. A long list is read and added to without settling its length."""

import operator
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.arrays import if_taken, position, span
from agentctl.agents.envs.tracing.boxing import Boxes, call_object
from agentctl.agents.envs.tracing.reading import (
    as_index,
    constant,
    found_at,
    item_of,
    opened,
    read,
    unread,
)
from agentctl.agents.envs.tracing.scalars import INT, node_as, real_of
from agentctl.agents.envs.tracing.trace import Node, Trace, Unsupported
from agentctl.agents.envs.tracing.values import MISSING, Number, Sequence, Table, Unread

MAX_ITEMS = 512
# Among so many numbers, an index selects without a fork.
MAX_CHOICES = 32


def length_of(t: Trace, sequence: Sequence) -> Any:
    if sequence.items is not None:
        return len(sequence.items)
    grown = scalars.binary(t, operator.add, _real_length(t, sequence), len(sequence.appended))
    return scalars.binary(t, operator.sub, grown, sequence.dropped)


def items_of(t: Trace, sequence: Sequence) -> Any:
    """Returns the list or deque of its items, maybe unread. The path then insists on its length."""
    if sequence.items is None:
        if len(sequence.real) > MAX_ITEMS:
            raise Unsupported(f"goes through {len(sequence.real):,} items")
        count = constant(t, _real_length(t, sequence))
        items = [_real_item(t, sequence, index) for index in range(count)] + sequence.appended
        items = items[constant(t, sequence.dropped) :]
        is_deque = sequence.kind is deque
        sequence.items = deque(items, constant(t, limit_of(t, sequence))) if is_deque else items
    return sequence.items


def limit_of(t: Trace, queue: Sequence) -> Any:
    """Returns a deque's `maxlen`."""
    if queue.items is not None:
        return queue.items.maxlen
    assert queue.node is not None
    return read(t, t.own("PyObject_GetAttr", queue.node, t.pointer("maxlen")), queue.real.maxlen)


def get_item(t: Trace, sequence: Sequence, index: Any) -> Any:
    """Returns the item at an integer, maybe unread."""
    if sequence.items is not None:
        return pick(t, sequence.items, index)
    index, size = if_taken(t, index), length_of(t, sequence)
    place = Number(range(real_of(size))[real_of(index)], position(t, index, size))
    place = scalars.binary(t, operator.add, place, sequence.dropped)
    if not sequence.appended:
        return _real_item(t, sequence, place)
    beyond = scalars.binary(t, operator.sub, place, _real_length(t, sequence))
    if t.fork(t.compare("slt", beyond.node, "0"), beyond.real < 0):
        return _real_item(t, sequence, place)
    return sequence.appended[constant(t, beyond)]


def pick(t: Trace, items: Any, index: Any) -> Any:
    """Returns one of some known items. Among a few numbers, that needs no fork."""
    index = if_taken(t, index)
    if not (choices := _choices(t, items, index)):
        return items[constant(t, index)]
    chosen = choices[0][1]
    for is_there, value in choices[1:]:
        chosen = scalars.choose(t, is_there, value, chosen)
    return chosen


def _choices(t: Trace, items: Any, index: Any) -> list[tuple[Number, Any]]:
    """Returns each of a few numbers with whether a varying index points to it, or else nothing."""
    if not isinstance(index, Number) or t.is_fixed(index.node) or len(items) > MAX_CHOICES:
        return []
    if not all(scalars.is_number(item.real if type(item) is Unread else item) for item in items):
        return []
    now, place = range(len(items))[index.real], position(t, index, len(items))
    return [
        (Number(now == at, t.compare("eq", place, str(at))), opened(t, item))
        for at, item in enumerate(items)
    ]


def get_slice(t: Trace, sequence: Sequence, part: slice) -> Any:
    if sequence.kind is deque:
        raise Unsupported("slices a deque")
    is_tail = part.stop is None and len(sequence.log) == len(sequence.appended)
    is_lazy = sequence.items is None and sequence.kind is list and part.step is None
    if not (is_lazy and (is_tail or not sequence.log)):
        items = items_of(t, sequence)[constant(t, part)]
        return (
            Sequence(list, items) if sequence.kind is list else tuple(opened(t, i) for i in items)
        )
    assert sequence.node is not None
    part = slice(*(None if at is None else as_index(t, at) for at in (part.start, part.stop)))
    size = length_of(t, sequence)
    start, count = span(t, part, size)
    chosen = range(real_of(size))[real_of(part.start) : real_of(part.stop)]
    if chosen.start > len(sequence.real):
        return Sequence(list, items_of(t, sequence)[constant(t, part)])
    t.guard(t.compare("sle", start, _real_length(t, sequence).node))
    node = t.own("PyList_GetSlice", sequence.node, start, t.add(start, count))
    tail = read(t, node, sequence.real[chosen.start : chosen.stop])
    tail.appended, tail.log = list(sequence.appended), list(sequence.log)
    return tail


def change(t: Trace, sequence: Sequence, name: str, *args: Any) -> Any:
    """Calls a method that changes a list, a deque or a set. Its indices have to be constants."""
    t.refuse_if_merging()
    result = None
    first = ("pop", (0,)) if sequence.kind is list else ("popleft", ())
    if sequence.kind is set:
        if name not in ("add", "discard"):
            raise Unsupported(f"calls {name} on a set")
    elif sequence.items is None and name == "append":
        _append(t, sequence, *args)
    elif sequence.items is None and (name, args) == first:
        result = get_item(t, sequence, 0)
        sequence.dropped = scalars.binary(t, operator.add, sequence.dropped, 1)
    else:
        result = getattr(items_of(t, sequence), name)(*args)
    if sequence.node is not None:
        sequence.log.append((name, args))
    return opened(t, result)


def _append(t: Trace, sequence: Sequence, item: Any) -> None:
    sequence.appended.append(item)
    if sequence.kind is deque and (limit := limit_of(t, sequence)) is not None:
        is_over = scalars.binary(t, operator.gt, length_of(t, sequence), limit)
        sequence.dropped = scalars.binary(t, operator.add, sequence.dropped, is_over)


def _real_length(t: Trace, sequence: Sequence) -> Number:
    if sequence.kind is set:
        raise Unsupported("goes through a set")
    assert sequence.node is not None
    is_tuple = sequence.kind is tuple
    return Number(len(sequence.real), t.field(sequence.node, native.SIZE, may_be_fixed=is_tuple))


def _real_item(t: Trace, sequence: Sequence, index: Any) -> Any:
    place = node_as(t, index, INT)
    return unread(sequence.real[real_of(index)], _item_pointer, t, sequence, place)


def _item_pointer(t: Trace, sequence: Sequence, index: Node) -> Node:
    assert sequence.node is not None
    if sequence.kind is deque:
        return t.own("PySequence_GetItem", sequence.node, index)
    if sequence.kind is tuple:
        first = t.offset(sequence.node, native.TUPLE_ITEMS)
    else:
        first = t.field(sequence.node, native.LIST_ITEMS, may_be_fixed=False)
    return t.field(t.add(first, index, native.WORD), 0, may_be_fixed=False)


def keys_of(t: Trace, table: Table) -> list[Hashable]:
    """Returns a table's keys in their order, which the path then insists on."""
    if table.node is None:
        return list(table.changes)
    if table.real_keys is None:
        table.looked_up.add(MISSING)
        found = Sequence(list, node=call_object(t, list, table.node), real=list(table.real))
        table.real_keys = [constant(t, opened(t, key)) for key in items_of(t, found)]
    return list(dict.fromkeys([*table.real_keys, *table.changes]))


def each_key(t: Trace, table: Table) -> Iterator[Hashable]:
    """Returns what `iter` does for a table, whose keys then must not change."""
    keys = keys_of(t, table)

    def is_next(key: Hashable) -> bool:
        if keys_of(t, table) != keys:
            raise Unsupported("changes the keys of a dict that it goes through")
        return key is not MISSING

    return filter(is_next, [*keys, MISSING])


def entries_of(t: Trace, table: Table) -> dict[Hashable, Any]:
    """Returns a table's keys with their values, maybe unread."""
    return {key: item_of(t, table, key) for key in keys_of(t, table)}


def find(t: Trace, table: Table, key: Any) -> Any:
    """Returns what a table holds for any key, maybe unread, or MISSING."""
    key = scalars.settled(t, key)
    parts = key if type(key) is tuple else (key,)
    is_traced = any(isinstance(part, Number) and not t.is_fixed(part.node) for part in parts)
    if (
        table.node is None
        or table.changes
        or not is_traced
        or not all(map(scalars.is_number, parts))
    ):
        return item_of(t, table, constant(t, key))
    # Settling the key would make a path for each one.
    table.looked_up.add(MISSING)
    real = tuple(map(real_of, key)) if type(key) is tuple else real_of(key)
    node = t.run("PyDict_GetItem", table.node, Boxes(t).of(key), kind="i64")
    return found_at(t, node, dict.get(table.real, real, MISSING))
