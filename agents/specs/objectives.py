"""The metric by which checkpoints, trials or settings are ranked, and which way is better."""

import math
import operator
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentctl.agents.specs.info_keys import INFO_PREFIX, IS_SUCCESS, SUCCESS_RATE, split_suffix

MEAN_REWARD = "mean_reward"
_ALIASES = {"reward": MEAN_REWARD, INFO_PREFIX + IS_SUCCESS: SUCCESS_RATE}


@dataclass(frozen=True)
class Objective:
    """`key` is a metric of an evaluation, such as `success_rate` or `info/cost`."""

    key: str = MEAN_REWARD
    lower_is_better: bool = False

    def score(self, value: float) -> float:
        """The value, turned so that higher is better."""
        return -value if self.lower_is_better else value

    def __str__(self) -> str:
        """The text that `parse_objective` reads back."""
        if self.lower_is_better:
            return f"{self.key}:min"
        return f"{self.key}:max" if ":" in self.key else self.key


BY_REWARD = Objective()


def parse_objective(text: Any) -> Objective:
    """Reads KEY, KEY:max or KEY:min."""
    key, direction = split_suffix(text, ("max", "min"))
    return Objective(_ALIASES.get(key, key), lower_is_better=direction == "min")


_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Condition:
    """A bound on a metric of an evaluation. NaN meets none."""

    key: str
    comparison: str
    bound: float

    def is_met_by(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.bound))

    def __str__(self) -> str:
        return f"{self.key}{self.comparison}{repr(self.bound).removesuffix('.0')}"


def parse_condition(text: Any) -> Condition:
    """Reads a key, one of >=, <=, > and <, and a number."""
    match = re.fullmatch(r"([^<>]+?) *([<>]=?) *([-+]?[\d.]+(?:[eE][-+]?\d+)?)", str(text).strip())
    with suppress(ValueError):
        if match and math.isfinite(bound := float(match[3])):
            return Condition(parse_objective(f"{match[1]}:max").key, match[2], bound)
    raise ValueError(f"expected a condition such as 'mean_reward>=475', in quotes, not {text!r}")


def objective_text(value: Any) -> str:
    return str(parse_objective(value))


def condition_text(value: Any) -> str:
    """The option's parser. `none` drops the condition that a parent run or a config would bring."""
    return "" if str(value).strip().lower() in ("", "none") else str(parse_condition(value))
