"""Observations of any space as rows of floats, and those rows as a network's inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.kernels.batches import encode


class Observations:
    """A row has `width` numbers, a Dict's parts side by side. As inputs they are `size`."""

    def __init__(self, space: Space[Any]) -> None:
        parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self._shapes = {key: part.shape or () for key, part in parts.items()}
        self._classes = np.concatenate([_classes(part) for part in parts.values()])
        self.width, self.size = len(self._classes), int(self._classes.clip(1).sum())

    def columns(self, rows: np.ndarray) -> dict[Any, np.ndarray]:
        """The columns of each key. A space that is no Dict has the one key None."""
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        return dict(zip(self._shapes, np.hsplit(rows, ends[:-1]), strict=True))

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

        return write_whole if None in views else write_parts

    def encode(self, rows: np.ndarray, spare_columns: int = 0) -> np.ndarray:
        """The rows as inputs, with discrete parts one-hot, and room after them."""
        inputs = zeros(len(rows), padded(self.size + spare_columns))
        encode(inputs, rows, self._classes)
        return inputs


def survives_float32(space: Space[Any]) -> bool:
    """Whether a network sees the same of an observation that was stored as float32."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    boxes = [part for part in parts if isinstance(part, spaces.Box)]
    return all(box.dtype in ("float32", "float64") for box in boxes)


def _classes(space: Space[Any]) -> np.ndarray:
    """For each number of an observation, how many values it can have, or 0 if it is used as is."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.astype(np.int64)
    return np.zeros(math.prod(space.shape or ()), np.int64)
