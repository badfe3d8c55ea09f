"""Finds the syntax tree of a function, and makes sure that it is the code that runs."""

import ast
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


def definition_of(function: Any) -> Definition:
    code = function.__code__
    found = _definition(
        code, code.co_filename, "".join(linecache.getlines(code.co_filename, function.__globals__))
    )
    if isinstance(found, str):
        raise Unsupported(f"calls {code.co_qualname}, {found}")
    return found


@cache
def names_of(definition: Definition) -> Names:
    nodes = list(ast.walk(definition))
    stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    variables = {node.id for node in stores if isinstance(node, ast.Name)}
    variables |= {node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef)}
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    keys = [
        getattr(node, "attr", None) or getattr(getattr(node, "slice", None), "value", None)
        for node in stores
    ]
    assigned = {key for key in keys if isinstance(key, str)} | shared
    return Names(frozenset(variables - shared), frozenset(assigned))


@lru_cache(1024)
def _definition(code: types.CodeType, path: str, text: str) -> Definition | str:
    """Returns the definition, or why there is none."""
    if not text:
        return "which has no source"
    try:
        module = _parsed(text)
    except SyntaxError:
        return "whose file has changed"
    line = code.co_firstlineno
    statement = next((each for each in module.body if line <= (each.end_lineno or 0)), None)
    nodes = [
        n
        for n in ast.walk(statement or module)
        if isinstance(n, Definition) and _first_line(n) == line
    ]
    # A notebook compiles each statement alone, and that can give other bytecode.
    if not any(_content(code) in _contents(text, part) for part in (None, statement)):
        return "whose file has changed"
    nodes = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:
        places = {(at[0], at[2], at[3]) for at in code.co_positions()}
        nodes = [
            n for n in nodes if (n.body.lineno, n.body.col_offset, n.body.end_col_offset) in places
        ]  # type: ignore[union-attr]
    return nodes[0] if len(nodes) == 1 else "which cannot be told from others on its line"


def _first_line(node: Definition) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


@lru_cache(64)
def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(text)
    # A private name belongs to its innermost class, which the walk comes to last.
    classes = (
        [node for node in ast.walk(module) if isinstance(node, ast.ClassDef)]
        if ".__" in text
        else []
    )
    for owner in reversed(classes):
        for node in ast.walk(owner):
            if isinstance(node, ast.Attribute) and node.attr[:2] == "__" != node.attr[-2:]:
                node.attr = f"_{owner.name.lstrip('_')}{node.attr}"
    return module


@lru_cache(64)
def _contents(text: str, statement: ast.stmt | None) -> set[Any]:
    """Returns what the functions in a file, or in one of its statements, compile to. Nothing runs."""
    module = ast.Module([statement], []) if statement else _parsed(text)
    with warnings.catch_warnings(action="ignore"):
        return set(map(_content, _codes(compile(module, "", "exec", dont_inherit=True))))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def _content(code: types.CodeType) -> Any:
    constants = tuple(
        _content(each)
        if isinstance(each, types.CodeType)
        else each
        if isinstance(each, frozenset)
        else repr(each)
        for each in code.co_consts
    )
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_name, code.co_firstlineno, code.co_code, constants, names
