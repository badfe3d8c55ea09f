"""How a baseline is named: as one of agentctl's, or as a function or a class of the user's."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.specs.literals import Call, parse_call, to_json_value

BUILT_IN_BASELINES = ("random", "greedy")


def baseline_call(baseline: str | Callable[..., Any]) -> Call:
    """Returns the name and the arguments of a baseline that is given as text or as an object."""
    call = parse_call(baseline) if isinstance(baseline, str) else _call_of(baseline)
    name = call.name.replace(":", ".")
    if name in BUILT_IN_BASELINES and (call.args or call.kwargs):
        raise SpecError(f"The baseline {name} takes no arguments.")
    if "." not in name and name not in BUILT_IN_BASELINES:
        choices = (
            f"Choose from {', '.join(BUILT_IN_BASELINES)}, or name your own as module.function."
        )
        raise SpecError(
            f"Unknown baseline {name!r}.{did_you_mean(name, BUILT_IN_BASELINES, choices)}"
        )
    if name.rpartition(".")[2] == "py":
        raise SpecError(f"Name a function in that file, as in {name.removesuffix('.py')}.function.")
    return Call(name, call.args, dict(sorted(call.kwargs.items())))


def _call_of(baseline: Any) -> Call:
    if isinstance(baseline, partial):
        arguments = {
            key: value.tolist() if hasattr(value, "tolist") else value
            for key, value in baseline.keywords.items()
        }
        # Raises for a value that no spec can hold.
        to_json_value(arguments)
        return Call(_call_of(baseline.func).name, baseline.args, arguments)
    module, name = getattr(baseline, "__module__", ""), getattr(baseline, "__qualname__", "")
    if not name or getattr(sys.modules.get(module), name, None) is not baseline:
        raise SpecError(
            "A baseline has to be found again by its name, so give a function or a class from the "
            "top level of a module, with any arguments in a functools.partial."
        )
    return Call(f"{module}.{name}")
