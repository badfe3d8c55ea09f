"""The connector that lets a model act in one flat Box, where its env takes a Dict or a Tuple."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.connectors.actions import to_unit_range
from agentctl.agents.connectors.base import ActionConnector, Traits
from agentctl.agents.connectors.onnx_tensors import ACTION, leaves
from agentctl.agents.envs import layouts
from agentctl.agents.envs.values import unstacked

_CATEGORICAL = (spaces.Discrete, spaces.MultiDiscrete)
# The order of the kinds of parts in the model's row.
_KINDS = (_CATEGORICAL, spaces.MultiBinary, spaces.Box)


class Part(NamedTuple):
    """One array of the env's action, and where the model's row has it."""

    name: str
    space: Any
    columns: slice
    # What is added to an index, or None for nothing.
    start: np.ndarray | None
    # Whether the model's -1 to 1 stand for the bounds of the space.
    is_rescaled: bool

    @property
    def is_rounded(self) -> bool:
        return isinstance(self.space, spaces.Box) and self.space.dtype.kind != "f"

    @property
    def is_clipped(self) -> bool:
        """Whether a number within the model's float32 bounds might end up outside the env's."""
        is_box = isinstance(self.space, spaces.Box)
        return is_box and (self.is_rescaled or self.space.dtype != np.float32)


class UnpackActions(ActionConnector):
    """Turns each row of the model into the env's own action, and returns a list of those.

    A row has the index of each choice, then the bits, then the continuous numbers. `choices` and
    `n_bits` tell the policy so.
    """

    BUILT_IN_TRAITS = Traits(is_reversible=True)

    def __init__(self, *, rescales: bool) -> None:
        self._rescales = rescales

    @staticmethod
    def is_needed(space: Space[Any]) -> bool:
        return bool(layouts.parts_of(space)) and layouts.holds_only_arrays(space)

    def setup(self) -> None:
        space = self.context.action_space
        in_envs_order = dict(leaves(space, space, ACTION))
        # So the order of a Dict's keys does not matter, which a dataset does not keep.
        named = {name: in_envs_order[name] for name in sorted(in_envs_order, key=_sort_key)}
        boxes = [part for part in named.values() if isinstance(part, spaces.Box)]
        if self._rescales and not (boxes and all(box.is_bounded() for box in boxes)):
            raise ValueError("rescale_actions needs continuous (Box) parts with finite bounds")
        placed, lows, highs, width = {}, [], [], 0
        for name, part in (p for kind in _KINDS for p in named.items() if isinstance(p[1], kind)):
            columns = slice(width, width := width + math.prod(part.shape))
            start = part.start if np.any(getattr(part, "start", 0)) else None
            is_rescaled = self._rescales and isinstance(part, spaces.Box)
            placed[name] = Part(name, part, columns, start, is_rescaled)
            low, high = (-1, 1) if is_rescaled else _bounds(part)
            lows.append(np.broadcast_to(low, part.shape).ravel())
            highs.append(np.broadcast_to(high, part.shape).ravel())
        self.parts = [placed[name] for name in in_envs_order]
        low, high = (np.concatenate(bounds, dtype=np.float32) for bounds in (lows, highs))
        self.action_space = spaces.Box(low, high)
        self.choices = [n for part in named.values() for n in _choices(part)]
        bits = [part for part in named.values() if isinstance(part, spaces.MultiBinary)]
        self.n_bits = sum(math.prod(part.shape) for part in bits)
        self._layout = json.dumps([_described(part) for part in placed.values()]).encode()

    def transform(self, actions: np.ndarray) -> Any:
        arrays = iter([_for_env(part, actions) for part in self.parts])
        return unstacked(_nested(self.context.action_space, arrays))

    def undo(self, actions: Any) -> np.ndarray:
        """Takes the actions as a dataset has them: an array for each part, with a row for each."""
        arrays = [array for _, array in leaves(self.context.action_space, actions, ACTION)]
        rows = np.empty((len(arrays[0]), *(self.action_space.shape or ())), np.float32)
        for part, array in zip(self.parts, arrays, strict=True):
            array = array if part.start is None else array - part.start
            array = to_unit_range(array, part.space) if part.is_rescaled else array
            rows[:, part.columns] = array.reshape(len(rows), -1)
        return rows

    def state(self) -> dict[str, np.ndarray]:
        """The parts, which the model's Box no longer shows."""
        return {"layout": np.frombuffer(self._layout, np.uint8)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        if (saved := state["layout"].tobytes()) != self._layout:
            before, now = (", ".join(json.loads(text)) for text in (saved, self._layout))
            raise ValueError(f"the model was trained to give {before}, and the env takes {now}")


def _for_env(part: Part, actions: np.ndarray) -> np.ndarray:
    space = part.space
    values = actions[:, part.columns].reshape(len(actions), *space.shape)
    if part.is_rescaled:
        values = space.low + (values + 1) / 2 * (space.high.astype(float) - space.low)
    if part.is_clipped:
        values = np.rint(values) if part.is_rounded else values
        # As `clip`, in a quarter of its time.
        values = np.minimum(np.maximum(values, space.low), space.high)
    values = values.astype(space.dtype)
    return values if part.start is None else values + part.start


def _nested(space: Space[Any], arrays: Iterator[np.ndarray]) -> Any:
    """Returns the arrays in the dicts and tuples of the space, which takes one for each leaf."""
    # By attribute, since `isinstance` with Gymnasium's abstract classes is slow.
    parts = getattr(space, "spaces", None)
    if isinstance(parts, dict):
        return {key: _nested(part, arrays) for key, part in parts.items()}
    return tuple([_nested(part, arrays) for part in parts]) if parts else next(arrays)


def _sort_key(name: str) -> list[str]:
    return [key.zfill(9) if key.isdigit() else key for key in name.split(".")]


def _choices(space: Any) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        # An integer Box has its type's limits in place of infinite bounds.
        low = np.where(space.bounded_below, space.low, -np.inf)
        return low, np.where(space.bounded_above, space.high, np.inf)
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return 0, np.reshape(_choices(space), space.shape) - 1


def _described(part: Part) -> str:
    size = _choices(part.space) or list(part.space.shape)
    return f"{part.name.removeprefix(f'{ACTION}.')}: {type(part.space).__name__}{size}"
