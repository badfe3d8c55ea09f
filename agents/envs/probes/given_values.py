"""Tells apart the envs that a script has made from one class, though nobody saw their arguments."""

import ast
import hashlib
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from agentctl.agents.envs.introspection import PLAIN_WRAPPERS
from agentctl.agents.specs.stored import identifier
from agentctl.agents.user_code.inputs import ATTRIBUTE, OF_AN_OUTPUT, WRAPPER
from agentctl.agents.user_code.mentions import names_in
from agentctl.agents.user_code.reach import Reach, called_from, codes_in
from agentctl.agents.user_code.usage import lastingly_changed, source_of
from agentctl.secrets.names import is_secret_name
from agentctl.secrets.withholding import withheld

_PLAYING = ("reset", "step", "action_masks", "observation", "action", "reward")
# These differ between the seeds of one setting.
_OF_A_COPY = re.compile(r"(^|_)(seeds?|rank|rng|verbose|debug|(env|run|worker)_(id|index|name))$")
_MAX_DEPTH = 4


def given_values(layers: Sequence[Any], reach: Reach) -> dict[str, str]:
    """Returns inputs for an env's wrappers, and for what its constructors kept of their arguments.

    Only attributes count that shape its episodes, and that those leave as they are.
    """
    values = _Values(reach)
    found: dict[str, list[Any]] = {}
    for layer in layers:
        kind = type(layer)
        if isinstance(layer, gym.Wrapper) and kind.__name__ not in PLAIN_WRAPPERS:
            recorded = getattr(layer, "_saved_kwargs", {})
            arguments = {k: values.described(v) for k, v in recorded.items() if _is_setting(k)}
            found.setdefault(f"{WRAPPER} {kind.__name__}", []).append(arguments)
        for name in sorted(_set_from_arguments(kind, reach) & vars(layer).keys()):
            if values.counts(name) and (value := values.described(vars(layer)[name])) is not None:
                found.setdefault(f"{ATTRIBUTE} {name}", []).append(value)
    return {name: identifier(ascii(withheld(each))) for name, each in found.items()}


class _Values:
    """Describes values as far as an env's own code plays by them."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        playing = called_from(reach.functions, _PLAYING)
        self._changed = {name for each in playing for name in lastingly_changed(each.__code__)}
        self._named = {name for each in playing for name in names_in(each)}
        codes = [code for each in playing for code in codes_in(each.__code__)]
        self._texts = {text for code in codes for text in code.co_consts if isinstance(text, str)}

    def counts(self, name: str) -> bool:
        return name in self._named and name not in self._changed and _is_setting(name)

    def described(self, value: Any, depth: int = _MAX_DEPTH) -> Any:
        """Returns a value as plain data, or None if it cannot be read or is no setting."""
        if not depth or _is_place(value):
            return None
        if isinstance(value, str):
            return value
        if value is None or isinstance(value, int | float | np.generic | Enum):
            return ascii(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [*value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if (pandas := sys.modules.get("pandas")) and isinstance(
            value, pandas.DataFrame | pandas.Series
        ):
            # Its other columns may hold what cannot be hashed.
            numbers = pandas.DataFrame(value).select_dtypes("number")
            return self.described(numbers.to_numpy(float, na_value=np.nan))
        if isinstance(value, list | tuple):
            return [self.described(item, depth - 1) for item in value]
        if isinstance(value, FunctionType):
            return value.__qualname__
        entries = {str(key): self.described(item, depth - 1) for key, item in self._entries(value)}
        return dict(sorted(entries.items())) or None

    def _entries(self, value: Any) -> Iterator[tuple[Any, Any]]:
        """Yields those that count. A script may give its env all of its own options."""
        if isinstance(value, Mapping):
            keys = (value.keys() & (self._texts | self._named)) or value.keys()
            yield from ((key, value[key]) for key in keys if _is_setting(str(key)))
        elif isinstance(value, Namespace | SimpleNamespace) or self._reach.is_own(type(value)):
            yield from ((k, v) for k, v in getattr(value, "__dict__", {}).items() if self.counts(k))


def _is_setting(name: str) -> bool:
    words = name.lower()
    return not (_OF_A_COPY.search(words) or OF_AN_OUTPUT.search(words) or is_secret_name(name))


def _is_place(value: Any) -> bool:
    """Whether it is a path that holds on this machine alone. The file is an input of its own."""
    return isinstance(value, str | PurePath) and os.path.isabs(value)  # noqa: PTH117


def _set_from_arguments(kind: type, reach: Reach) -> set[str]:
    """Returns the attributes that the user's constructors of a class work out from arguments."""
    found: set[str] = set()
    for base in filter(reach.is_own, kind.__mro__):
        found |= set(getattr(base, "__dataclass_fields__", ()))
        code = getattr(vars(base).get("__init__"), "__code__", None)
        if not (code and isinstance(tree := source_of(code), ast.FunctionDef)):
            continue
        given = [node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)]
        derived = set(filter(_is_setting, given[1:]))
        # What is drawn by chance differs between the seeds of one setting too.
        drawn = {*filter(_OF_A_COPY.search, given), "random", "np_random"}
        assignments = [n for n in ast.walk(tree) if isinstance(n, ast.Assign | ast.AnnAssign)]
        for statement in sorted(assignments, key=lambda node: node.lineno):
            loaded, stored = _names(statement, ast.Load), _names(statement, ast.Store)
            if loaded & drawn:
                drawn |= stored
            elif loaded & derived:
                derived |= stored
        found |= derived - drawn
    return found


def _names(statement: ast.AST, context: type[ast.expr_context]) -> set[str]:
    """Returns the variables and attributes that a statement loads, or else stores."""
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(statement)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, context)
    }
