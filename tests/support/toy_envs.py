"""Tiny environments and wrappers whose right results can be worked out by hand."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SPACES = {
    "vector": lambda: spaces.Box(-1, 1, (3,)),
    "matrix": lambda: spaces.Box(-1, 1, (2, 2), np.float64),
    "discrete": lambda: spaces.Discrete(3),
    "offset": lambda: spaces.Discrete(3, start=5),
    "multi_discrete": lambda: spaces.MultiDiscrete([2, 3]),
    "multi_binary": lambda: spaces.MultiBinary(3),
    "small_type": lambda: spaces.MultiDiscrete([20, 20], np.int8),
    "unbounded": lambda: spaces.Box(-np.inf, np.inf, (2,)),
    "image": lambda: spaces.Box(0, 255, (36, 36, 1), np.uint8),
    "small_image": lambda: spaces.Box(0, 255, (8, 8, 3), np.uint8),
    "dict": lambda: spaces.Dict(where=spaces.Box(-1, 1, (2,)), kind=spaces.Discrete(3)),
    "dict_of_all": lambda: spaces.Dict(
        {name: SPACES[name]() for name in ("matrix", "multi_binary", "discrete", "multi_discrete")}
    ),
    "dict_with_image": lambda: spaces.Dict(where=spaces.Box(-1, 1, (2,)), view=SPACES["image"]()),
    "tuple": lambda: spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))]),
    "nested": lambda: spaces.Dict(inner=SPACES["dict"]()),
}


class Toy(gym.Env):
    """Pays `pay` per step for `length` steps, in any spaces, and misbehaves on request."""

    def __init__(
        self,
        sees="vector",
        acts="discrete",
        length=10,
        pay=1.0,
        ends="terminated",
        sleep=0.0,
        fail_at=None,
        chatty=False,
    ):
        self.observation_space, self.action_space = SPACES[sees](), SPACES[acts]()
        self.sees, self.length, self.pay, self.ends = sees, length, float(pay), ends
        self.sleep, self.fail_at, self.chatty = sleep, fail_at, chatty
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        if self.chatty:
            print("from Python")
            os.write(1, b"from below Python\n")
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        self.t += 1
        self.total_steps += 1
        if self.sleep:
            time.sleep(self.sleep)
        if self.total_steps == self.fail_at:
            raise RuntimeError("the simulator [broke]")
        over = self.t >= self.length
        terminated = over and self.ends in ("terminated", "both")
        truncated = over and self.ends in ("truncated", "both")
        return self._observe(), self.reward(action), terminated, truncated, {}

    def _observe(self):
        if self.sees == "vector":
            # What `sample` would draw, ten times as fast.
            return self.observation_space.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self.observation_space.sample()

    def reward(self, action):
        return self.pay


class Graded(Toy):
    """The reward depends on the action, so different behaviour gives different returns."""

    def reward(self, action):
        return float(np.sum(action)) * self.t


class Unscaled(Graded):
    """One feature is in the thousands, which saturates a tanh."""

    def _observe(self):
        return super()._observe() + np.float32([2000, 0, 0])


class Huge(Graded):
    """It sees the largest int32, which a float32 cannot hold."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 2**31 - 1, (2,), np.int32)

    def _observe(self):
        return np.int32([2**31 - 1, self.t])


class Vanishing(Graded):
    """It has no observation at the end of an episode."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        last = None if terminated or truncated else observation
        return last, reward, terminated, truncated, info


class BadMasks(Toy):
    def __init__(self, masks):
        super().__init__()
        self.masks = masks

    def action_masks(self):
        return self.masks


class ShortOrLong(Graded):
    """One step for an even seed, and a hundred for an odd one."""

    def reset(self, *, seed=None, options=None):
        self.length = 100 if (seed or 0) % 2 else 1
        return super().reset(seed=seed)


class GlobalDice(Toy):
    """Draws from NumPy's global generator, as many hand-written envs do."""

    def reward(self, action):
        return float(np.random.rand()) + float(np.sum(action))


class Drifting(gym.Env):
    """Observations move away as it is stepped, and the reward is the action itself."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-5, 5, (1,))
    total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        self.total_steps += 1
        return self._observe(), -float(abs(action[0])), self.t >= 10, False, {}

    def _observe(self):
        return (self.np_random.normal(size=2) + self.total_steps / 10).astype(np.float32)


class Signalling(Toy):
    """Sends its own process a signal at a multiple of `at` steps, unless any run has done so."""

    def __init__(self, at, number=int(signal.SIGINT), **kwargs):
        super().__init__(**kwargs)
        self.at, self.number = at, number

    def step(self, action):
        if (self.total_steps + 1) % self.at == 0 and not os.access("signalled", os.F_OK):
            os.close(os.open("signalled", os.O_CREAT))
            os.kill(os.getpid(), self.number)
        return super().step(action)


class AllLegal(Toy):
    def action_masks(self):
        return np.ones(self.action_space.n, bool)


class Arcade(gym.Wrapper):
    """Like Atari's wrappers: two frames a decision, clipped rewards, an "episode" per life."""

    def __init__(self, env, life=2):
        super().__init__(env)
        self.life, self.game_over = life, True

    def reset(self, **kwargs):
        self.decisions = 0
        if self.game_over:
            self.observation, _ = self.env.reset(**kwargs)
            self.game_over = False
        return self.observation, {}

    def step(self, action):
        for _ in range(2):
            self.observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                self.game_over = True
                break
        self.decisions += 1
        lost_a_life = self.decisions >= self.life
        return self.observation, np.sign(reward), terminated or lost_a_life, truncated, info


gym.register("Registered-v0", entry_point=Toy, kwargs={"length": 7})


class Gated(Toy):
    """Crawls from its 100th step on, for as long as the file `gate` exists.

    It leaves its process id in a file beside the gate, so that a test can find whom to kill.
    """

    def __init__(self, gate, **arguments):
        super().__init__(**arguments)
        self.gate = Path(gate)

    def step(self, action):
        if self.total_steps >= 100 and self.gate.exists():
            self.gate.with_name(f"{self.gate.name}-{os.getpid()}").touch()
            time.sleep(0.05)
        return super().step(action)

    def reward(self, action):
        return float(action)


class Hanging(Toy):
    """Never returns from its first step, and leaves the file `hanging` to say that it is there."""

    def step(self, action):
        Path("hanging").touch()
        time.sleep(600)


class Hungry(Toy):
    """Fills the disk of `file` at its 100th step."""

    def __init__(self, file):
        super().__init__(sleep=0.001)
        self.file = file

    def step(self, action):
        if self.total_steps == 100 and self.file:
            with suppress(OSError), Path(self.file).open("ab", buffering=0) as stream:
                while stream.write(bytes(4096)):
                    pass
        return super().step(action)


class Stubborn(Toy):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def close(self):
        if self.how == "raises":
            raise OSError("the simulator is gone")
        if self.how == "exits":
            raise SystemExit(0)
        time.sleep(600)


class Blind(Toy):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation * np.nan, *rest
