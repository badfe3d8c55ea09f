"""Reads in an env's code whether its reset is sure to leave nothing of earlier episodes.

Only then is a score from fresh copies of the env known to be that of one copy. In doubt, it is not.
"""

import dis
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym

from agentctl.agents.user_code.mentions import mentions_of, names_in
from agentctl.agents.user_code.reach import SCALARS, Reach, called_from, codes_in, instructions

# The modules of base classes that keep nothing of an episode.
_PLAIN_BASES = ("gymnasium.core", "gymnasium.utils.record_constructor", "typing", "abc", "builtins")


def surely_forgets(layers: Sequence[Any], reach: Reach) -> bool:
    """Whether all that the env and its wrappers change in an episode is set anew by a reset."""
    later = [function for function in reach.functions if function.__name__ != "__init__"]
    writes = any(use.is_written for function in later for use in mentions_of(function).files)
    has_statistics = any(name.endswith("_rms") for layer in layers for name in vars(layer))
    if reach.hidden or writes or has_statistics:
        return False
    own = [layer for layer in layers if reach.is_own(type(layer))]
    bases = {base for layer in own for base in type(layer).__mro__}
    if not all(reach.is_own(base) or base.__module__ in _PLAIN_BASES for base in bases):
        return False
    codes = [code for function in later for code in codes_in(function.__code__)]
    named = {name for code in codes for name in code.co_names}
    changed = set(_stored(codes))
    # A list, an array or a generator can change without being set.
    kept = [item for layer in own for item in vars(layer).items()]
    kept += [(variable.name, variable.get()) for variable in reach.variables()]
    changed |= {name for name, value in kept if name in named and not _is_fixed(value)}
    resets = [function for function in later if function.__name__ == "reset"]
    renewed = {name for reset in resets for name in _set_first(reset, reach)}
    shared = {
        variable.name for variable in reach.variables() if isinstance(variable.holder, ModuleType)
    }
    return all(name in renewed - shared or reach.only_writes(name) for name in changed)


def _stored(codes: Iterable[CodeType]) -> Iterator[str]:
    for code in codes:
        for step in instructions(code):
            is_closures = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            if is_closures or step.opname in ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR"):
                yield step.argval


def _is_fixed(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(_is_fixed(item) for item in value)
    if isinstance(value, FunctionType):
        parts = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        # `super()` needs a closure.
        return _is_fixed(parts) and set(value.__code__.co_freevars) <= {"__class__"}
    return type(value) in SCALARS or isinstance(value, gym.Space | gym.Env)


def _set_first(reset: FunctionType, reach: Reach) -> Iterator[str]:
    """Yields the attributes that a reset always sets before anything can have read them."""
    read: set[str] = set()
    others = [function for function in reach.functions if function.__name__ != "reset"]
    for step in instructions(reset.__code__):
        if step.opcode in dis.hasjrel:
            return
        if step.opname == "STORE_ATTR" and step.argval not in read:
            yield step.argval
        elif step.opcode in dis.hasname:
            helpers = called_from(others, [step.argval])
            read |= {step.argval, *(name for f in helpers for name in names_in(f))}
