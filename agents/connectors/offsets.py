"""Connectors that no spec names: they let the model count from 0 in any discrete space."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.connectors.base import ActionConnector, ObservationConnector, Traits


class ShiftObservations(ObservationConnector):
    """Takes each discrete space's `start` off its observations."""

    BUILT_IN_TRAITS = Traits(is_memoryless=True)

    @staticmethod
    def is_needed(space: Space[Any]) -> bool:
        return any(map(has_offset, space.values() if isinstance(space, spaces.Dict) else [space]))

    def setup(self) -> None:
        space: Any = self.context.observation_space
        # One start, or a Dict's by key.
        self.starts: Any
        if not isinstance(space, spaces.Dict):
            self.starts, self.observation_space = space.start, _from_zero(space)
            return
        parts: dict[str, Any] = space.spaces
        self.starts = {key: part.start for key, part in parts.items() if has_offset(part)}
        # As pairs, since a Dict would sort the keys of a dict.
        self.observation_space = spaces.Dict(
            [(key, _from_zero(part) if key in self.starts else part) for key, part in parts.items()]
        )

    def transform(self, observations: Any) -> Any:
        if isinstance(observations, dict):
            return observations | {k: observations[k] - start for k, start in self.starts.items()}
        return observations - self.starts


class ShiftActions(ActionConnector):
    """Adds a discrete space's `start` to the model's actions."""

    BUILT_IN_TRAITS = Traits(is_reversible=True)

    def setup(self) -> None:
        space: Any = self.context.action_space
        self.start, self.action_space = space.start, _from_zero(space)

    def transform(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(actions + self.start)

    def undo(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(actions - self.start)


def has_offset(space: Space[Any]) -> bool:
    """Whether it is a Discrete or a MultiDiscrete that does not start at 0."""
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and bool(np.any(space.start))


def _from_zero(space: Any) -> Space[Any]:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    return spaces.MultiDiscrete(space.nvec, space.dtype)
