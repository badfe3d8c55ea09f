"""The names, shapes and types of an ONNX file's inputs and outputs. Each has a row per env."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

OBSERVATION, ACTION = "observation", "action"
REWARD, ACTION_MASKS = "reward", "action_masks"
# An input `state.X` is zeros as an episode starts, and after that the output `next_state.X`.
STATE, NEXT = "state", "next_"


@dataclass(frozen=True)
class Row:
    """What one env has of an input or an output."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, space: Space[Any]) -> "Row":
        return cls(tuple(map(int, space.shape or ())), np.dtype(space.dtype))

    def zeros(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(['batch', *map(str, self.shape)])}]"


def leaves(space: Space[Any], value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each array of an observation with its name, such as `observation.arm.0`.

    `value` may also be the space itself.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in _keys(space):
            yield from leaves(space[key], value[key], f"{name}.{key}")
    else:
        yield name, value


def assembled(space: Space[Any], arrays: Mapping[str, Any], name: str) -> Any:
    """Undoes `leaves`. A Tuple comes back as a dict by position, which is indexed the same."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {key: assembled(space[key], arrays, f"{name}.{key}") for key in _keys(space)}
    return arrays[name]


def _keys(space: Any) -> list[Any]:
    return list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
