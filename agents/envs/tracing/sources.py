"""Finds the syntax tree of a function, and makes sure that it is the code that runs."""

import ast
import inspect
import linecache
import types
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from agentctl.agents.envs.tracing.trace import Unsupported

Definition = ast.FunctionDef | ast.Lambda


class Names(NamedTuple):
    """The variables that a function binds, and the attributes and keys that it may assign."""

    variables: frozenset[str]
    assigned: frozenset[str]
    # The kinds of its nodes, but for those of the functions within it.
    constructs: frozenset[type]


def definition_of(function: Any) -> Definition:
    code, path = function.__code__, function.__code__.co_filename
    for _ in range(2):
        found = _definition(code, "".join(linecache.getlines(path, function.__globals__)))
        if not isinstance(found, str):
            return found
        # The lines may be from before the module was edited and loaded again.
        linecache.checkcache(path)
    raise Unsupported(f"calls {code.co_qualname}, {found}")


@cache
def names_of(definition: Definition) -> Names:
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [node for part in body for node in _in_scope(part)]
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    variables = {name for node in nodes if (name := _name_bound_by(node))}
    keys = [
        getattr(node, "attr", None) or getattr(getattr(node, "slice", None), "value", None)
        for node in nodes
        if isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    assigned = {key for key in keys if isinstance(key, str)} | shared
    return Names(frozenset(variables - shared), frozenset(assigned), frozenset(map(type, nodes)))


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and those within it that can bind a variable of the same function."""
    yield node
    has_scope = isinstance(node, Definition | ast.AsyncFunctionDef | ast.ClassDef)
    for name, value in ast.iter_fields(node):
        if name != ("body" if has_scope else "target" if type(node) is ast.comprehension else ""):
            for part in value if isinstance(value, list) else [value]:
                yield from _in_scope(part) if isinstance(part, ast.AST) else ()


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    # Definitions, handlers and patterns.
    name = getattr(node, "name", None) or getattr(node, "rest", None)
    return name if isinstance(name, str) else None


@lru_cache(1024)
def _definition(code: types.CodeType, text: str) -> Definition | str:
    """Returns the definition, or why there is none."""
    if not text:
        return "which has no source"
    try:
        module = _parsed(text)
    except (SyntaxError, ValueError):
        return "whose file has changed"
    line = code.co_firstlineno
    statement = next((each for each in module.body if line <= (each.end_lineno or 0)), None)
    # A notebook compiles each statement alone, and that can give other bytecode.
    others = (other for part in (None, statement) for other in _compiled(text, part))
    if not any(o.co_firstlineno == line and _content(o) == _content(code) for o in others):
        return "whose file has changed"
    found = [
        (node, owner)
        for node, owner in _definitions_at(module, line, "")
        if (_first_line(node), getattr(node, "name", "<lambda>")) == (line, code.co_name)
    ]
    if len(found) > 1:
        found = [each for each in found if _is_at(each[0], code)]
    if len(found) != 1:
        return "which cannot be told from others on its line"
    definition, owner = found[0]
    nodes = list(ast.walk(definition))
    if any(isinstance(node, ast.ClassDef) for node in nodes):
        return "which defines a class"
    for node in nodes if owner else ():
        if isinstance(node, ast.Attribute) and node.attr[:2] == "__" != node.attr[-2:]:
            node.attr = f"_{owner}{node.attr}"
    return definition


def _definitions_at(node: ast.AST, line: int, owner: str) -> Iterator[tuple[Definition, str]]:
    """Yields those that span a line, each with the class to which its private names belong."""
    if isinstance(node, Definition):
        yield node, owner
    owner = node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner
    for part in ast.iter_child_nodes(node):
        if not hasattr(part, "lineno") or _first_line(part) <= line <= (part.end_lineno or 0):  # type: ignore[attr-defined]
            yield from _definitions_at(part, line, owner)


def _is_at(node: Definition, code: types.CodeType) -> bool:
    """Returns whether a lambda's body stands where the code's does."""
    if isinstance(body := node.body, list):
        return False
    return (
        body.lineno,
        body.end_lineno,
        body.col_offset,
        body.end_col_offset,
    ) in code.co_positions()


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


@lru_cache(64)
def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


@lru_cache(64)
def _compiled(text: str, statement: ast.stmt | None) -> list[types.CodeType]:
    """Returns what the functions of a file, or of a statement in it, compile to. Nothing runs."""
    source = ast.Module([statement], []) if statement else text
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_codes(compile(source, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return []


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def _content(code: Any) -> Any:
    """Returns all that decides what code, or a constant in it, does."""
    if isinstance(code, frozenset):
        return frozenset(map(_content, code))
    if not isinstance(code, types.CodeType):
        return repr(code)
    # Only its columns tell a lambda from one with which it has changed places.
    columns = tuple(code.co_positions()) if code.co_name == "<lambda>" else ()
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return (
        (code.co_name, code.co_firstlineno, columns),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, stars),
        (code.co_names, code.co_varnames, code.co_freevars),
        (code.co_code, code.co_exceptiontable, *map(_content, code.co_consts)),
    )
