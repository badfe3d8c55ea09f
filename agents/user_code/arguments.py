"""Fits the arguments that a user wrote to the parameters of what they are for."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentctl.agents.specs.literals import Call
from agentctl.secrets.names import is_secret

# As text, since an annotation may be text already, and name what is not imported.
_ARRAY = re.compile(r"\b(ndarray|NDArray)\b")
_LIST = re.compile(r"\b(list|List|Sequence|Iterable|Collection|ArrayLike)\b")
ARRAY_HINT = "Where it wants an array, write the list as fn(numpy.array([1, 2]))."


def with_arrays(target: Any, call: Call, leading: int = 0) -> Call:
    """The call with an array for each list whose parameter takes an array, and no list.

    `leading` arguments will come before those of the call.
    """
    if not has_list(call):
        return call
    import numpy as np

    def fitted(value: Any, parameter: inspect.Parameter | None) -> Any:
        annotation = str(parameter.annotation) if parameter else ""
        wants_array = _ARRAY.search(annotation) and not _LIST.search(annotation)
        return np.array(value) if isinstance(value, list) and wants_array else value

    named = _parameters(target)
    in_order = [*_positional(named)[leading:], *[None] * len(call.args)]
    args = tuple(map(fitted, call.args, in_order))
    return Call(call.name, args, {k: fitted(v, named.get(k)) for k, v in call.kwargs.items()})


def has_list(call: Call) -> bool:
    return any(isinstance(value, list) for value in (*call.args, *call.kwargs.values()))


def with_secrets_named(target: Any, call: Call, leading: int = 0) -> Call:
    """The call with its arguments by name from the first secret on, since only a name tells one."""
    parameters = _positional(_parameters(target))[leading : leading + len(call.args)]
    if len(parameters) < len(call.args):
        return call
    pairs = [(each.name, value) for each, value in zip(parameters, call.args, strict=True)]
    first = next((index for index, pair in enumerate(pairs) if is_secret(*pair)), len(pairs))
    if any(each.kind is each.POSITIONAL_ONLY for each in parameters[first:]):
        return call
    kwargs = dict(sorted([*pairs[first:], *call.kwargs.items()], key=lambda pair: pair[0]))
    return replace(call, args=call.args[:first], kwargs=kwargs)


def _parameters(target: Any) -> dict[str, inspect.Parameter]:
    # What is compiled may have no signature, and the caller reports what cannot be called.
    with suppress(TypeError, ValueError):
        return dict(inspect.signature(target).parameters)
    return {}


def _positional(parameters: dict[str, inspect.Parameter]) -> Sequence[inspect.Parameter]:
    return [each for each in parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
