"""Python's own functions, and the methods of its containers. REAL ones are called as they are."""

import bisect
import copy
import math
import operator
import statistics
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from agentctl.agents.envs.tracing import arrays, containers, operators, scalars
from agentctl.agents.envs.tracing.attributes import (
    Super,
    get_attribute,
    set_attribute,
    set_plainly,
    true_type_of,
    type_of,
)
from agentctl.agents.envs.tracing.operators import binary, decide, items, iterate, truth
from agentctl.agents.envs.tracing.reading import as_index, constant, opened, write
from agentctl.agents.envs.tracing.real_calls import call_real, is_flat
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Function,
    Instance,
    Iteration,
    Method,
    Number,
    Sequence,
    Table,
    is_constant,
    like,
)

Handler = Callable[..., Any]


def _is_long(t: Trace, value: Any) -> bool:
    """Returns whether it is a list whose length is better not settled."""
    return isinstance(value, Sequence) and value.items is None and is_flat(value)


def _extreme(function: Any, t: Trace, *args: Any, key: Any = None, **default: Any) -> Any:
    if len(args) == 1 and key is None and _is_long(t, args[0]):
        return call_real(t, function, args, default)
    values = list(iterate(t, args[0])) if len(args) == 1 else list(args)
    if not values:
        return default["default"]
    scores = [t.call(key, value) for value in values] if key else values
    best, best_score = values[0], scores[0]
    for value, score in zip(values[1:], scores[1:], strict=True):
        wins = truth(
            t, binary(t, operator.lt if function is min else operator.gt, score, best_score)
        )
        if isinstance(wins, Number) and all(
            map(scalars.is_number, (value, best, score, best_score))
        ):
            best = scalars.choose(t, wins, value, best)
            best_score = scalars.choose(t, wins, score, best_score) if key else best
        elif decide(t, wins):
            best, best_score = value, score
    return best


def _sum(t: Trace, values: Any, start: Any = 0) -> Any:
    if _is_long(t, values):
        return call_real(t, sum, (values, start))
    terms = list(iterate(t, values))
    # From 3.12 on, Python makes up for the rounding of its own floats.
    is_plain = sum([0.1] * 10) != 1.0
    if not is_plain and all(map(scalars.is_number, terms)):
        kinds = {type_of(t, term) for term in (start, *terms)}
        if float in kinds:
            return call_real(t, sum, (tuple(terms), start))
    return reduce(partial(binary, t, operator.add), terms, start)


def _any_or_all(function: Any, t: Trace, values: Any) -> Any:
    if _is_long(t, values):
        return call_real(t, function, (values,))
    if isinstance(values, Iteration):
        # Looking further than Python would might have effects.
        return function(decide(t, value) for value in iterate(t, values))
    combine = partial(binary, t, operator.or_ if function is any else operator.and_)
    return reduce(combine, (truth(t, value) for value in iterate(t, values)), function(()))


def _range(t: Trace, *bounds: Any) -> Any:
    bounds = tuple(as_index(t, bound) for bound in bounds)
    if len(bounds) != 2 or not isinstance(bounds[0], Number):
        return range(*constant(t, bounds))
    # A window that moves is one path.
    count = constant(t, binary(t, operator.sub, bounds[1], bounds[0]))
    return Iteration([binary(t, operator.add, bounds[0], step) for step in range(count)])


def _enumerate(t: Trace, values: Any, start: Any = 0) -> Iteration:
    return Iteration(enumerate(iterate(t, values), constant(t, start)))


def _zip(t: Trace, *values: Any, strict: Any = False) -> Iteration:
    return Iteration(zip(*(iterate(t, each) for each in values), strict=constant(t, strict)))


def _map(t: Trace, function: Any, *values: Any) -> Iteration:
    return Iteration(t.call(function, *each) for each in _zip(t, *values).values)


def _list(t: Trace, values: Any = ()) -> Any:
    return (
        call_real(t, list, (values,))
        if _is_long(t, values)
        else Sequence(list, [*items(t, values)])
    )


def _listed(function: Any) -> Handler:
    def handler(t: Trace, values: Any, *args: Any, **kwargs: Any) -> Any:
        values = _list(t, values) if isinstance(values, Iteration) else values
        return call_real(t, function, (values, *args), kwargs)

    return handler


def _table(kind: type, t: Trace, source: Any = (), /, **named: Any) -> Table:
    table = Table(kind, {})
    _update(t, table, source, **named)
    return table


def _update(t: Trace, table: Table, source: Any = (), /, **named: Any) -> None:
    if isinstance(source, Table):
        pairs = list(containers.entries_of(t, source).items())
    elif isinstance(source, Instance):
        raise Unsupported("makes a dict of an object")
    else:
        pairs = [tuple(iterate(t, pair)) for pair in iterate(t, source)]  # type: ignore[misc]
    for key, value in [*pairs, *named.items()]:
        write(t, table, constant(t, key), value)


def _is_instance(t: Trace, value: Any, kinds: Any) -> bool:
    kinds = constant(t, kinds)
    if any(
        getattr(kind, "_is_protocol", False)
        for kind in (kinds if type(kinds) is tuple else [kinds])
    ):
        raise Unsupported("checks for a protocol")
    return issubclass(true_type_of(t, value), kinds)


def _get_attribute(t: Trace, owner: Any, name: Any, default: Any = MISSING) -> Any:
    found = get_attribute(t, owner, constant(t, name))
    if found is MISSING and default is MISSING:
        raise AttributeError(name)
    return default if found is MISSING else found


def _callable(t: Trace, value: Any) -> bool:
    if isinstance(value, Function | Method):
        return True
    return any("__call__" in vars(base) for base in true_type_of(t, value).__mro__)


def _copy(t: Trace, value: Any, memo: dict[int, Any] | None = None) -> Any:
    """Returns `copy.copy(value)`, or with a memo `copy.deepcopy(value)`."""
    value = opened(t, value)
    if scalars.is_number(value) or is_constant(value) or type_of(t, value) is str:
        return value
    if memo is not None and id(value) in memo:
        raise Unsupported("copies something that holds one object twice")
    part = (lambda item: item) if memo is None else (lambda item: _copy(t, item, memo))
    if memo is not None and not isinstance(value, tuple):
        memo[id(value)] = value
    if isinstance(value, Array):
        return arrays.cast(t, value, value.real.dtype)
    if isinstance(value, tuple):
        return like(value, map(part, value))
    if isinstance(value, Sequence) and value.kind in (list, deque):
        found = containers.items_of(t, value)
        limit = [found.maxlen] if value.kind is deque else []
        return Sequence(value.kind, value.kind([part(item) for item in found], *limit))
    if isinstance(value, Table) and value.kind in (dict, OrderedDict):
        return Table(value.kind, {k: part(v) for k, v in containers.entries_of(t, value).items()})
    raise Unsupported(f"copies a {type_of(t, value).__name__}")


def _deep_copy(t: Trace, value: Any) -> Any:
    memo: dict[int, Any] = {}
    copied = _copy(t, value, memo)
    # Python's copy keeps two references to one object together, and this one does not.
    objects = [each for each in memo.values() if getattr(each, "node", None) is not None]
    for index, one in enumerate(objects):
        for other in objects[:index]:
            if one.real is other.real:
                raise Unsupported("copies something that holds one object twice")
            t.guard(t.compare("ne", one.node, other.node))
    return copied


def _deque(t: Trace, iterable: Any = (), maxlen: Any = None) -> Sequence:
    return Sequence(deque, deque(items(t, iterable), constant(t, maxlen)))


def _next(t: Trace, values: Any, *default: Any) -> Any:
    return opened(t, next(values.values, *default))


FAST: dict[Any, Handler] = {
    abs: lambda t, value: operators.unary(t, abs, value),
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    any: partial(_any_or_all, any),
    all: partial(_any_or_all, all),
    sum: _sum,
    pow: lambda t, a, b: binary(t, operator.pow, a, b),
    len: operators.length,
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    map: _map,
    iter: lambda t, values: Iteration(iter(items(t, values))),
    next: _next,
    reversed: lambda t, values: Iteration(reversed([*items(t, values)])),
    list: _list,
    tuple: lambda t, values=(): tuple(iterate(t, values)),
    dict: partial(_table, dict),
    OrderedDict: partial(_table, OrderedDict),
    deque: _deque,
    slice: lambda t, *bounds: slice(*bounds),
    type: true_type_of,
    isinstance: _is_instance,
    callable: _callable,
    getattr: _get_attribute,
    hasattr: lambda t, owner, name: get_attribute(t, owner, constant(t, name)) is not MISSING,
    setattr: lambda t, owner, name, value: set_attribute(t, owner, constant(t, name), value),
    object.__setattr__: lambda t, owner, name, v: set_plainly(t, owner, constant(t, name), v),
    object.__init__: lambda t, owner: None,
    super: lambda t, after, owner: Super(after, owner),
    copy.copy: lambda t, value: _copy(t, value),
    copy.deepcopy: _deep_copy,
    **{function: _listed(function) for function in (sorted, math.fsum, math.prod)},
    **{
        getattr(statistics, name): _listed(getattr(statistics, name)) for name in ("mean", "median")
    },
}
REAL = frozenset(
    [round, divmod, pow, str, repr, format, ord, chr, issubclass, bisect.bisect, bisect.bisect_left]
    + [function for function in vars(math).values() if type(function) is type(math.sin)]
)


def _pop(t: Trace, sequence: Sequence, *index: Any) -> Any:
    return containers.change(t, sequence, "pop", *(constant(t, as_index(t, at)) for at in index))


def _changing(name: str) -> Handler:
    return lambda t, sequence, *args: containers.change(t, sequence, name, *args)


def _adding(name: str) -> Handler:
    def handler(t: Trace, target: Sequence, item: Any) -> None:
        # It raises now for what cannot be hashed, which the commit could not undo.
        hash(operators.real_value(t, item))
        containers.change(t, target, name, item)

    return handler


SEQUENCE_METHODS: dict[str, Handler] = {
    **{name: _changing(name) for name in ("append", "appendleft", "popleft", "clear", "reverse")},
    **{name: _adding(name) for name in ("add", "discard")},
    "pop": _pop,
    "extend": operators.extend,
    "insert": lambda t, row, at, item: containers.change(t, row, "insert", constant(t, at), item),
    "rotate": lambda t, row, by=1: containers.change(t, row, "rotate", constant(t, by)),
    "copy": lambda t, row: _list(t, row) if row.kind is list else _copy(t, row),
}


def _get(t: Trace, table: Table, key: Any, default: Any = None) -> Any:
    return default if (found := containers.find(t, table, key)) is MISSING else opened(t, found)


def _set_default(t: Trace, table: Table, key: Any, default: Any = None) -> Any:
    if (found := _get(t, table, key := constant(t, key), MISSING)) is MISSING:
        write(t, table, key, found := default)
    return found


def pop_key(t: Trace, table: Table, key: Any, *default: Any) -> Any:
    t.refuse_if_merging()
    if table.node is not None:
        raise Unsupported("removes a key from a dict that outlasts the step")
    return opened(t, table.changes.pop(constant(t, key), *default))


def _items(t: Trace, table: Table) -> Iteration:
    keys = containers.keys_of(t, table)
    return Iteration(_View(lambda: ((key, _get(t, table, key)) for key in keys)))


def _values(t: Trace, table: Table) -> Iteration:
    keys = containers.keys_of(t, table)
    return Iteration(_View(lambda: (_get(t, table, key) for key in keys)))


class _View:
    """A view of a dict, which can be gone through again, and has each value as it is by then."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __iter__(self) -> Any:
        return self._make()


TABLE_METHODS: dict[str, Handler] = {
    "get": _get,
    "setdefault": _set_default,
    "pop": pop_key,
    "update": _update,
    "copy": lambda t, table: _copy(t, table),
    "keys": lambda t, table: dict.fromkeys(containers.keys_of(t, table)).keys(),
    "values": _values,
    "items": _items,
}
REAL_METHODS = frozenset({"index", "count", "is_integer", "bit_length", "issuperset", "isdisjoint"})
