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
from agentctl.agents.user_code.bindings import Bindings
from agentctl.agents.user_code.locations import SCRIPT
from agentctl.agents.user_code.paths import FileUse, PathReader
from agentctl.agents.user_code.reach import (
    MAX_ITEMS,
    SCALARS,
    Reach,
    Variable,
    codes_in,
    instructions,
    may_open_files,
)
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
    values = [f"{inputs.VALUE} {variable}" for variable in _set_in_memory(reach)]
    by_module: dict[str, list[Any]] = {}
    for function in reach.functions:
        module = sys.modules.get(function.__module__)
        if module and not _source_of(module):
            described = [function.__qualname__, *map(_described, codes_in(function.__code__))]
            by_module.setdefault(f"{inputs.CODE} {module.__name__}", []).append(described)
    hashes = {name: identifier(sorted(functions)) for name, functions in by_module.items()}
    return inputs.hashed(values) | hashes


def _set_in_memory(reach: Reach) -> Iterator[Variable]:
    """Yields the constants whose values cannot be told from the source of their modules."""
    bindings, script = cache(_bindings), sys.modules[SCRIPT]
    for variable in reach.variables():
        (holder, name), value, full_name = variable, variable.get(), str(variable)
        module = holder if isinstance(holder, ModuleType) else sys.modules.get(holder.__module__)
        is_literal = _is_literal(value)
        if not (module and (is_literal or _is_array(value))) or is_secret(name, value):
            continue
        source, uses = bindings(module), _global_uses(reach, variable)
        is_changed = reach.changes(name)
        if uses and type(value) in SCALARS:
            # An attribute of the same name is another variable.
            is_changed = "STORE_GLOBAL" in uses
        if is_changed:
            continue
        if not _source_of(module):
            is_set = is_literal or bool(uses)
        elif not is_literal:
            is_set = module is script and bool(uses) and not source.is_bound_once(full_name)
        elif module is script and (uses or isinstance(holder, type)):
            # A script is still running, so any of its bindings may be the one in force.
            is_set = not source.fixes(full_name, value)
        else:
            is_set = source.contradicts(full_name, value) and holder is not script
        if is_literal and holder is not script and name in bindings(script).attributes:
            is_set = is_set or not source.is_literal(full_name, value)
        if is_set:
            yield variable


def _global_uses(reach: Reach, variable: Variable) -> set[str]:
    """Returns the operations by which the functions of a module use one of its variables."""
    own = (f for f in reach.functions if f.__globals__ is vars(variable.holder))
    codes = (code for f in own for code in codes_in(f.__code__) if variable.name in code.co_names)
    steps = (step for code in codes for step in instructions(code) if step.argval == variable.name)
    return {step.opname for step in steps if step.opname.endswith("_GLOBAL")}


def _is_array(value: Any) -> bool:
    """Whether it is a number of NumPy's, or an array that is too small to be a data set."""
    is_numeric = type(value).__module__ == "numpy" and hasattr(value, "tolist")
    return is_numeric and value.dtype.kind in "biuf" and value.size <= MAX_ITEMS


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


def _bindings(module: ModuleType) -> Bindings:
    return Bindings(module.__name__, _statements(module))


def _assigned(statement: ast.stmt) -> list[str]:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _plain_statements(module: ModuleType) -> list[ast.stmt]:
    """Returns those of a module and of its classes, less the definitions."""
    inner = [s.body if isinstance(s, ast.ClassDef) else [s] for s in _statements(module)]
    return [s for s in chain(*inner) if not isinstance(s, ast.ClassDef | ast.FunctionDef)]
