"""Reads in an env's code what it depends on, where watching it run cannot show that.

No audit event tells of a file that C code opens, or that was read before agentctl was called.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from agentctl.agents.specs.stored import identifier
from agentctl.agents.user_code import inputs
from agentctl.agents.user_code.inputs import is_file
from agentctl.agents.user_code.reach import SCALARS, Reach, codes_in, globals_of
from agentctl.agents.user_code.syntax import parse
from agentctl.secrets.names import is_secret

_READS = re.compile(
    r"open|load(txt|mat|_\w+)?|\w*read\w*|scan_\w+|from_?(file|xml_path)|genfromtxt|memmap|File"
    r"|connect|listdir|r?glob|iterdir|load[A-Z]\w+|CDLL|import_module|__import__|exec_module|run_path"
)
_WRITES = re.compile(
    r"write\w*|dump|save\w*|to_(csv|json|parquet|pickle|hdf|sql)|commit|FileHandler"
)
_OF_OPEN_FILES = {"write", "writelines", "writerow", "writerows", "writer", "dump", "commit"}
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")


class Mentions(NamedTuple):
    """The names and the texts in one function or statement."""

    names: set[str]
    texts: set[str]
    # Where its module is, and so perhaps its data.
    folder: Path

    @classmethod
    def of(cls, function: FunctionType) -> "Mentions":
        codes = list(codes_in(function.__code__))
        constants = [constant for code in codes for constant in code.co_consts]
        constants += [*(function.__defaults__ or ()), *globals_of(function).values()]
        return cls(
            {name for code in codes for name in code.co_names},
            {str(text) for text in constants if isinstance(text, str | PurePath)},
            Path(function.__globals__.get("__file__") or "x").parent,
        )

    @property
    def reads(self) -> bool:
        return any(map(_READS.fullmatch, self.names))

    @property
    def writes(self) -> bool:
        has_mode = self.reads and any(map(_WRITING_MODE.fullmatch, self.texts))
        return has_mode or any(map(_WRITES.fullmatch, self.names))

    @property
    def opens_files(self) -> bool:
        return self.reads or any(map(_WRITES.fullmatch, self.names - _OF_OPEN_FILES))

    def files(self) -> list[Path]:
        """Returns the existing files that it names, if it reads any and writes none."""
        texts = self.texts if self.reads and not self.writes else ()
        places = [(Path(text), self.folder / text) for text in texts]
        return [next(filter(is_file, both)) for both in places if any(map(is_file, both))]

    def variables(self) -> list[str]:
        is_reader = not self.names.isdisjoint(("environ", "getenv"))
        return list(filter(_VARIABLE_NAME.fullmatch, self.texts)) if is_reader else []


def mentions_in(reach: Reach, modules: Iterable[ModuleType]) -> Iterator[Mentions]:
    """Yields those of each function, and of each statement that has set a variable unobserved."""
    yield from map(Mentions.of, reach.functions)
    for module in modules:
        wanted = {variable.name for variable in reach.variables()}
        for statement in () if inputs.was_watched(module) else reversed(_plain_statements(module)):
            if wanted.isdisjoint(_assigned(statement)):
                continue
            nodes = list(ast.walk(statement))
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            wanted |= names
            values = [node.value for node in nodes if isinstance(node, ast.Constant)]
            values += map(vars(module).get, names)
            yield Mentions(
                names | {node.attr for node in nodes if isinstance(node, ast.Attribute)},
                {str(text) for text in values if isinstance(text, str | PurePath)},
                Path(module.__file__ or "").parent,
            )


def in_memory(reach: Reach) -> dict[str, str]:
    """Returns the inputs that no file holds: constants set in memory, and a notebook's code."""
    values, literals = [], cache(_literals)
    for variable in reach.variables():
        (holder, name), value = variable, variable.get()
        if not (isinstance(holder, ModuleType) and type(value) in SCALARS):
            continue
        is_set = not _source_of(holder) or value not in literals(holder).get(name, [value])
        if is_set and not (reach.assigns(name) or is_secret(name, value)):
            values.append(f"{inputs.VALUE} {variable}")
    by_module: dict[str, list[Any]] = {}
    for function in reach.functions:
        module = sys.modules.get(function.__module__)
        if module and not _source_of(module):
            described = [function.__qualname__, *map(_described, codes_in(function.__code__))]
            by_module.setdefault(f"{inputs.CODE} {module.__name__}", []).append(described)
    hashes = {name: identifier(sorted(functions)) for name, functions in by_module.items()}
    return inputs.hashed(values) | hashes


def _described(code: Any) -> str:
    constants = [value for value in code.co_consts if type(value) in (*SCALARS, tuple)]
    return ascii((code.co_code, code.co_names, constants))


def _source_of(module: ModuleType) -> Path | None:
    # That of stored code is the copy that runs, unlike its `__file__`.
    origin = getattr(module.__spec__, "origin", None) or getattr(module, "__file__", None)
    file = Path(origin or "")
    return file if file.suffix == ".py" and is_file(file) else None


def _statements(module: ModuleType) -> list[ast.stmt]:
    source = _source_of(module)
    tree = parse(source.read_bytes()) if source else None
    return tree.body if tree else []


def _literals(module: ModuleType) -> dict[str, list[Any]]:
    """Returns the constants that a module gives each name which it sets in no other way."""
    found: dict[str, list[Any]] = {}
    others: set[str] = set()
    for statement in _statements(module):
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                try:
                    found.setdefault(name, []).append(ast.literal_eval(value or ""))
                except (ValueError, TypeError, SyntaxError):
                    others.add(name)
            case ast.FunctionDef() | ast.ClassDef():
                pass
            case _:
                others.update(_assigned(statement))
    return {name: values for name, values in found.items() if name not in others}


def _assigned(statement: ast.stmt) -> list[str]:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _plain_statements(module: ModuleType) -> list[ast.stmt]:
    """Returns those of a module and of its classes, less the definitions."""
    inner = [s.body if isinstance(s, ast.ClassDef) else [s] for s in _statements(module)]
    return [s for s in chain(*inner) if not isinstance(s, ast.ClassDef | ast.FunctionDef)]
