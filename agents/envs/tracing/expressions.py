"""Evaluates Python's expressions on traced values."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from agentctl.agents.envs.tracing import containers, operators, subscripts
from agentctl.agents.envs.tracing.attributes import Super, get_attribute
from agentctl.agents.envs.tracing.operators import decide, truth
from agentctl.agents.envs.tracing.reading import constant, opened
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.scopes import Closure, Scope, merge
from agentctl.agents.envs.tracing.subscripts import iterate
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Iteration,
    Number,
    Sequence,
    Table,
    iterator,
)

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
Comprehension = ast.ListComp | ast.GeneratorExp | ast.DictComp
Side = Callable[[], Any]


class Expressions(ABC):
    """Has a method for each kind of node that it knows, under the name of the node's class."""

    t: Trace

    @abstractmethod
    def run(self, node: Any, scope: Scope) -> Any:
        """Returns what a node's method does."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None: ...

    def test(self, node: ast.expr, scope: Scope) -> Any:
        """Returns the truth of an expression, as a constant or a Number."""
        if isinstance(node, ast.BoolOp):
            return self._chain(node, node.values, scope, self.test)
        return truth(self.t, self.run(node, scope))

    def branch(
        self, site: ast.AST, condition: Any, scope: Scope, then: Side, otherwise: Side
    ) -> Any:
        """Returns what one of two sides gives. It follows both if it can, and else forks."""
        t = self.t
        is_open = isinstance(condition, Number) and not t.is_fixed(condition.node)
        if is_open and site not in t.context.unmergeable:
            return merge(t, scope, site, condition, (then, otherwise))
        return then() if decide(t, condition) else otherwise()

    def Constant(self, node: ast.Constant, scope: Scope) -> Any:
        return node.value

    def Name(self, node: ast.Name, scope: Scope) -> Any:
        return scope.get(self.t, node.id)

    def Attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        return self.attribute_of(self.run(node.value, scope), node.attr)

    def attribute_of(self, owner: Any, name: str) -> Any:
        if (found := get_attribute(self.t, owner, name)) is MISSING:
            raise AttributeError(name)
        return found

    def Subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        return subscripts.get_item(self.t, self.run(node.value, scope), self.run(node.slice, scope))

    def Slice(self, node: ast.Slice, scope: Scope) -> slice:
        return slice(
            *(part and self.run(part, scope) for part in (node.lower, node.upper, node.step))
        )

    def BinOp(self, node: ast.BinOp, scope: Scope) -> Any:
        operands = self.run(node.left, scope), self.run(node.right, scope)
        return operators.binary(self.t, OPERATORS[type(node.op)], *operands)

    def UnaryOp(self, node: ast.UnaryOp, scope: Scope) -> Any:
        if isinstance(node.op, ast.Not):
            return operators.negation(self.t, self.test(node.operand, scope))
        return operators.unary(self.t, OPERATORS[type(node.op)], self.run(node.operand, scope))

    def BoolOp(self, node: ast.BoolOp, scope: Scope) -> Any:
        return self._chain(node, node.values, scope, self.run)

    def _chain(self, node: ast.BoolOp, parts: list[ast.expr], scope: Scope, run: Any) -> Any:
        first = run(parts[0], scope)
        if len(parts) == 1:
            return first
        sides = [lambda: self._chain(node, parts[1:], scope, run), lambda: first]
        sides = sides if isinstance(node.op, ast.And) else sides[::-1]
        return self.branch(parts[0], truth(self.t, first), scope, *sides)

    def Compare(self, node: ast.Compare, scope: Scope, at: int = 0, left: Any = MISSING) -> Any:
        left = self.run(node.left, scope) if left is MISSING else left
        other = node.comparators[at]
        if isinstance(other, ast.Set) and isinstance(node.ops[at], ast.In | ast.NotIn):
            right: Any = frozenset(constant(self.t, tuple(self._spread(other.elts, scope))))
        else:
            right = self.run(other, scope)
        result = self._compare(type(node.ops[at]), left, right)
        if at + 1 == len(node.ops):
            return result
        sides = lambda: self.Compare(node, scope, at + 1, right), lambda: result
        return self.branch(other, truth(self.t, result), scope, *sides)

    def _compare(self, how: type, left: Any, right: Any) -> Any:
        t = self.t
        if how in OPERATORS:
            return operators.binary(t, OPERATORS[how], left, right)
        is_identity = how in (ast.Is, ast.IsNot)
        found = (
            operators.identical(t, left, right)
            if is_identity
            else operators.contains(t, right, left)
        )
        return found if how in (ast.Is, ast.In) else operators.negation(t, found)

    def IfExp(self, node: ast.IfExp, scope: Scope) -> Any:
        sides = lambda: self.run(node.body, scope), lambda: self.run(node.orelse, scope)
        return self.branch(node, self.test(node.test, scope), scope, *sides)

    def NamedExpr(self, node: ast.NamedExpr, scope: Scope) -> Any:
        self.assign(node.target, value := self.run(node.value, scope), scope)
        return value

    def Call(self, node: ast.Call, scope: Scope) -> Any:
        t, function = self.t, self.run(node.func, scope)
        if function is super and not (node.args or node.keywords or scope.outer):
            first = scope.function.real.__code__.co_varnames[0]
            return Super(scope.get(t, "__class__"), scope.get(t, first))
        args = self._spread(node.args, scope)
        pairs = self._pairs(
            [k.arg and ast.Constant(k.arg) for k in node.keywords],
            [k.value for k in node.keywords],
            scope,
        )
        if len(kwargs := {key: opened(t, value) for key, value in pairs}) < len(pairs):
            raise TypeError("repeated argument")
        return t.call(function, *args, **kwargs)

    def _spread(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += iterate(self.t, self.run(node.value, scope))
            else:
                values.append(self.run(node, scope))
        return values

    def _pairs(
        self, keys: list[Any], values: list[ast.expr], scope: Scope
    ) -> list[tuple[Any, Any]]:
        pairs: list[tuple[Any, Any]] = []
        for key, value in zip(keys, values, strict=True):
            if key:
                pairs.append((constant(self.t, self.run(key, scope)), self.run(value, scope)))
            elif isinstance(table := self.run(value, scope), Table):
                pairs += containers.entries_of(self.t, table).items()
            else:
                raise Unsupported("unpacks a mapping that is no dict")
        return pairs

    def Tuple(self, node: ast.Tuple, scope: Scope) -> tuple[Any, ...]:
        return tuple(self._spread(node.elts, scope))

    def List(self, node: ast.List, scope: Scope) -> Sequence:
        return Sequence(list, self._spread(node.elts, scope))

    def Dict(self, node: ast.Dict, scope: Scope) -> Table:
        return Table(dict, dict(self._pairs(node.keys, node.values, scope)))

    def ListComp(self, node: ast.ListComp, scope: Scope) -> Sequence:
        return Sequence(list, [self.run(node.elt, inner) for inner in self._rounds(node, scope)])

    def GeneratorExp(self, node: ast.GeneratorExp, scope: Scope) -> Iteration:
        return iterator(self.t, (self.run(node.elt, inner) for inner in self._rounds(node, scope)))

    def DictComp(self, node: ast.DictComp, scope: Scope) -> Table:
        pairs = (
            self._pairs([node.key], [node.value], inner)[0] for inner in self._rounds(node, scope)
        )
        return Table(dict, dict(pairs))

    def _rounds(self, node: Comprehension, scope: Scope) -> Iterator[Scope]:
        """Returns the comprehension's scope for each of its items. Its first list is found now."""
        targets = (n for loop in node.generators for n in ast.walk(loop.target))
        own = frozenset(each.id for each in targets if isinstance(each, ast.Name))
        inner = Scope(scope.function, own, {}, scope)

        def rounds(loops: list[ast.comprehension], values: Any) -> Iterator[Scope]:
            for value in values:
                self.assign(loops[0].target, value, inner)
                if not all(decide(self.t, self.test(test, inner)) for test in loops[0].ifs):
                    continue
                if len(loops) == 1:
                    yield inner
                else:
                    yield from rounds(loops[1:], iterate(self.t, self.run(loops[1].iter, inner)))

        return rounds(node.generators, iterate(self.t, self.run(node.generators[0].iter, scope)))

    def Lambda(self, node: ast.Lambda | ast.FunctionDef, scope: Scope) -> Closure:
        given = node.args
        last = [*given.posonlyargs, *given.args][::-1]
        pairs = [*zip(last, given.defaults[::-1], strict=False)][::-1]
        pairs += [(a, d) for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True) if d]
        return Closure(node, scope, {name.arg: self.run(value, scope) for name, value in pairs})

    def JoinedStr(self, node: ast.JoinedStr, scope: Scope) -> Any:
        return call_real(
            self.t, str.join, ("", tuple(self.run(part, scope) for part in node.values))
        )

    def FormattedValue(self, node: ast.FormattedValue, scope: Scope) -> Any:
        value = self.run(node.value, scope)
        if node.conversion != -1:
            value = call_real(self.t, _CONVERSIONS[node.conversion], (value,))
        form = self.run(node.format_spec, scope) if node.format_spec else ""
        return call_real(self.t, format, (value, form))
