"""Observations of any space as rows of floats, and those rows as a network's inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space

from agentctl.agents.engines.fast.compiler.language import FLOAT_BYTES, padded, zeros
from agentctl.agents.engines.fast.kernels.batches import encode, encode_bytes


class Observations:
    """The layout of a space's observations, as rows of floats and as a network's inputs.

    A row has `width` floats, a Dict's parts side by side. As inputs they are `size`.

    An image's bytes stay bytes, four in the place of a float. So only copy a row, or use a view.
    """

    def __init__(self, space: Space[Any]) -> None:
        parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self._shapes = {key: part.shape or () for key, part in parts.items()}
        self._parts, self._classes = parts, {key: _classes(part) for key, part in parts.items()}
        self.images = {key for key, part in parts.items() if is_image_space(part)}
        widths = {
            key: -(-len(classes) // FLOAT_BYTES) if key in self.images else len(classes)
            for key, classes in self._classes.items()
        }
        self._places, self.width = _side_by_side(widths)
        sizes = {key: int(classes.clip(1).sum()) for key, classes in self._classes.items()}
        self._input_places, self.size = _side_by_side(sizes)

    def columns(self, rows: np.ndarray) -> dict[Any, np.ndarray]:
        """The columns of each key. A space that is no Dict has the one key None."""
        columns = {key: rows[:, place] for key, place in self._places.items()}
        for key in self.images:
            columns[key] = columns[key].view(np.uint8)[:, : len(self._classes[key])]
        return columns

    def views(self, rows: np.ndarray) -> dict[Any, np.ndarray]:
        """The columns of each key, shaped as a batch of its space."""
        columns = self.columns(rows).items()
        return {key: part.reshape(len(rows), *self._shapes[key]) for key, part in columns}

    def writer(self, rows: np.ndarray) -> Callable[[Any], None]:
        """A function that copies a batch of observations into `rows`. NumPy checks its shape."""
        views = self.views(rows)

        def write_whole(observations: Any) -> None:
            views[None][...] = observations

        def write_parts(observations: Any) -> None:
            for key, view in views.items():
                view[...] = observations[key]

        def write_images(observations: Any) -> None:
            for key, view in views.items():
                view[...] = as_stored(observations if key is None else observations[key], view)

        return write_images if self.images else write_whole if None in views else write_parts

    def encode(
        self, rows: np.ndarray, spare_columns: int = 0, *, scales_images: bool = True
    ) -> np.ndarray:
        """The rows as inputs, with discrete parts one-hot, and room after them."""
        inputs = zeros(len(rows), padded(self.size + spare_columns))
        if not self.images:
            encode(inputs, rows[:, : self.width], np.concatenate([*self._classes.values()]))
            return inputs
        shades = np.arange(256, dtype=np.float32) / np.float32(255 if scales_images else 1)
        for key, part in self.columns(rows).items():
            own = inputs[:, self._input_places[key]]
            if key in self.images:
                encode_bytes(own, part, shades)
            else:
                encode(own, part, self._classes[key])
        return inputs

    def input_views(self, inputs: np.ndarray, *, is_from_buffer: bool) -> dict[Any, np.ndarray]:
        """Returns each key's part of encoded inputs, shaped as a features extractor gets it."""
        views = {}
        for key, space in self._parts.items():
            shape = self._shapes[key]
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                # SB3's buffers give a Discrete an axis, which it keeps when it is made one-hot.
                shape = (1, -1) if is_from_buffer and not shape else (-1,)
            views[key] = inputs[:, self._input_places[key]].reshape(len(inputs), *shape)
        return views


def _side_by_side(widths: dict[Any, int]) -> tuple[dict[Any, slice], int]:
    """The columns of parts that have these widths, and their number."""
    end = 0
    return {key: slice(end, end := end + width) for key, width in widths.items()}, end


def as_stored(part: Any, view: np.ndarray) -> Any:
    """Returns a part of an observation or a batch as `view` has it: channels first."""
    shape = np.shape(part)
    is_turned = view.dtype == np.uint8 and len(shape) >= 3 and shape[-3:] != view.shape[-3:]
    return np.moveaxis(part, -1, -3) if is_turned else part


def survives_float32(space: Space[Any]) -> bool:
    """Whether a network sees the same of an observation that was stored as float32."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    boxes = [part for part in parts if isinstance(part, spaces.Box)]
    return all(box.dtype in ("float32", "float64") for box in boxes)


def _classes(space: Space[Any]) -> np.ndarray:
    """Returns how many values each number of an observation can have, or 0 if it is not one-hot."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.astype(np.int64)
    return np.zeros(math.prod(space.shape or ()), np.int64)
