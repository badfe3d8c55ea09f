"""Draws what SB3 would, from the same generators in the same order, so a seed means the same."""

import ctypes
import math
from collections.abc import Callable

import numpy as np
import torch

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.noise import NORMAL_BLOCK, append_integers, box_muller


class Uniforms:
    def __init__(self, *shape: int, dtype: type = np.float32) -> None:
        self.values: np.ndarray = np.zeros(shape, dtype)
        self.draw = torch.from_numpy(self.values).uniform_


class Normals:
    """Normal numbers from torch's generator.

    `draw` fills `values` as `count` calls of `normal_` would, each on a tensor of `shape`.
    """

    def __init__(self, count: int, *shape: int) -> None:
        size = math.prod(shape)
        self._draw: Callable[[], object]
        self._convert: Program | None = None
        # Whatever the size, so that another size has nothing to compile.
        box_muller.compile()
        if size < NORMAL_BLOCK:
            # torch makes these one by one, from doubles, whose last bits hardly reach a float32.
            # It does so for a larger tensor too, if that has gaps.
            values = zeros(count, size, 2)[..., 0]
            self._draw = torch.from_numpy(values).normal_
        else:
            # If the last block is not whole, torch makes the last numbers again, from new ones.
            rest = NORMAL_BLOCK if size % NORMAL_BLOCK else 0
            values, uniforms = zeros(count, size), Uniforms(count, size + rest)
            self._draw = uniforms.draw
            with Program() as self._convert:
                box_muller(values, uniforms.values[:, :size])
                if rest:
                    box_muller(values[:, -rest:], uniforms.values[:, size:])
        self.values = values.reshape(count, *shape)

    def draw(self) -> None:
        self._draw()
        if self._convert:
            self._convert.run()


class ReplayRows:
    """The rows of a replay buffer that SB3 would draw, as `step * n_envs + env`.

    Calling `np.random.randint` for that takes a quarter as long as DQN's whole update.
    """

    def __init__(self, size: int, n_envs: int) -> None:
        self.values, self._steps = np.zeros(size, np.int64), np.ones(1, np.int64)
        self._generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
        interface, self._lock = self._generator.ctypes, self._generator.lock
        function = ctypes.cast(interface.next_uint32, ctypes.c_void_p).value
        self._words = np.array([function, interface.state_address], np.int64)
        with Program(is_brief=True) as self._draw:
            append_integers(self.values, self._steps, self._words.ctypes.data, True)
            append_integers(
                self.values, np.array([n_envs], np.int64), self._words.ctypes.data, False
            )

    def draw(self, stored_steps: int) -> None:
        self._steps[0] = stored_steps
        with self._lock:
            self._draw.run()
