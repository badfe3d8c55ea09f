"""Reduces the `info` of an episode's steps to one number per key."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from agentctl.agents.events import InfoGaps
from agentctl.agents.specs.info_keys import IS_SUCCESS, parse_info_keys

MAX_DEPTH = 8
MAX_KEYS_NOTED = 200
# The concrete classes come first, since checking for an abstract one is slow.
_NUMBERS = (float, int, numbers.Real)
_PLAIN_NUMBERS = frozenset({float, bool, np.float64, np.float32, np.int64, np.bool_})
_MAPPINGS = (dict, Mapping)


class InfoTally:
    """One episode's running values. Its attributes are plain data, so a checkpoint can hold it."""

    def __init__(self, wanted: Sequence[str]) -> None:
        keys = [key for key in parse_info_keys(wanted) if key.key != IS_SUCCESS]
        self.reducers = {key.key: key.reducer for key in keys}
        self.needs_success = IS_SUCCESS in wanted
        self._values: dict[str, float] = {}
        self._counts: dict[str, int] = {}
        # For a warning: what a wanted key held if not a number, and what else there was.
        self.wrong_types: dict[str, str] = {}
        self.numeric_keys: dict[str, None] = {}
        self._surveyed: dict[str, None] = {}

    def add(self, info: Mapping[str, Any]) -> None:
        values, is_complete = self._values, not self.needs_success
        for key, reducer in self.reducers.items():
            # This runs at every step, so the usual cases make no call.
            found = info[key] if key in info else look_up(info, key)
            value = float(found) if type(found) in _PLAIN_NUMBERS else as_number(found)
            if value is None:
                is_complete = False
                if found is not None:
                    self.wrong_types[key] = type(found).__name__
            elif reducer == "last" or key not in values:
                values[key], self._counts[key] = value, 1
            elif reducer in ("sum", "mean"):
                values[key] += value
                self._counts[key] += 1
            elif math.isnan(value) or (
                value < values[key] if reducer == "min" else value > values[key]
            ):
                values[key] = value
        if not is_complete and not info.keys() <= self._surveyed.keys():
            self._survey(info)

    def values(self) -> dict[str, float]:
        return {
            key: value / self._counts[key] if self.reducers[key] == "mean" else value
            for key, value in self._values.items()
        }

    def clear(self) -> None:
        self._values, self._counts = {}, {}

    def _survey(self, info: Mapping[str, Any]) -> None:
        if len(self._surveyed) < MAX_KEYS_NOTED:
            self._surveyed |= dict.fromkeys(info)
            self.numeric_keys |= dict.fromkeys(list(_numeric_keys(info))[:MAX_KEYS_NOTED])


def episode_info(
    values: Mapping[str, float], success: Any, tallies: Sequence[InfoTally]
) -> tuple[dict[str, float], InfoGaps | None]:
    """An episode's numbers in the order asked for, and what is known of those that it lacks.

    `success` is what the last step had for `is_success`.
    """
    if success is None and not tallies:
        return {}, None
    wanted = list(tallies[0].reducers) if tallies else []
    info = {key: values[key] for key in wanted if key in values}
    wrong_types = {key: name for tally in tallies for key, name in tally.wrong_types.items()}
    missing = {key: wrong_types.get(key, "") for key in wanted if key not in info}
    # Many envs set a key only when something happens, and a sum over no steps is 0.
    sums = [key for key, kind in missing.items() if not kind and tallies[0].reducers[key] == "sum"]
    if sums:
        info = {key: info.get(key, 0.0) for key in wanted if key in info or key in sums}
    number = as_number(success)
    if number is not None and math.isfinite(number):
        info = {IS_SUCCESS: number} | info
    elif number is None and success is not None:
        missing[IS_SUCCESS] = type(success).__name__
    elif any(tally.needs_success for tally in tallies):
        missing[IS_SUCCESS] = ""
    others = tuple(key for tally in tallies for key in tally.numeric_keys) if missing else ()
    return info, InfoGaps(missing, others) if missing else None


def as_number(value: Any) -> float | None:
    """A Python or NumPy number or bool, or an array or tensor of one element, as a float."""
    if value is None:
        return None
    try:
        if type(value) in (int, bool, float):
            return float(value)
        value = value.item() if hasattr(value, "item") else value
        return float(value) if isinstance(value, _NUMBERS) else None
    except (OverflowError, RuntimeError, TypeError, ValueError):
        return None


def look_up(info: Mapping[str, Any], key: str) -> Any:
    """The value under a dotted key, or None. Any of the dots may be part of a name."""
    if key in info:
        return info[key]
    dot = key.find(".")
    while dot >= 0:
        inner = info.get(key[:dot])
        if isinstance(inner, _MAPPINGS) and (found := look_up(inner, key[dot + 1 :])) is not None:
            return found
        dot = key.find(".", dot + 1)
    return None


def _numeric_keys(info: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[str]:
    for key, value in info.items():
        if not (isinstance(key, str) and key.isprintable()):
            continue
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            yield from _numeric_keys(value, f"{prefix}{key}.", depth + 1)
        elif as_number(value) is not None:
            yield prefix + key
