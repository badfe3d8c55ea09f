"""Python's own functions. REAL ones are called as they are."""

import abc
import bisect
import copy
import itertools
import math
import operator
import statistics
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from functools import partial, reduce
from typing import Any, cast

from agentctl.agents.envs.tracing import arrays, containers, operators, scalars, subscripts
from agentctl.agents.envs.tracing.attributes import (
    Super,
    get_attribute,
    set_attribute,
    set_plainly,
    true_type_of,
    type_of,
)
from agentctl.agents.envs.tracing.flatness import is_flat
from agentctl.agents.envs.tracing.operators import binary, decide, truth
from agentctl.agents.envs.tracing.reading import (
    as_index,
    constant,
    fixed_member,
    opened,
    real_member,
    write,
)
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.scopes import Closure
from agentctl.agents.envs.tracing.subscripts import items, iterate
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Instance,
    Iteration,
    Method,
    Number,
    Sequence,
    Table,
    is_constant,
    iterator,
    like,
)

Handler = Callable[..., Any]
# From 3.12 on, Python makes up for the rounding of its own floats.
_IS_SUM_COMPENSATED = sum([0.1] * 10) == 1.0
# A path tests all items of a list that it bisects, which beyond so many takes longer than a step.
MAX_BISECTED = 4096


def _is_long(value: Any) -> bool:
    """Returns whether it is a list whose length is better not settled."""
    if not isinstance(value, Sequence) or value.items is not None:
        return False
    # The copy of a set that stands for it after a change may have another order.
    return not (value.kind is set and value.log) and is_flat(value)


def _extreme(function: Any, t: Trace, /, *args: Any, key: Any = None, **default: Any) -> Any:
    if default.keys() - ({"default"} if len(args) == 1 else set()):
        raise TypeError("wrong arguments")
    if len(args) == 1 and key is None and _is_long(args[0]):
        return call_real(t, function, args, default)
    beats, best, best_score = operator.lt if function is min else operator.gt, MISSING, None
    for value in iterate(t, args[0]) if len(args) == 1 else args:
        score = value if key is None else t.call(key, value)
        wins = best is MISSING or truth(t, binary(t, beats, score, best_score))
        are_numbers = all(map(scalars.is_number, (value, best, score, best_score)))
        if isinstance(wins, Number) and are_numbers:
            best = scalars.choose(t, wins, value, best)
            best_score = best if key is None else scalars.choose(t, wins, score, best_score)
        elif decide(t, wins):
            best, best_score = value, score
    return default["default"] if best is MISSING else best


def _sum(t: Trace, values: Any, /, start: Any = 0) -> Any:
    if _is_long(values):
        return call_real(t, sum, (values, start))
    if not scalars.is_number(start) and type_of(t, start) in (str, bytes):
        raise TypeError("sums strings")
    terms, numbers, add = iter(iterate(t, values)), [], partial(binary, t, operator.add)
    # An array has to be added before the next term is computed, which may write to it.
    while scalars.is_number(term := next(terms, MISSING)) and scalars.is_number(start):
        numbers.append(term)
    if _IS_SUM_COMPENSATED and float in {type_of(t, each) for each in (start, *numbers)}:
        total = call_real(t, sum, (tuple(numbers), start))
    else:
        total = reduce(add, numbers, start)
    return total if term is MISSING else reduce(add, terms, add(total, term))


def _any_or_all(function: Any, t: Trace, values: Any, /) -> Any:
    if _is_long(values):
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


def _enumerate(t: Trace, iterable: Any, start: Any = 0) -> Iteration:
    return iterator(t, enumerate(iterate(t, iterable), constant(t, start)))


def _zip(t: Trace, *values: Any, strict: Any = False) -> Iteration:
    return iterator(t, zip(*(iterate(t, each) for each in values), strict=constant(t, strict)))


def _map(t: Trace, function: Any, first: Any, /, *others: Any) -> Iteration:
    return iterator(t, (t.call(function, *each) for each in _zip(t, first, *others).values))


def _filter(t: Trace, function: Any, values: Any, /) -> Iteration:
    test = bool if function is None else function
    return iterator(t, (each for each in iterate(t, values) if decide(t, t.call(test, each))))


def _reversed(t: Trace, values: Any, /) -> Iteration:
    """Returns the items from the last on, each as it is when its turn comes."""
    if isinstance(values, Array):
        return iterator(t, items(t, subscripts.get_item(t, values, slice(None, None, -1))))
    if isinstance(values, Instance):
        raise Unsupported("reverses an object")
    return iterator(t, reversed(cast(list[Any], items(t, values))))


def _length(t: Trace, value: Any, /) -> Any:
    if isinstance(value, Iteration) and isinstance(value.values, Sized):
        return len(value.values)
    return subscripts.length(t, value)


def as_list(t: Trace, values: Any = (), /) -> Any:
    if _is_long(values):
        # It is refused for a list of arrays, which the copy would share.
        with suppress(Unsupported):
            return call_real(t, list, (values,))
    return Sequence(list, [*items(t, values)])


def _listed(function: Any) -> Handler:
    def handler(t: Trace, values: Any, /, *args: Any, **kwargs: Any) -> Any:
        values = as_list(t, values) if isinstance(values, Iteration) else values
        return call_real(t, function, (values, *args), kwargs)

    return handler


def _bisect(function: Any, t: Trace, values: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _is_long(values) and decide(t, binary(t, operator.gt, _length(t, values), MAX_BISECTED)):
        raise Unsupported(f"bisects a list of over {MAX_BISECTED:,} items")
    return call_real(t, function, (values, *args), kwargs)


def _table(kind: type, t: Trace, source: Any = (), /, **named: Any) -> Table:
    table = Table(kind, {})
    update(t, table, source, **named)
    return table


def update(t: Trace, table: Table, source: Any = (), /, **named: Any) -> None:
    pairs: Iterable[Any]
    if isinstance(source, Table):
        pairs = containers.entries_of(t, source).items()
    elif isinstance(source, Instance):
        raise Unsupported("makes a dict of an object")
    else:
        pairs = (iterate(t, pair) for pair in iterate(t, source))
    for key, value in itertools.chain(pairs, named.items()):
        write(t, table, constant(t, key), value)


def _is_instance(t: Trace, value: Any, kinds: Any, /) -> bool:
    if isinstance(kinds := constant(t, kinds), tuple | types.UnionType):
        options = kinds if isinstance(kinds, tuple) else kinds.__args__
        return any(_is_instance(t, value, kind) for kind in options)
    kind, check = true_type_of(t, value), real_member(type(kinds), "__instancecheck__")
    is_usual = check in (vars(type)["__instancecheck__"], abc.ABCMeta.__instancecheck__)
    if not is_usual or real_member(kind, "__class__") is not vars(object)["__class__"]:
        raise Unsupported("checks for a protocol, or for another class with rules of its own")
    return issubclass(kind, kinds)


def _name(t: Trace, name: Any) -> str:
    if type(found := constant(t, name)) is not str:
        raise Unsupported("names an attribute by something other than a string")
    return found


def _get_attribute(t: Trace, owner: Any, name: Any, default: Any = MISSING, /) -> Any:
    found = get_attribute(t, owner, _name(t, name))
    if found is MISSING and default is MISSING:
        raise AttributeError(name)
    return default if found is MISSING else found


def _callable(t: Trace, value: Any, /) -> bool:
    if isinstance(value, Method | Closure):
        return True
    return fixed_member(t, true_type_of(t, value), "__call__") is not MISSING


def copied(t: Trace, value: Any, memo: dict[int, Any] | None = None) -> Any:
    """Returns `copy.copy(value)`, or with a memo `copy.deepcopy(value)`."""
    value = opened(t, value)
    if scalars.is_number(value) or is_constant(value) or type_of(t, value) is str:
        return value
    if memo is not None and id(value) in memo:
        raise Unsupported("copies something that holds one object twice")
    part: Handler = (lambda item: item) if memo is None else (lambda item: copied(t, item, memo))
    if memo is not None and not isinstance(value, tuple):
        memo[id(value)] = value
    if isinstance(value, Array):
        return arrays.cast(t, value, value.real.dtype)
    if isinstance(value, tuple):
        return like(value, map(part, value))
    if isinstance(value, Sequence) and value.kind is list and memo is None:
        return as_list(t, value)
    if isinstance(value, Sequence) and value.kind in (list, deque):
        found = containers.items_of(t, value)
        limit = [found.maxlen] if value.kind is deque else []
        return Sequence(value.kind, value.kind([part(item) for item in found], *limit))
    if isinstance(value, Table) and value.kind in (dict, OrderedDict):
        return Table(value.kind, {k: part(v) for k, v in containers.entries_of(t, value).items()})
    raise Unsupported(f"copies a {type_of(t, value).__name__}")


def _deep_copy(t: Trace, value: Any, /) -> Any:
    memo: dict[int, Any] = {}
    result = copied(t, value, memo)
    # Python's copy keeps two references to one object together, and this one does not.
    objects = [each for each in memo.values() if getattr(each, "node", None) is not None]
    for index, one in enumerate(objects):
        for other in objects[:index]:
            if one.real is other.real:
                raise Unsupported("copies something that holds one object twice")
            t.guard(t.compare("ne", one.node, other.node))
    return result


def _deque(t: Trace, iterable: Any = (), maxlen: Any = None) -> Sequence:
    return Sequence(deque, deque(items(t, iterable), constant(t, maxlen)))


def _next(t: Trace, values: Any, /, *default: Any) -> Any:
    return opened(t, next(values.values, *default))


FAST: dict[Any, Handler] = {
    abs: lambda t, value, /: operators.unary(t, abs, value),
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    any: partial(_any_or_all, any),
    all: partial(_any_or_all, all),
    sum: _sum,
    pow: lambda t, a, b, /: binary(t, operator.pow, a, b),
    len: _length,
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    map: _map,
    filter: _filter,
    iter: lambda t, values, /: iterator(t, items(t, values)),
    next: _next,
    reversed: _reversed,
    list: as_list,
    tuple: lambda t, values=(), /: tuple(iterate(t, values)),
    dict: partial(_table, dict),
    OrderedDict: partial(_table, OrderedDict),
    deque: _deque,
    slice: lambda t, *bounds: slice(*bounds),
    type: lambda t, value, /: true_type_of(t, value),
    isinstance: _is_instance,
    callable: _callable,
    getattr: _get_attribute,
    hasattr: lambda t, owner, name, /: get_attribute(t, owner, _name(t, name)) is not MISSING,
    setattr: lambda t, owner, name, value, /: set_attribute(t, owner, _name(t, name), value),
    object.__setattr__: lambda t, owner, name, v, /: set_plainly(t, owner, _name(t, name), v),
    object.__init__: lambda t, owner, /: None,
    super: lambda t, after, owner, /: Super(after, owner),
    copy.copy: lambda t, value, /: copied(t, value),
    copy.deepcopy: _deep_copy,
    **{function: partial(_bisect, function) for function in (bisect.bisect, bisect.bisect_left)},
    **{function: _listed(function) for function in (sorted, math.fsum, math.prod)},
    **{
        getattr(statistics, name): _listed(getattr(statistics, name)) for name in ("mean", "median")
    },
}
REAL = frozenset(
    [round, divmod, pow, str, repr, format, ord, chr, issubclass]
    + [function for function in vars(math).values() if type(function) is type(math.sin)]
)
