"""Works out from source code which files it reads and writes, as far as their paths are fixed."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from agentctl.agents.user_code.usage import READS_FILES, WRITES_FILES, called_name

# Stands for a part of a path that only running the code would tell.
UNKNOWN = "*"
_WRITING_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+b?")
_OF_A_RECEIVER = re.compile(r"open|read_(text|bytes)|write_(text|bytes)|touch|r?glob|iterdir")
_KEEPING = ("Path", "PurePath", "str", "fspath", "abspath", "realpath", "resolve", "absolute")


class FileUse(NamedTuple):
    """A path, which may have wildcards, and whether it is written to."""

    pattern: str
    is_written: bool


class PathReader:
    """Reads one function or statement. `known` has the values of its globals and attributes."""

    def __init__(self, tree: ast.AST, known: Mapping[str, Any]) -> None:
        self._tree, self._known = tree, known
        self._locals: dict[str, list[ast.expr]] = {}
        for node in ast.walk(tree):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self._locals.setdefault(name, []).append(value)

    def uses(self) -> Iterator[FileUse]:
        for call in (node for node in ast.walk(self._tree) if isinstance(node, ast.Call)):
            name = called_name(call)
            if not (READS_FILES.fullmatch(name) or WRITES_FILES.fullmatch(name)):
                continue
            given = [self._text(part) for part in (*call.args, *(k.value for k in call.keywords))]
            modes = given if name in ("open", "File", "memmap") else ()
            is_written = any(map(_WRITING_MODE.fullmatch, modes)) or WRITES_FILES.fullmatch(name)
            receiver = self._text(call.func.value) if hasattr(call.func, "value") else UNKNOWN
            if _OF_A_RECEIVER.fullmatch(name) and receiver != UNKNOWN:
                inside = {"glob": given[:1], "rglob": ["**", *given[:1]]}.get(name, [])
                given = [os.path.join(receiver, *inside)]  # noqa: PTH118
            for text in given:
                if text.strip(f"{UNKNOWN}/") and not _WRITING_MODE.fullmatch(text):
                    yield FileUse(text, bool(is_written))

    def _text(self, node: ast.AST) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name) if len(self._locals.get(name, ())) == 1:
                value = self._locals.pop(name)
                text, self._locals[name] = self._text(value[0]), value
                return text
            case ast.Attribute(inner, "parent") | ast.Call(ast.Attribute(_, "dirname"), [inner]):
                return os.path.dirname(self._text(inner)) or UNKNOWN  # noqa: PTH120
            case ast.Name(name) | ast.Attribute(_, name):
                is_text = isinstance(self._known.get(name), str | PurePath)
                return str(self._known[name]) if is_text else UNKNOWN
            case ast.FormattedValue(inner):
                return self._text(inner)
            case ast.JoinedStr(parts):
                return re.sub(r"\*+", "*", "".join(map(self._text, parts)))
            case ast.BinOp(left, ast.Add(), right):
                return re.sub(r"\*+", "*", self._text(left) + self._text(right))
            case ast.BinOp(left, ast.Div(), right):
                return f"{self._text(left)}/{self._text(right)}"
            case ast.Call(ast.Attribute(inner, "with_name"), [name_part]):
                return f"{os.path.dirname(self._text(inner))}/{self._text(name_part)}"  # noqa: PTH120
            case ast.Call(function, parts) if called_name(node) in (*_KEEPING, "join"):
                parts = parts or [getattr(function, "value", ast.Constant(None))]
                return "/".join(map(self._text, parts))
        return UNKNOWN
