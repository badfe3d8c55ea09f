"""Holds a value that a user typed against the annotation of the parameter it is meant for."""

import math
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.literals import Function, parse_count

_IN_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    tuple: "a tuple",
    dict: "a dict",
    type(None): "none",
}


def allowed_types(annotation: Any) -> list[Any]:
    """The members of a union, without their parameters: `list[int] | None` is list and None."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else [annotation]
    return [typing.get_origin(member) or member for member in members]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value in its parameter's type, so that `1` and `1.0` make the same spec."""
    if isinstance(value, Function) and Callable in allowed_types(annotation):
        return value
    allowed = [kind for kind in allowed_types(annotation) if kind in _IN_WORDS]
    if not allowed or allowed == [type(None)]:
        return value
    is_number = type(value) in (int, float) and not math.isnan(value)
    if is_number and float in allowed:
        return float(value)
    if int in allowed and type(value) in (float, str):
        with suppress(SpecError):
            return parse_count(value)
    if isinstance(value, list | tuple) and (list in allowed or tuple in allowed):
        return list(value)
    if type(value) in allowed and not isinstance(value, float):
        return value
    expected = " or ".join(_IN_WORDS[kind] for kind in allowed)
    raise SpecError(f"{name} must be {expected}, not {value!r}.")
