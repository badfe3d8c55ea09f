"""Reads in a function's source how it uses each name: to read, to change, or to fill it once."""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from agentctl.agents.user_code.syntax import parse

READS_FILES = re.compile(
    r"open|load(txt|mat|_\w+)?|\w*read\w*|scan_\w+|from_?(file|xml_path)|genfromtxt|memmap|File"
    r"|connect|listdir|r?glob|iterdir|load[A-Z]\w+|CDLL|import_module|__import__|exec_module"
    r"|run_path|spec_from_file_location"
)
WRITES_FILES = re.compile(
    r"write_\w+|imwrite|save\w*|to_(csv|json|parquet|pickle|hdf|excel)|\w*FileHandler|touch"
)
_ADDING = ("append", "extend", "add", "update", "setdefault")
_TAKING = ("pop", "popleft", "popitem", "remove", "insert", "clear", "sort", "drop", "fill")


class Usage(NamedTuple):
    """The names of variables and attributes in one function, by what it does with them."""

    # Those whose value can matter to what the function does.
    read: set[str]
    # Those that it sets, or changes in place.
    changed: set[str]
    # Those that it fills only if they are still empty, as `if table is None: table = load()`.
    filled_once: set[str]


@lru_cache(maxsize=1024)
def usage_of(code: CodeType) -> Usage:
    """Without its source, a function reads all that it names."""
    if (function := source_of(code)) is None:
        return Usage({*code.co_names, *code.co_freevars}, set(), set())
    usage = Usage(set(), set(), set())
    _note(function, usage)
    for test in (node for node in ast.walk(function) if isinstance(node, ast.If)):
        set_inside = {
            name for part in test.body for target in _targets(part) for name in _holder(target)
        }
        if _tested_for_nothing(test.test) in set_inside:
            usage.filled_once.update(set_inside)
    return usage


def lastingly_changed(code: CodeType) -> set[str]:
    """Returns what a function changes, less the local variables that it merely binds."""
    function, usage = source_of(code), Usage(set(), set(), set())
    for node in ast.walk(function) if function else ():
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            usage.changed.update(_holder(node))
        elif isinstance(node, ast.Call):
            _note(node, usage)
    return usage.changed


def source_of(code: CodeType) -> ast.AST | None:
    """Returns a function's definition, also that of a notebook's cell."""
    return _functions_in("".join(linecache.getlines(code.co_filename))).get(
        (code.co_firstlineno, code.co_name)
    )


def called_name(call: ast.Call) -> str:
    """Returns the last part of the name that is called."""
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


@lru_cache(maxsize=64)
def _functions_in(source: str) -> dict[tuple[int, str], ast.AST]:
    tree = parse(source.encode(errors="replace"))
    found: dict[tuple[int, str], ast.AST] = {}
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            found[first, node.name] = node
        elif isinstance(node, ast.Lambda):
            found[node.lineno, "<lambda>"] = node
    return found


def _note(node: ast.AST, usage: Usage) -> None:
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr):
        changed = {name for target in _targets(node) for name in _holder(target)}
        inner = Usage(set(), usage.changed, usage.filled_once)
        for child in ast.iter_child_nodes(node):
            _note(child, inner)
        usage.changed.update(changed)
        # What a statement reads of a log only to add to that log matters to nothing else.
        usage.read.update(inner.read - changed if len(changed) == 1 else inner.read)
        return
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
        usage.read.add(node.id if isinstance(node, ast.Name) else node.attr)
    if isinstance(node, ast.Call) and called_name(node) in (*_ADDING, *_TAKING):
        usage.changed.update(_holder(node.func.value) if hasattr(node.func, "value") else ())
    for child in ast.iter_child_nodes(node):
        _note(child, usage)


def _targets(statement: ast.AST) -> Iterator[ast.expr]:
    """Yields what a statement assigns to, or adds to without using the result."""
    match statement:
        case ast.Assign(targets):
            for target in targets:
                yield from target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        case ast.AugAssign(target) | ast.AnnAssign(target):
            yield target
        case ast.Expr(ast.Call(ast.Attribute(holder, method))) if method in _ADDING:
            yield holder


def _holder(target: ast.AST) -> Iterator[str]:
    """Yields the name of the variable or attribute that an item such as `a.b[0]` is in."""
    match target:
        case ast.Name(name) | ast.Attribute(_, name) if name not in ("loc", "iloc", "at", "iat"):
            yield name
        case ast.Subscript(inner) | ast.Attribute(inner):
            yield from _holder(inner)
        case ast.Call(ast.Attribute(inner, "setdefault")):
            yield from _holder(inner)


def _tested_for_nothing(test: ast.expr) -> str | None:
    """Returns the name in `not x`, `x is None` or `key not in x`."""
    match test:
        case (
            ast.UnaryOp(ast.Not(), subject)
            | ast.Compare(subject, [ast.Is()], [ast.Constant(None)])
            | ast.Compare(_, [ast.NotIn()], [subject])
        ):
            return next(_holder(subject), None)
    return None
