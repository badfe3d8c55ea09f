"""Tiny environments with action masks, pictures and unruly infos."""

import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from toy_envs import Graded, Signalling, Toy

from agentctl.agents.specs.evaluation import EVALUATION_SEED


class Strict(Graded):
    """One choice in each part of an action is legal, or two; an illegal one raises."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self._deal()
        return result

    def action_masks(self):
        return np.concatenate(self.legal)

    def step(self, action):
        if not all(part[int(c)] for part, c in zip(self.legal, np.ravel(action), strict=True)):
            raise RuntimeError("illegal action")
        self._deal()
        return super().step(action)

    def _deal(self):
        space = self.action_space
        sizes = getattr(space, "nvec", None)
        if sizes is None:
            sizes = [2] * space.n if space.shape else [space.n]
        self.legal = [np.arange(size) != self.np_random.integers(size) for size in sizes]


class MaskedSignalling(Signalling):
    def action_masks(self):
        return np.ones(3, bool)


class Uneven(Graded):
    """Episodes last from 2 to 6 steps by seed, so envs side by side restart at different times."""

    def reset(self, *, seed=None, options=None):
        self.length = 2 + (seed or 0) % 5
        return super().reset(seed=seed)


class Fading(Uneven):
    """Its picture, of an odd size, grows brighter by 40 with each step."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None, **kwargs):
        super().__init__(**kwargs)
        self.render_mode = render_mode

    def render(self):
        return np.full((15, 21, 3), 40 * self.t, np.uint8)


class Informative(Uneven):
    def step(self, action):
        *result, _ = super().step(action)
        info = {
            "single": np.float32(0.5),
            "long": np.longdouble(0.25),
            "grid": np.arange(4).reshape(2, 2),
            "flag": np.bool_(True),
            "odd": np.array([np.nan, np.inf, -np.inf]),
            "nested": {np.int64(7): (np.uint8(self.t), None)},
            "thing": range(3),
        }
        return *result, info


class Glitching(Toy):
    """Pays `pay` at its second step, and 1 at the others."""

    def reward(self, action):
        return self.pay if self.t == 2 else 1.0


class Gated(Toy):
    """Stops at step 70 until the file `waiting` is removed. In evaluation, it is slow."""

    def step(self, action):
        if self.total_steps == 70:
            Path("waiting").touch()
            while Path("waiting").exists():
                time.sleep(0.02)
        if self.np_random_seed >= EVALUATION_SEED:
            time.sleep(0.06)
        return super().step(action)


class TwoBoxes(gym.Env):
    """Pays its action, and shows two numbers that are far from standardised."""

    observation_space = gym.spaces.Dict(
        {key: gym.spaces.Box(0, 100, (1,)) for key in ("far", "near")}
    )
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        return self._observe(), 100 * float(action[0]), self.t == 5, False, {}

    def _observe(self):
        far, near = self.np_random.uniform(0, 1, (2, 1)).astype(np.float32)
        return {"far": 90 + far, "near": near}
