"""The metric by which checkpoints, trials or settings are ranked, and which way is better."""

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
