"""Carries out a recipe's calls on a new env."""

from collections.abc import Sequence
from typing import Any

from agentctl.agents.envs.batches.base import Batch
from agentctl.agents.errors import SpecError
from agentctl.agents.specs.env_calls import SET_ATTRIBUTE, name_of, parse_env_call
from agentctl.agents.specs.literals import Call
from agentctl.agents.user_code.imports import call_with, failure_of, with_functions


def apply_calls(texts: Sequence[str], layers: Sequence[Any], batch: Batch | None = None) -> None:
    """Makes each call on the outermost of the layers that has its name, or on a batch's copies."""
    for text in texts:
        try:
            _apply(parse_env_call(text), layers, batch)
        except SpecError:
            raise
        except Exception as error:
            raise SpecError(f"The env's call {failure_of(text, error)}") from error


def owner_of(name: str, layers: Sequence[Any]) -> Any:
    """Returns the outermost layer that has the attribute itself, or None."""
    return next((each for each in layers if name in vars(each) or hasattr(type(each), name)), None)


def _apply(call: Call, layers: Sequence[Any], batch: Batch | None) -> None:
    is_assignment = call.name == SET_ATTRIBUTE
    kind, _, name = name_of(call).rpartition(".")
    if kind and not (layers := [each for each in layers if type(each).__name__ == kind]):
        raise SpecError(f"The env has no layer {kind}, whose {name} was to be set.")
    owner = owner_of(name, layers)
    if owner is None and batch and batch.copies_have(name):
        batch.call_copies(call.name, *with_functions(call.args), **with_functions(call.kwargs))
    elif is_assignment:
        setattr(layers[-1] if owner is None else owner, name, with_functions(call.args[1]))
    elif owner is None:
        raise SpecError(f"The env has no method {name!r} to call.")
    else:
        call_with(getattr(owner, name), call)
