"""Makes what an env returns safe to keep, and of the types that Gymnasium describes."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces

# An info may hold itself.
MAX_COPY_DEPTH = 8
REWARD_TYPES = frozenset({float, int, np.float64, np.float32, np.int64})
_FLAG_TYPES = frozenset({bool, np.bool_})
IMMUTABLE_TYPES = REWARD_TYPES | _FLAG_TYPES | {str, type(None)}


class StepError(Exception):
    """An env's `step` returned something that has no meaning in Gymnasium."""


def copied(value: Any, depth: int = MAX_COPY_DEPTH) -> Any:
    """The value with arrays, tensors and containers of its own.

    Unlike `deepcopy`, it is quick, and leaves other objects alone: an info may hold a simulator.
    """
    kind = type(value)
    if kind in IMMUTABLE_TYPES or not depth:
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if kind is dict:
        return {key: copied(part, depth - 1) for key, part in value.items()} if value else {}
    if kind is list or kind is tuple:
        return kind([copied(part, depth - 1) for part in value])
    if kind.__module__ == "torch" and hasattr(value, "detach"):
        return value.detach().clone()
    if isinstance(value, dict | list | tuple | set | deque):
        with suppress(Exception):
            return deepcopy(value)
    return value


def plain_step(result: Sequence[Any]) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    """A step's result, with its reward and flags out of any array, tensor or list."""
    if len(result) != 5:
        raise StepError(
            f"step() returned {len(result)} values. Gymnasium needs five: "
            "observation, reward, terminated, truncated, info."
        )
    observation, reward, terminated, truncated, info = result
    has_flags = type(terminated) in _FLAG_TYPES and type(truncated) in _FLAG_TYPES
    if has_flags and type(reward) in REWARD_TYPES:
        return observation, reward, bool(terminated), bool(truncated), info
    return (
        observation,
        plain_reward(reward),
        bool(_only_item(terminated, "terminated")),
        bool(_only_item(truncated, "truncated")),
        info,
    )


def has_objectives(result: Sequence[Any]) -> bool:
    """Whether a step's reward is several numbers, as in multi-objective envs."""
    is_row = len(result) == 5 and isinstance(result[1], np.ndarray | list | tuple)
    return is_row and np.size(result[1]) > 1


def plain_reward(reward: Any) -> Any:
    """The reward as a number. NumPy's keep their precision, in which a wrapper may sum them."""
    number = _only_item(reward, "the reward")
    try:
        return number if type(number) in REWARD_TYPES else float(number)
    except (TypeError, ValueError):
        raise StepError(f"The reward must be a number, not {number!r:.60}.") from None


def _only_item(value: Any, what: str) -> Any:
    if hasattr(value, "detach"):
        value = value.tolist()
    if not (isinstance(value, list | tuple) or hasattr(value, "shape")):
        return value
    array = np.asarray(value)
    if array.size != 1:
        raise StepError(f"A step has one value for {what}, and this one has {array.size}.")
    return array.reshape(-1)[0]


def stacked(space: Space[Any], observations: Sequence[Any] | np.ndarray) -> Any:
    """A new batch of the observations, with the keys, order and dtypes of their space.

    Parts that are no arrays, such as text, are listed as they are.
    """
    if isinstance(space, spaces.Dict):
        return {key: stacked(part, [o[key] for o in observations]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stacked(part, [o[i] for o in observations]) for i, part in enumerate(space))
    shape = space.shape
    if shape is None:
        return copied(list(observations))
    if math.prod(shape) == 1:
        # A lone number may come bare from `reset`, and in an array from `step`.
        observations = [np.asarray(number).reshape(shape) for number in observations]
    batch = np.array(observations).astype(space.dtype, copy=False)
    return batch[:, 0] if batch.shape[1:] == (1, *shape) else batch


def unstacked(batch: Any) -> list[Any]:
    """Returns the rows of what `stacked` has made."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in unstacked(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(unstacked, batch), strict=True))
    # Iterating over an array ends with an exception, which takes longer than a few rows do.
    return [batch[index] for index in range(len(batch))]


def env_indices(indices: int | Iterable[int] | None, count: int) -> list[int]:
    """Returns the envs that the `indices` of a VecEnv's method stand for, counted from 0."""
    if indices is None:
        return list(range(count))
    return [range(count)[index] for index in ([indices] if isinstance(indices, int) else indices)]
