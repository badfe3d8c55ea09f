"""Runs a Python function on traced values, and returns the path that it took."""

import ast
import linecache
import sysconfig
import warnings
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.envs.tracing import (
    boxing,
    calls,
    containers,
    native,
    operators,
    scalars,
    subscripts,
)
from agentctl.agents.envs.tracing.attributes import set_attribute, special_method, true_type_of
from agentctl.agents.envs.tracing.expressions import OPERATORS, Expressions
from agentctl.agents.envs.tracing.library.python_methods import pop_key
from agentctl.agents.envs.tracing.operators import decide
from agentctl.agents.envs.tracing.reading import as_index, constant, read, read_known
from agentctl.agents.envs.tracing.scopes import Closure, Scope, bind, default_of
from agentctl.agents.envs.tracing.sources import Definition, definition_of, names_of
from agentctl.agents.envs.tracing.subscripts import iterate
from agentctl.agents.envs.tracing.trace import (
    Context,
    Instruction,
    Node,
    Place,
    Retry,
    Trace,
    Unsupported,
)
from agentctl.agents.envs.tracing.values import Function, Method, Sequence, Table, Traced

MAX_NODES = 100_000
# The first word of a path's own memory is the address of its arguments.
_ARGUMENTS = "%$r.p = inttoptr i64 %cache to i64*\nload i64, i64* %$r.p"
_CONSTRUCTS = {
    "With": "uses a with block",
    "Yield": "calls a generator",
    "YieldFrom": "calls a generator",
    "Nonlocal": "assigns a nonlocal variable",
    "Global": "has a global variable in an inner function",
    "Import": "imports a module",
    "ImportFrom": "imports a module",
    "Set": "makes a set",
    "SetComp": "makes a set",
}
_OUR_FOLDER, _STANDARD_FOLDER = str(Path(__file__).parents[2]), sysconfig.get_path("stdlib")


class Jump(NamedTuple):
    """How a statement has ended, if not by its end: by `return`, `break` or `continue`."""

    kind: type
    value: Any = None


class TracedPath(NamedTuple):
    instructions: list[Instruction]
    result: Node
    # The first instruction of each statement of the env's own, and where that stands.
    starts: list[int]
    lines: list[tuple[str, int]]

    def place_of(self, index: int) -> Place | None:
        at = bisect_right(self.starts, index) - 1
        return _place(*self.lines[at]) if at >= 0 else None


def trace(function: Callable[..., Any], args: tuple[Any, ...], context: Context) -> TracedPath:
    """Returns the path that a call would take now, and changes nothing. May raise Unsupported."""
    while True:
        t = Trace(context)
        try:
            with (
                np.errstate(divide="raise", over="raise", invalid="raise"),
                warnings.catch_warnings(action="error"),
            ):
                path = Tracer(t).trace(function, args)
        except Retry:
            continue
        except Unsupported:
            raise
        except Exception as error:
            raise _explained(error) from error
        finally:
            t.undo()
        if t.assumed.isdisjoint(context.varying):
            context.assumed |= t.assumed
            return path


class Tracer(Expressions):
    """Executes statements and calls."""

    def __init__(self, t: Trace) -> None:
        self.t, self._count = t, 0
        self._starts, self._lines = list[int](), list[tuple[str, int]]()
        t.call = self.call

    def trace(self, function: Callable[..., Any], args: tuple[Any, ...]) -> TracedPath:
        t = self.t
        given, values = t.value(_ARGUMENTS, "i64"), []
        for index, real in enumerate(args):
            # An action would otherwise pass for a setting, on which paths part early.
            offset, is_number = native.TUPLE_ITEMS + native.WORD * index, scalars.is_number(real)
            values.append(read(t, t.field(given, offset, may_be_fixed=not is_number), real))
        result = boxing.commit(t, self.call(read_known(t, function), *values))
        return TracedPath(t.instructions, result, self._starts, self._lines)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        t = self.t
        if isinstance(function, Method):
            if isinstance(function.function, str):
                return calls.call_method(t, function.owner, function.function, args, kwargs)
            return self.call(function.function, function.owner, *args, **kwargs)
        if isinstance(function, Closure):
            definition, outer = function.definition, function.scope
            names = bind(definition.args, args, kwargs, function.defaults.__getitem__)
            return self._enter(definition, outer.function, names, outer)
        if isinstance(function, Function):
            return self._call_function(function, args, kwargs)
        if method := special_method(t, function, "__call__"):
            return self.call(method, *args, **kwargs)
        if isinstance(function, Traced):
            raise Unsupported(f"calls a {true_type_of(t, function).__name__}")
        return calls.call_constant(t, function, args, kwargs)

    def _call_function(
        self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        t, real = self.t, function.real
        is_dispatching = real.__code__.co_qualname == "singledispatch.<locals>.wrapper"
        if real in calls.FAST or is_dispatching:
            t.guard(t.compare("eq", function.node, t.pointer(real)))
            if not is_dispatching:
                return calls.call_constant(t, real, args, kwargs)
            kind = true_type_of(t, args[0])
            chosen = t.borrow("PyObject_CallOneArg", t.pointer(real.dispatch), t.pointer(kind))
            return self.call(read(t, chosen, real.dispatch(kind)), *args, **kwargs)
        definition = definition_of(real)
        for getter, part in ("Code", real.__code__), ("Globals", real.__globals__):
            t.guard(
                t.compare("eq", t.ask(f"PyFunction_Get{getter}", function.node), t.pointer(part))
            )
        names = bind(definition.args, args, kwargs, partial(default_of, t, function))
        if real.__name__ != "__init__":
            t.context.varying |= names_of(definition).assigned
        return self._enter(definition, function, names, None)

    def _enter(
        self, definition: Definition, function: Function, names: dict[str, Any], outer: Scope | None
    ) -> Any:
        variables, _, constructs = names_of(definition)
        # These change what a function means, even where they are not reached.
        for construct in (ast.Yield, ast.YieldFrom, ast.Nonlocal, *([ast.Global] if outer else [])):
            if construct in constructs:
                raise Unsupported(_CONSTRUCTS[construct.__name__])
        scope = Scope(function, variables, names, outer)
        if isinstance(definition, ast.Lambda):
            return self.run(definition.body, scope)
        jump = self._block(definition.body, scope)
        return jump.value if jump else None

    def run(self, node: Any, scope: Scope) -> Any:
        self._count += 1
        name, path = type(node).__name__, scope.function.real.__code__.co_filename
        try:
            if self._count > MAX_NODES:
                raise Unsupported("makes the step too long to trace")
            if not hasattr(self, name):
                raise Unsupported(_CONSTRUCTS.get(name, f"uses Python's {name}"))
            if isinstance(node, ast.stmt) and _is_the_envs(path):
                self._starts.append(len(self.t.instructions))
                self._lines.append((path, node.lineno))
            return getattr(self, name)(node, scope)
        except Exception as error:
            found = error if isinstance(error, Unsupported) else _explained(error)
            if not found.place and _is_the_envs(path):
                found.place = _place(path, node.lineno)
            raise found from found.__cause__

    def _block(self, statements: list[ast.stmt], scope: Scope) -> Jump | None:
        return next(filter(None, (self.run(statement, scope) for statement in statements)), None)

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        t = self.t
        if isinstance(target, ast.Name):
            scope.set(t, target.id, value)
        elif isinstance(target, ast.Attribute):
            set_attribute(t, self.run(target.value, scope), target.attr, value)
        elif isinstance(target, ast.Subscript):
            subscripts.set_item(
                t, self.run(target.value, scope), self.run(target.slice, scope), value
            )
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            values, targets = list(iterate(t, value)), list(target.elts)
            for at, each in enumerate(targets):
                if (
                    isinstance(each, ast.Starred)
                    and (end := len(values) - len(targets) + at + 1) >= at
                ):
                    values[at:end], targets[at] = [Sequence(list, values[at:end])], each.value
            for each, item in list(zip(targets, values, strict=True)):
                self.assign(each, item, scope)

    def Expr(self, node: ast.Expr, scope: Scope) -> None:
        self.run(node.value, scope)

    def Pass(self, node: ast.stmt, scope: Scope) -> None:
        pass

    Global = Pass

    def Assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self.run(node.value, scope)
        for target in node.targets:
            self.assign(target, value, scope)

    def AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            self.assign(node.target, self.run(node.value, scope), scope)

    def AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        t, target = self.t, node.target

        def changed(old: Any) -> Any:
            return operators.in_place(t, OPERATORS[type(node.op)], old, self.run(node.value, scope))

        if isinstance(target, ast.Name):
            scope.set(t, target.id, changed(scope.get(t, target.id)))
            return
        owner = self.run(target.value, scope)
        if isinstance(target, ast.Attribute):
            set_attribute(t, owner, target.attr, changed(self.attribute_of(owner, target.attr)))
        else:
            key = self.run(target.slice, scope)
            subscripts.set_item(t, owner, key, changed(subscripts.get_item(t, owner, key)))

    def Delete(self, node: ast.Delete, scope: Scope) -> None:
        t = self.t
        for target in node.targets:
            if not isinstance(target, ast.Subscript):
                raise Unsupported("uses del")
            owner, key = self.run(target.value, scope), self.run(target.slice, scope)
            if isinstance(owner, Table):
                pop_key(t, owner, key)
            elif isinstance(owner, Sequence) and owner.kind is list:
                containers.change(t, owner, "pop", constant(t, as_index(t, key)))
            else:
                raise Unsupported("uses del")

    def If(self, node: ast.If, scope: Scope) -> Any:
        condition = self.test(node.test, scope)
        if not _only_assigns(node):
            return self._block(node.body if decide(self.t, condition) else node.orelse, scope)
        sides = partial(self._block, node.body, scope), partial(self._block, node.orelse, scope)
        return self.branch(node, condition, scope, *sides)

    def For(self, node: ast.For, scope: Scope) -> Jump | None:
        values = iterate(self.t, self.run(node.iter, scope))
        return self._loop(node, map(partial(self.assign, node.target, scope=scope), values), scope)

    def While(self, node: ast.While, scope: Scope) -> Jump | None:
        return self._loop(
            node, iter(lambda: decide(self.t, self.test(node.test, scope)), False), scope
        )

    def _loop(self, node: ast.For | ast.While, rounds: Any, scope: Scope) -> Jump | None:
        for _ in rounds:
            jump = self._block(node.body, scope)
            if jump and jump.kind is not ast.Continue:
                return jump if jump.kind is ast.Return else None
        return self._block(node.orelse, scope)

    def Return(self, node: ast.Return, scope: Scope) -> Jump:
        return Jump(ast.Return, node.value and self.run(node.value, scope))

    def Break(self, node: ast.stmt, scope: Scope) -> Jump:
        return Jump(type(node))

    Continue = Break

    def Try(self, node: ast.Try, scope: Scope) -> Jump | None:
        # A step in which anything raises is Python's, so no handler is ever reached.
        jump = self._block(node.body, scope) or self._block(node.orelse, scope)
        return self._block(node.finalbody, scope) or jump

    def Assert(self, node: ast.Assert, scope: Scope) -> None:
        if __debug__ and not decide(self.t, self.test(node.test, scope)):
            raise AssertionError

    def Raise(self, node: ast.Raise, scope: Scope) -> None:
        error = node.exc
        if (
            isinstance(error, ast.Call)
            and ast.unparse(error.func) == "NotImplementedError"
            and error.args
        ):
            raise NotImplementedError(self.run(error.args[0], scope))
        raise Unsupported("raises an exception")

    def FunctionDef(self, node: ast.FunctionDef, scope: Scope) -> None:
        if node.decorator_list:
            raise Unsupported("decorates a function")
        scope.set(self.t, node.name, self.Lambda(node, scope))

    def Match(self, node: ast.Match, scope: Scope) -> Jump | None:
        subject = self.run(node.subject, scope)
        for case in node.cases:
            is_match = self._matches(case.pattern, subject, scope)
            if is_match and (not case.guard or decide(self.t, self.test(case.guard, scope))):
                return self._block(case.body, scope)
        return None

    def _matches(self, pattern: ast.pattern, subject: Any, scope: Scope) -> bool:
        if isinstance(pattern, ast.MatchOr):
            return any(self._matches(each, subject, scope) for each in pattern.patterns)
        if isinstance(pattern, ast.MatchValue):
            return decide(self.t, self._compare(ast.Eq, subject, self.run(pattern.value, scope)))
        if isinstance(pattern, ast.MatchSingleton):
            return decide(self.t, self._compare(ast.Is, subject, pattern.value))
        if isinstance(pattern, ast.MatchAs) and not pattern.name:
            return True
        raise Unsupported("matches a pattern that is no value")


@cache
def _only_assigns(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_assigns, [*node.body, *node.orelse]))
    return isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Pass)


@cache
def _is_the_envs(path: str) -> bool:
    """Returns whether a file is one to point the user to: neither Python's nor agentctl's."""
    is_standard = path.startswith((_STANDARD_FOLDER, "<frozen")) and "-packages" not in path
    return not is_standard and not path.startswith(_OUR_FOLDER)


def _place(path: str, line: int) -> Place:
    return Place(path, line, linecache.getline(path, line).strip())


def _explained(error: Exception) -> Unsupported:
    if isinstance(error, NotImplementedError) and error.args:
        found = Unsupported(str(error))
    else:
        is_warning = isinstance(error, Warning | FloatingPointError)
        found = Unsupported("gives a warning" if is_warning else f"raises {type(error).__name__}")
    found.__cause__ = error
    return found
