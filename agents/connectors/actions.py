"""Built-in connectors that change the model's actions on their way to the env."""

from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.connectors.base import ActionConnector, Traits


def to_unit_range(actions: np.ndarray, space: Any) -> np.ndarray:
    """Returns actions within the bounds of a Box as actions from -1 to 1."""
    width = np.where(space.high > space.low, space.high - space.low, 1)
    return np.asarray(2 * (actions - space.low) / width - 1)


class _ContinuousActions(ActionConnector):
    def setup(self) -> None:
        space = self.context.action_space
        if not isinstance(space, spaces.Box):
            raise ValueError("it needs continuous (Box) actions")
        self.env_space = space


class ClipActions(_ContinuousActions):
    """Keeps actions within the env's bounds, whatever the connectors before it did."""

    BUILT_IN_TRAITS = Traits(is_reversible=True)

    def transform(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(actions, self.env_space.low, self.env_space.high))


class RescaleActions(_ContinuousActions):
    """Lets the model act in [-1, 1], and stretches that to the env's bounds."""

    BUILT_IN_TRAITS = Traits(is_reversible=True)

    def setup(self) -> None:
        super().setup()
        if not self.env_space.is_bounded():
            raise ValueError("it needs actions with finite bounds")
        self.action_space = spaces.Box(-1.0, 1.0, self.env_space.shape)

    def transform(self, actions: np.ndarray) -> np.ndarray:
        low, high = self.env_space.low, self.env_space.high
        return np.asarray(low + (actions + 1) / 2 * (high - low), self.env_space.dtype)

    def undo(self, actions: np.ndarray) -> np.ndarray:
        return to_unit_range(actions, self.env_space)
