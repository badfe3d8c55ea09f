"""Tells whether two versions of an env's modules differ only in what the env never names.

A baseline may live in the env's module, whose hash then changes with each edit of the baseline.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping

from agentctl.agents.user_code.locations import LIBRARIES
from agentctl.agents.user_code.syntax import fingerprint, parse, statements_run

# With these, code can come to a definition without naming it.
_LOOKUPS = {"globals", "vars", "eval", "exec", "modules", "import_module", "__subclasses__"}
# Importing these changes no env.
_INERT_PACKAGES = {*sys.stdlib_module_names, *LIBRARIES} - {"__future__"}
_INERT_DECORATORS = {"dataclass", "cache", "lru_cache"}


def used_code(sources: Mapping[str, bytes], texts: Iterable[str]) -> dict[str, str] | None:
    """Returns a hash of each module, less the definitions that nothing leads to from `texts`.

    Those are the env's name and settings. It returns None if the code does not show what it uses.
    """
    bodies = {}
    for path, content in sources.items():
        if (tree := parse(content)) is None:
            return None
        bodies[path] = statements_run(path, tree)
    named = {word for text in texts for word in _words(text)}
    unused = {id(node): node for body in bodies.values() for node in body}
    while used := [n for n in unused.values() if not (own := _defined(n)) or own & named]:
        for node in used:
            del unused[id(node)]
            named.update(_mentioned(node))
    if named & _LOOKUPS:
        return None
    kept = {path: [n for n in body if id(n) not in unused] for path, body in bodies.items()}
    return {
        path: fingerprint(path, ast.unparse(ast.Module(body, [])).encode())
        for path, body in kept.items()
    }


def _defined(statement: ast.stmt) -> set[str]:
    """Returns the names that a statement defines, if it does nothing else."""
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            # A decorator or a metaclass may enter it in a table.
            others = [*statement.decorator_list, *getattr(statement, "keywords", ())]
            names = {_last_name(node) for node in others} - _INERT_DECORATORS
            return set() if names or statement.name.startswith("__") else {statement.name}
        case (
            ast.Assign(targets=[ast.Name(name)], value=value)
            | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
        ):
            calls = any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(value))
            return set() if calls else {name}
        case ast.Import(aliases) if all(_is_inert(alias.name) for alias in aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        case ast.ImportFrom(str(module), aliases, 0) if _is_inert(module):
            names = {alias.asname or alias.name for alias in aliases}
            return set() if "*" in names else names
    return set()


def _mentioned(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name):
                yield name
            case ast.Constant(str(text)) if not re.search(r"\s", text):
                # As in an entry point. Text with spaces is prose.
                yield from _words(text)
            case ast.FunctionDef("__init_subclass__") | ast.keyword("metaclass"):
                yield from _LOOKUPS
            case ast.Call(ast.Name("getattr"), [owner, attribute, *_]):
                if ast.unparse(owner) != "self" and not isinstance(attribute, ast.Constant):
                    yield from _LOOKUPS


def _is_inert(module: str) -> bool:
    return module.partition(".")[0] in _INERT_PACKAGES


def _last_name(node: ast.AST) -> str:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)
