"""The methods of lists, deques, sets and dicts. REAL_METHODS are called as they are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentctl.agents.envs.tracing import containers, subscripts
from agentctl.agents.envs.tracing.library.python_functions import Handler, copied, update
from agentctl.agents.envs.tracing.reading import as_index, constant, opened, write
from agentctl.agents.envs.tracing.real_calls import real_value
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import MISSING, Iteration, Keys, Sequence, Table


def _pop(t: Trace, sequence: Sequence, *index: Any) -> Any:
    return containers.change(t, sequence, "pop", *(constant(t, as_index(t, at)) for at in index))


def _changing(name: str) -> Handler:
    return lambda t, sequence, *args: containers.change(t, sequence, name, *args)


def _adding(name: str) -> Handler:
    def handler(t: Trace, target: Sequence, item: Any, /) -> None:
        # It raises now for what cannot be hashed, which the commit could not undo.
        hash(real_value(t, item))
        containers.change(t, target, name, item)

    return handler


SEQUENCE_METHODS: dict[str, Handler] = {
    **{name: _changing(name) for name in ("append", "appendleft", "popleft", "clear", "reverse")},
    **{name: _adding(name) for name in ("add", "discard")},
    "pop": _pop,
    "extend": lambda t, row, values, /: subscripts.extend(t, row, values),
    "insert": lambda t, row, at, new, /: containers.change(t, row, "insert", constant(t, at), new),
    "rotate": lambda t, row, by=1, /: containers.change(t, row, "rotate", constant(t, by)),
    "copy": lambda t, row, /: copied(t, row),
}


def _get(t: Trace, table: Table, key: Any, default: Any = None, /) -> Any:
    return default if (found := containers.find(t, table, key)) is MISSING else opened(t, found)


def _set_default(t: Trace, table: Table, key: Any, default: Any = None, /) -> Any:
    if (found := _get(t, table, key := constant(t, key), MISSING)) is MISSING:
        write(t, table, key, found := default)
    return found


def pop_key(t: Trace, table: Table, key: Any, /, *default: Any) -> Any:
    t.refuse_if_merging()
    if table.node is not None:
        raise Unsupported("removes a key from a dict that outlasts the step")
    return opened(t, table.changes.pop(constant(t, key), *default))


@dataclass
class _View:
    """A view of a dict, which has for each key what `part` makes of it when its turn comes."""

    t: Trace
    table: Table
    part: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.part, containers.each_key(self.t, self.table))

    def __len__(self) -> int:
        return len(containers.keys_of(self.t, self.table))


def _items(t: Trace, table: Table, /) -> Iteration:
    return Iteration(_View(t, table, lambda key: (key, _get(t, table, key))))


TABLE_METHODS: dict[str, Handler] = {
    "get": _get,
    "setdefault": _set_default,
    "pop": pop_key,
    "update": update,
    "copy": lambda t, table, /: copied(t, table),
    "keys": lambda t, table, /: Keys(_View(t, table, lambda key: key)),
    "values": lambda t, table, /: Iteration(_View(t, table, partial(_get, t, table))),
    "items": _items,
}
REAL_METHODS = frozenset({"index", "count", "is_integer", "bit_length", "issuperset", "isdisjoint"})
