"""What is done to each new env, as a callback would do it: `set_level(3)`, or `g=10.0`."""

import json
import re
from pathlib import Path
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import parsers
from agentctl.agents.specs.literals import Call, parse_call, parse_value

# The name of the call that stands for `NAME=VALUE`, and takes those two.
SET_ATTRIBUTE = "set_wrapper_attr"
RESET = "reset"
# The file of a checkpoint that has the calls which its training's curriculum had come to.
CURRICULUM = "curriculum.json"
# An attribute can follow the name of a layer's class, where another layer would hide it.
_ASSIGNMENT = re.compile(r"((?:[^\W\d]\w*\.)?[^\W\d]\w*) *=(.*)", re.DOTALL)


def parse_env_call(text: str) -> Call:
    if found := _ASSIGNMENT.fullmatch(text):
        return Call(SET_ATTRIBUTE, (found[1], parse_value(found[2])))
    call = parse_call(text)
    if not (call.name.isidentifier() and text.endswith(")")):
        raise ValueError(f"expected NAME=VALUE or 'method(arguments)', not {text!r}")
    return call


def name_of(call: Call) -> str:
    """Returns the name of the method that it calls, or of the attribute that it sets."""
    return str(call.args[0]) if call.name == SET_ATTRIBUTE else call.name


def env_call_text(call: Call) -> str:
    """Returns the text that `parse_env_call` reads back, which is the same for equal calls."""
    if call.name == SET_ATTRIBUTE:
        return f"{call.args[0]}={call.args[1]!r}"
    text = str(Call(call.name, call.args, dict(sorted(call.kwargs.items()))))
    return text if text.endswith(")") else f"{text}()"


def env_call_texts(value: Any) -> list[str]:
    """The option's parser."""
    return [env_call_text(parse_env_call(text)) for text in parsers.texts(value)]


def curriculum_in(checkpoint: Path) -> tuple[str, ...]:
    """Returns the calls in a checkpoint's folder, which must have that file."""
    try:
        return tuple(env_call_texts(json.loads((checkpoint / CURRICULUM).read_bytes())))
    except (ValueError, RecursionError):
        raise SpecError(f"{checkpoint / CURRICULUM} is not what agentctl writes.") from None
