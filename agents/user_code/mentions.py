"""Reads in an env's code what it depends on, where watching it run cannot show that.

No audit event tells of a file that C code opens, or that was read before agentctl was called.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from agentctl.agents.specs.stored import identifier
from agentctl.agents.user_code import inputs
from agentctl.agents.user_code.paths import FileUse, PathReader
from agentctl.agents.user_code.reach import SCALARS, Reach, codes_in, may_open_files
from agentctl.agents.user_code.syntax import parse
from agentctl.agents.user_code.usage import source_of
from agentctl.secrets.names import is_secret

_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")


class Mentions(NamedTuple):
    """The files and the environment variables that one function or statement names."""

    files: list[FileUse]
    variables: list[str]


def names_in(function: FunctionType) -> set[str]:
    return {name for code in codes_in(function.__code__) for name in code.co_names}


def mentions_of(function: FunctionType, attributes: Mapping[str, Any] = {}) -> Mentions:
    """`attributes` are the values of the env's own, as far as they are fixed."""
    is_reader = may_open_files(function) or not names_in(function).isdisjoint(("environ", "getenv"))
    tree = source_of(function.__code__) if is_reader else None
    parameters = function.__code__.co_varnames
    known = {k: v for k, v in function.__globals__.items() if k not in parameters}
    return _mentions(tree, {**known, **attributes}) if tree else Mentions([], [])


def unwatched_mentions(reach: Reach, modules: Iterable[ModuleType]) -> Iterator[Mentions]:
    """Yields those of each statement that set a reached variable before agentctl was called."""
    for module in modules:
        wanted = {variable.name for variable in reach.variables()}
        for statement in () if inputs.was_watched(module) else reversed(_plain_statements(module)):
            if not wanted.isdisjoint(_assigned(statement)):
                wanted |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
                yield _mentions(statement, vars(module))


def in_memory(reach: Reach) -> dict[str, str]:
    """Returns the inputs that no file holds: constants set in memory, and a notebook's code."""
    values, literals = [], cache(_literals)
    for variable in reach.variables():
        (holder, name), value = variable, variable.get()
        module = holder if isinstance(holder, ModuleType) else sys.modules.get(holder.__module__)
        if not (module and _is_literal(value)):
            continue
        written = literals(module).get(str(variable), [value])
        is_set = not _source_of(module) or value not in written
        if is_set and not (reach.changes(name) or is_secret(name, value)):
            values.append(f"{inputs.VALUE} {variable}")
    by_module: dict[str, list[Any]] = {}
    for function in reach.functions:
        module = sys.modules.get(function.__module__)
        if module and not _source_of(module):
            described = [function.__qualname__, *map(_described, codes_in(function.__code__))]
            by_module.setdefault(f"{inputs.CODE} {module.__name__}", []).append(described)
    hashes = {name: identifier(sorted(functions)) for name, functions in by_module.items()}
    return inputs.hashed(values) | hashes


def _mentions(tree: ast.AST, known: Mapping[str, Any]) -> Mentions:
    nodes = list(ast.walk(tree))
    is_reader = any(
        getattr(n, "attr", getattr(n, "id", "")) in ("environ", "getenv") for n in nodes
    )
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    variables = list(filter(_VARIABLE_NAME.fullmatch, texts)) if is_reader else []
    return Mentions(list(PathReader(tree, known).uses()), variables)


def _is_literal(value: Any) -> bool:
    if type(value) in (dict, list, tuple) and len(value) <= 100:
        return all(map(_is_literal, value.values() if isinstance(value, dict) else value))
    return type(value) in SCALARS


def _described(code: Any) -> str:
    constants = [value for value in code.co_consts if type(value) in (*SCALARS, tuple)]
    return ascii((code.co_code, code.co_names, constants))


def _source_of(module: ModuleType) -> Path | None:
    # That of stored code is the copy that runs, unlike its `__file__`.
    origin = getattr(module.__spec__, "origin", None) or getattr(module, "__file__", None)
    file = Path(origin or "")
    return file if file.suffix == ".py" and inputs.is_file(file) else None


def _statements(module: ModuleType) -> list[ast.stmt]:
    source = _source_of(module)
    tree = parse(source.read_bytes()) if source else None
    return tree.body if tree else []


def _literals(module: ModuleType) -> dict[str, list[Any]]:
    """Returns the constants of each variable that a module or its classes set in no other way."""
    found: dict[str, list[Any]] = {}
    others: set[str] = set()
    pending = [(module.__name__, statement) for statement in _statements(module)]
    for owner, statement in pending:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                try:
                    found.setdefault(f"{owner}.{name}", []).append(ast.literal_eval(value or ""))
                except (ValueError, TypeError, SyntaxError):
                    others.add(f"{owner}.{name}")
            case ast.ClassDef(name):
                pending += [(f"{owner}.{name}", inner) for inner in statement.body]
            case ast.FunctionDef():
                pass
            case _:
                # Such a statement may fill a table that began as a constant.
                named = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
                others.update(f"{owner}.{name}" for name in named)
    return {name: values for name, values in found.items() if name not in others}


def _assigned(statement: ast.stmt) -> list[str]:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _plain_statements(module: ModuleType) -> list[ast.stmt]:
    """Returns those of a module and of its classes, less the definitions."""
    inner = [s.body if isinstance(s, ast.ClassDef) else [s] for s in _statements(module)]
    return [s for s in chain(*inner) if not isinstance(s, ast.ClassDef | ast.FunctionDef)]
