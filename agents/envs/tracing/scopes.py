"""The variables of a call, and the merging of both sides of a condition into one path."""

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.attributes import module_table
from agentctl.agents.envs.tracing.reading import found_at, item_of, look_up, opened, read, write
from agentctl.agents.envs.tracing.trace import Retry, Trace, Unsupported
from agentctl.agents.envs.tracing.values import MISSING, Function, Number, Table, Traced


@dataclass(eq=False)
class Unmerged:
    """A variable that the sides of a condition have left too different for one path."""

    site: ast.AST


@dataclass(eq=False)
class Scope:
    """The variables of one call or comprehension. `own` names all that it can bind."""

    function: Function
    own: frozenset[str]
    names: dict[str, Any]
    outer: "Scope | None" = None

    def get(self, t: Trace, name: str) -> Any:
        if name in self.names:
            if isinstance(value := self.names[name], Unmerged):
                t.context.unmergeable.add(value.site)
                raise Retry
            return value
        if name in self.own:
            raise Unsupported(f"reads {name} before it is set")
        if self.outer:
            return self.outer.get(t, name)
        if name[:2] == "__" != name[-2:]:
            # Within a class, Python looks for another name.
            raise Unsupported(f"reads the private variable {name}")
        real = self.function.real
        if name in real.__code__.co_freevars:
            at = real.__code__.co_freevars.index(name)
            cells = t.ask("PyFunction_GetClosure", self.function.node)
            content = t.field(
                t.field(cells, native.TUPLE_ITEMS + native.WORD * at), native.CELL_CONTENT
            )
            return opened(t, found_at(t, content, real.__closure__[at].cell_contents))
        for variables in real.__globals__, real.__builtins__:
            if (found := look_up(t, module_table(t, variables), name)) is not MISSING:
                return found
        raise NameError(name)

    def set(self, t: Trace, name: str, value: Any) -> None:
        if name in self.own or name in self.names:
            self.names[name] = value
        elif self.outer or name[:2] == "__" != name[-2:]:
            raise Unsupported(f"assigns {name} of an outer scope")
        else:
            write(t, module_table(t, self.function.real.__globals__), name, value)


@dataclass(eq=False)
class Closure(Traced):
    """A function that the step has defined itself."""

    definition: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]


def bind(
    parameters: ast.arguments,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    default: Callable[[str], Any],
) -> dict[str, Any]:
    """Returns a call's arguments by their parameters' names."""
    positional = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
    named = [each.arg for each in (*parameters.args, *parameters.kwonlyargs)]
    names, rest = dict(zip(positional, args, strict=False)), dict(kwargs)
    names |= {name: rest.pop(name) for name in named if name in rest and name not in names}
    names |= {name: default(name) for name in (*positional, *named) if name not in names}
    if (len(args) > len(positional) and not parameters.vararg) or (
        rest and (not parameters.kwarg or not rest.keys().isdisjoint(named))
    ):
        raise TypeError("wrong arguments")
    if parameters.vararg:
        names[parameters.vararg.arg] = args[len(positional) :]
    if parameters.kwarg:
        names[parameters.kwarg.arg] = Table(dict, rest)
    return names


def default_of(t: Trace, function: Function, name: str) -> Any:
    real = function.real
    code = real.__code__
    if name not in code.co_varnames[: code.co_argcount]:
        table = read(t, _non_null(t, "PyFunction_GetKwDefaults", function), real.__kwdefaults__)
        if (found := look_up(t, table, name)) is MISSING:
            raise TypeError(f"missing {name}")
        return found
    defaults = read(t, _non_null(t, "PyFunction_GetDefaults", function), real.__defaults__)
    return defaults[code.co_varnames.index(name) - code.co_argcount]


def _non_null(t: Trace, getter: str, function: Function) -> Any:
    node = t.ask(getter, function.node)
    t.guard(t.compare("ne", node, "0"))
    return node


def merge(
    t: Trace,
    scope: Scope,
    site: ast.AST,
    condition: Number,
    sides: tuple[Callable[[], Any], Callable[[], Any]],
) -> Any:
    """Computes both sides of a condition, and selects between their results and their writes.

    If that cannot be done, the trace starts again, and will fork at this site.
    """
    before, outer = scope.names, t.condition
    try:
        outcomes = []
        for node, holds, side in (
            (condition.node, condition.real, sides[0]),
            (t.negated(condition.node), not condition.real, sides[1]),
        ):
            t.condition = (t.both(outer[0], node), outer[1] and holds) if outer else (node, holds)
            scope.names, first = dict(before), len(t.overwritten)
            outcomes.append((side(), scope.names, _taken_back(t, first)))
        t.condition = outer
        (a, a_names, a_writes), (b, b_names, b_writes) = outcomes
        _merge_writes(t, condition, a_writes, b_writes)
        scope.names = {
            name: _either(
                t, condition, a_names.get(name, MISSING), b_names.get(name, MISSING), site
            )
            for name in a_names | b_names
        }
        return _either(t, condition, a, b)
    except Exception:
        t.context.unmergeable.add(site)
        raise Retry from None


Writes = dict[tuple[Table, Hashable], Any]


def _taken_back(t: Trace, first: int) -> Writes:
    """Undoes the writes to tables from the `first` on, and returns them."""
    entries, t.overwritten[first:] = t.overwritten[first:], []
    writes = {(table, key): table.changes[key] for table, key, _ in entries}
    for table, key, old in reversed(entries):
        if old is MISSING:
            del table.changes[key]
        else:
            table.changes[key] = old
    return writes


def _merge_writes(t: Trace, condition: Number, a: Writes, b: Writes) -> None:
    shared = [[place for place in one if place in other] for one, other in ((a, b), (b, a))]
    if shared[0] != shared[1] and any(item_of(t, *place) is MISSING for place in shared[0]):
        raise Unsupported("adds keys in two orders")
    for place in a | b:
        values = [side[place] if place in side else item_of(t, *place) for side in (a, b)]
        write(t, *place, _either(t, condition, *values))


def _either(t: Trace, condition: Number, a: Any, b: Any, site: ast.AST | None = None) -> Any:
    if a is b and a is not MISSING:
        return a
    a, b = opened(t, a), opened(t, b)
    if scalars.is_number(a) and scalars.is_number(b):
        return scalars.choose(t, condition, a, b)
    if type(a) is type(b) is tuple and len(a) == len(b) and not site:
        return tuple(_either(t, condition, *pair) for pair in zip(a, b, strict=True))
    if site:
        return Unmerged(site)
    raise Unsupported("merges values that are no numbers")
