"""Reads in a module's source whether that fixes the value of a variable."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

# What gives the same result whenever it gets the same constants.
_PURE = frozenset(
    {"math", "abs", "dict", "float", "int", "len", "list", "max", "min", "range", "round", "sum"}
    | {"sorted", "str", "tuple"}
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.comprehension)


class Bindings:
    """How a module binds its variables and those of its classes, each known by its full name."""

    def __init__(self, module: str, statements: Sequence[ast.stmt]) -> None:
        self._counts = Counter[str]()
        # What the last plain assignment gives each, outside any loop, branch or function.
        self._assigned: dict[str, ast.expr] = {}
        # Those that another kind of statement names, which may fill a table.
        self._named: set[str] = set()
        self._bound_otherwise: set[str] = set()
        self._module = module
        # The names of the attributes that it sets on anything but `self`.
        self.attributes: set[str] = set()
        for node in (node for statement in statements for node in ast.walk(statement)):
            match node:
                case ast.Global(names):
                    self._bound_otherwise.update(f"{module}.{name}" for name in names)
                case ast.Attribute(holder, name, ast.Store()):
                    self.attributes |= set() if getattr(holder, "id", "") == "self" else {name}
        pending = [(module, statement) for statement in statements]
        for owner, statement in pending:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if value:
                        self._counts[f"{owner}.{name}"] += 1
                        self._assigned[f"{owner}.{name}"] = value
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if all(
                    isinstance(target, ast.Name) for target in targets
                ):
                    pairs = zip(targets, values, strict=False)
                    pending += [(owner, ast.Assign([target], part)) for target, part in pairs]
                case ast.ClassDef(name):
                    pending += [(f"{owner}.{name}", inner) for inner in statement.body]
                case _:
                    for used in _names_in(statement):
                        self._named.add(f"{owner}.{used.id}")
                        if isinstance(used.ctx, ast.Store):
                            self._bound_otherwise.add(f"{owner}.{used.id}")

    def contradicts(self, name: str, value: Any) -> bool:
        """Whether running the whole module surely leaves a variable with another value."""
        is_filled = name in self._named and isinstance(value, dict | list | tuple)
        if is_filled or name in self._bound_otherwise:
            return False
        return any(literal != value for literal in self._literal(name))

    def is_literal(self, name: str, value: Any) -> bool:
        """Whether the source binds a variable just once, and to this literal."""
        return self.is_bound_once(name) and value in self._literal(name)

    def fixes(self, name: str, value: Any) -> bool:
        """Whether a variable has this value from its one binding, which is made of constants."""
        return self.is_literal(name, value) if self._literal(name) else self._is_constant(name)

    def is_bound_once(self, name: str) -> bool:
        """Whether a plain assignment is all that binds a variable."""
        return self._counts[name] == 1 and name not in self._bound_otherwise

    def _is_constant(self, name: str, *within: str) -> bool:
        if name in within or not self.is_bound_once(name):
            return False
        nodes = [node for node in ast.walk(self._assigned[name]) if isinstance(node, ast.Name)]
        own = {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
        owners = name.rpartition(".")[0], self._module
        return all(
            any(self._is_constant(f"{owner}.{used}", name, *within) for owner in owners)
            for used in {node.id for node in nodes} - own - _PURE
        )

    def _literal(self, name: str) -> list[Any]:
        """Returns the literal that is last assigned to a variable, or nothing."""
        try:
            return [ast.literal_eval(self._assigned[name])]
        except (KeyError, ValueError, TypeError, SyntaxError):
            return []


def _names_in(node: ast.AST) -> Iterator[ast.Name]:
    """Yields the names in a statement, less those of the scopes inside it."""
    if isinstance(node, ast.Name):
        yield node
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _names_in(child)
