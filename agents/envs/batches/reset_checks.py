"""Signs that a Gymnasium batch resets otherwise than it says."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorRewardWrapper

from agentctl.agents.envs.batches.base import each_part
from agentctl.agents.envs.values import StepError


class ResetOptions(dict[str, Any]):
    """The options of a reset of some copies, which note whether the batch has read them."""

    _is_read = False

    def __getitem__(self, key: str) -> Any:
        self._is_read = True
        return super().__getitem__(key)

    def __getattribute__(self, name: str) -> Any:
        if name in ("get", "pop", "items", "values", "keys", "copy"):
            self._is_read = True
        return super().__getattribute__(name)

    def check_obeyed(self, before: Any, after: Any) -> None:
        """Raises if the other copies, whose observations these are, were reset too.

        A change alone proves nothing, since a batch may draw new noise whenever it observes.
        """

        def check(old: np.ndarray, new: np.ndarray) -> None:
            if not np.array_equal(old, new, equal_nan=True):
                raise StepError(
                    "The batch has autoreset disabled, and its reset ignores "
                    "options['reset_mask']. Let it reset only the copies that this flags."
                )

        if not self._is_read:
            each_part(check, before, after)


def keeps_rewards(wrapper: Any) -> bool:
    """Whether a vector wrapper is known to hand on the rewards as they are."""
    is_gymnasiums = type(wrapper).step.__module__.startswith("gymnasium.")
    return is_gymnasiums and not isinstance(wrapper, VectorRewardWrapper)
