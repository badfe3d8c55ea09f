"""Connectors that no spec names: they give SB3 a space that it can take, in place of the env's.

SB3 cannot take a Box observation without axes, nor a MultiDiscrete of several, nor MultiBinary
actions that were declared by a shape. In a Box of whole numbers, it would act with fractions.
"""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.connectors.base import ActionConnector, ObservationConnector, Traits


class RavelObservations(ObservationConnector):
    BUILT_IN_TRAITS = Traits(is_memoryless=True)

    @staticmethod
    def is_needed(space: Space[Any]) -> bool:
        parts = space.values() if isinstance(space, spaces.Dict) else [space]
        return any(map(_needs_one_axis, parts))

    def setup(self) -> None:
        space = self.context.observation_space
        if not isinstance(space, spaces.Dict):
            self.observation_space = _ravelled(space)
            return
        self._keys = [key for key, part in space.items() if _needs_one_axis(part)]
        # As pairs, since a Dict would sort the keys of a dict.
        self.observation_space = spaces.Dict(
            [(key, _ravelled(part) if key in self._keys else part) for key, part in space.items()]
        )

    def transform(self, observations: Any) -> Any:
        if isinstance(observations, dict):
            return observations | {key: _rows(observations[key]) for key in self._keys}
        return _rows(observations)


class UnravelActions(ActionConnector):
    BUILT_IN_TRAITS = Traits(is_reversible=True)

    @staticmethod
    def is_needed(space: Space[Any]) -> bool:
        if isinstance(space, spaces.MultiBinary):
            return not isinstance(space.n, int)
        return isinstance(space, spaces.MultiDiscrete) and _needs_one_axis(space)

    def setup(self) -> None:
        self.action_space = _ravelled(self.context.action_space)

    def transform(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(len(actions), *(self.context.action_space.shape or ()))


class RoundActions(ActionConnector):
    """Lets the model act in floats, and gives the env the nearest member of its space."""

    BUILT_IN_TRAITS = Traits(is_reversible=True)

    @staticmethod
    def is_needed(space: Space[Any]) -> bool:
        return isinstance(space, spaces.Box) and not np.can_cast(
            np.float32, space.dtype, "same_kind"
        )

    def setup(self) -> None:
        self.action_space = as_floats(self.context.action_space)

    def transform(self, actions: np.ndarray) -> np.ndarray:
        space: Any = self.context.action_space
        # As `clip`, in a quarter of its time.
        whole = np.minimum(np.maximum(np.rint(actions), space.low), space.high)
        return np.asarray(whole, space.dtype)


def as_floats(space: Any) -> spaces.Box:
    """Returns a Box of float32 with the bounds of this Box."""
    return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))


def _needs_one_axis(space: Space[Any]) -> bool:
    if isinstance(space, spaces.MultiDiscrete):
        return len(space.shape) != 1
    return isinstance(space, spaces.Box) and not space.shape


def _ravelled(space: Any) -> Space[Any]:
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(math.prod(space.shape))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec.ravel(), space.dtype, start=space.start.ravel())
    return spaces.Box(space.low.ravel(), space.high.ravel(), dtype=space.dtype)


def _rows(batch: np.ndarray) -> np.ndarray:
    return batch.reshape(len(batch), -1)
