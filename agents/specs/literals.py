"""Reads values such as `3e-4`, `[64,64]` and `frame_stack(4)` from text. Nothing is evaluated."""

import ast
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from agentctl.agents.errors import SpecError

MAX_LENGTH = 10_000
_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf}
_COUNT = re.compile(r"(\d+(?:\.\d*)?(?:e\+?\d{1,2})?) ?([kmb]?)", re.IGNORECASE | re.ASCII)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_LITERAL_KEY = "$literal"


@dataclass(frozen=True)
class Call:
    """A name with arguments, such as a wrapper or a connector."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name


@dataclass(frozen=True)
class Function:
    """A function as a value, as `fn(module.name)`, or whatever `fn(module.load(k=v))` returns."""

    call: Call
    is_factory: bool = False

    def __repr__(self) -> str:
        text = str(self.call)
        return f"fn({text}())" if self.is_factory and text == self.call.name else f"fn({text})"


def functions_in(value: Any) -> Iterator[Function]:
    """Every function that a value holds, at any depth."""
    if isinstance(value, Function):
        yield value
        yield from functions_in(value.call)
    elif isinstance(value, Call):
        yield from functions_in([value.args, value.kwargs])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from functions_in(item)


def parse_value(text: str) -> Any:
    """A Python-like constant. Names, and text that opens no bracket or quote, stay text."""
    text = _within_limit(text.strip())
    try:
        node = _parse(text)
        is_cut_short = ast.get_source_segment(text, node) != text and not text.startswith("(")
        if is_cut_short:
            raise ValueError("text follows the value")
        value = _constant(node)
    except ValueError as error:
        if text.startswith(("[", "{", "(", "dict(", "fn(", "'", '"')):
            raise SpecError(f"Cannot read the value {_excerpt(text)}: {error}.") from None
        return text
    is_bare_name = isinstance(value, str) and not isinstance(node, ast.Constant)
    return text if is_bare_name else value


def parse_call(text: str) -> Call:
    name, bracket, rest = _within_limit(text.strip()).partition("(")
    name = name.strip()
    try:
        if not re.fullmatch(r"[\w.]+(:[\w.]+)?", name):
            raise ValueError("it should look like name or name(key=value)")
        if not bracket:
            return Call(name)
        node = _parse(f"call({rest}")
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            raise ValueError("text follows the closing bracket")
        return Call(name, tuple(map(_constant, node.args)), _keywords(node))
    except ValueError as error:
        raise SpecError(f"Cannot read {_excerpt(text)}: {error}.") from None


def split_values(text: str) -> list[str]:
    """Splits at each comma outside brackets and quotes: `[64,64],[32]` has two values."""
    values, depth, quote = [""], 0, ""
    for character in text:
        if quote or character in "'\"":
            quote = "" if character == quote else quote or character
        else:
            depth += (character in "([{") - (character in ")]}")
        if character == "," and not (depth or quote):
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]


def parse_count(value: object) -> int:
    """A whole number, not below zero, written as 100000, 1e5, 100_000 or 100k."""
    match = _COUNT.fullmatch(str(value).strip().replace("_", ""))
    number = Decimal(match[1]) * _MULTIPLIERS[match[2].lower()] if match else None
    if number is None or number != int(number) or number >= 2**53:
        raise SpecError(f"expected a whole number such as 100000, 1e5 or 100k, not {value!r}")
    return int(number)


def to_json_value(value: Any) -> Any:
    """A value as JSON can hold it. A tuple or infinity is kept as its literal text."""
    if isinstance(value, dict) and all(isinstance(k, str) and k != _LITERAL_KEY for k in value):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    if value is None or isinstance(value, str | int) or is_finite_float:
        return value
    try:
        is_faithful = _constant(_parse(_within_limit(repr(value)))) == value
    except ValueError:
        is_faithful = False
    if not is_faithful:
        raise SpecError(
            f"{_excerpt(repr(value))} cannot be stored. Use numbers, text, lists, tuples and dicts."
        )
    return {_LITERAL_KEY: repr(value)}


def from_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        if _LITERAL_KEY in value:
            return parse_value(value[_LITERAL_KEY])
        return {key: from_json_value(item) for key, item in value.items()}
    return [from_json_value(item) for item in value] if isinstance(value, list) else value


def _within_limit(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise SpecError(f"{_excerpt(text)} is longer than {MAX_LENGTH:,} characters, the limit.")
    return text


def _parse(text: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def _constant(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=ast.Constant() | ast.Name()):
            number = _constant(node.operand)
            if isinstance(number, int | float):
                return -number if isinstance(sign, ast.USub) else number
        case ast.Name(id=name):
            return _WORDS.get(name.lower(), name)
        case ast.Attribute() if re.fullmatch(r"[\w.]+", dotted := ast.unparse(node)):
            return dotted
        case ast.List(elts=items):
            return [_constant(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_constant(item) for item in items)
        case ast.Dict(keys=keys, values=values):
            try:
                return {_constant(k): _constant(v) for k, v in zip(keys, values, strict=True)}
            except TypeError:
                raise ValueError("a dict's keys must be text or numbers") from None
        case ast.Call(func=ast.Name(id="dict"), args=[]):
            return _keywords(node)
        case ast.Call(func=ast.Name(id="fn")):
            return _function(node)
    raise ValueError("only numbers, text, names, lists, tuples and dicts are allowed")


def _function(marker: ast.Call) -> Function:
    inner = marker.args[0] if len(marker.args) == 1 and not marker.keywords else None
    named = inner.func if isinstance(inner, ast.Call) else inner
    if not isinstance(named, ast.Attribute):
        raise ValueError("write a function as fn(module.name), or as fn(module.factory(1))")
    if isinstance(inner, ast.Call):
        return Function(
            Call(_constant(named), tuple(map(_constant, inner.args)), _keywords(inner)), True
        )
    return Function(Call(_constant(named)))


def _keywords(call: ast.Call) -> dict[str, Any]:
    keywords = {keyword.arg: _constant(keyword.value) for keyword in call.keywords if keyword.arg}
    if len(keywords) != len(call.keywords):
        raise ValueError("each argument needs a name of its own")
    return keywords


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
