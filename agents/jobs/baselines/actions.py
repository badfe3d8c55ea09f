"""Turns what a baseline returns into an action that a model could have taken too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces


class BaselineError(Exception):
    """A baseline has done something after which its score would mean nothing."""


def as_action(value: Any, space: Space[Any], baseline: str) -> Any:
    """Returns the value in the shape and type of the space. Raises if it is no action there."""
    try:
        return _fitted(value, space)
    except (TypeError, ValueError, LookupError):
        raise BaselineError(
            f"{baseline} returned {value!r:.80}, which is no action of {space}."
        ) from None


def _fitted(value: Any, space: Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or value.keys() != space.keys():
            raise ValueError
        return {key: _fitted(value[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_fitted(item, part) for item, part in zip(value, space, strict=True))
    action = value if space.shape is None else _numbers(value, space)
    if not space.contains(action):
        raise ValueError
    return action


def _numbers(value: Any, space: Space[Any]) -> Any:
    given = np.asarray(value.tolist() if hasattr(value, "detach") else value)
    if given.dtype.kind not in "biuf" or np.isnan(given).any():
        raise ValueError
    given = given.reshape(space.shape or ())
    if isinstance(space, spaces.Box):
        # A model's actions are clipped too, and an env may rely on that.
        given = given.clip(space.low, space.high)
    action = given.astype(space.dtype)
    if action.dtype.kind != "f" and (action != given).any():
        raise ValueError
    return action[()] if isinstance(space, spaces.Discrete) else np.asarray(action)
