"""Ordinary environments with habits of their own."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Text, Tuple


class Plain(gym.Env):
    """Episodes of `length` steps that pay `pay` each, whatever the policy does."""

    observation_space = Box(-1, 1, (2,), np.float32)
    action_space = Discrete(2)

    def __init__(self, length=5, pay=1.0):
        self.length, self.pay = length, pay

    def observe(self):
        return np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), self.pay, self.t >= self.length, False, {}


class Grid(Plain):
    """Registered below, under its own name, with arguments and a time limit."""


gym.register("Grid-v0", entry_point=Grid, kwargs={"length": 50, "pay": 2.0}, max_episode_steps=7)


class Cue(Plain):
    """Pays for following `cue`. `swap` declares the same keys in the other order."""

    def __init__(self, swap=False):
        super().__init__()
        keys = ["noise", "cue"] if swap else ["cue", "noise"]
        self.observation_space = Dict([(key, Box(-1, 1, (1,))) for key in keys])

    def observe(self):
        self.cue, noise = self.np_random.choice(np.float32([-1, 1]), 2)
        return {"cue": np.array([self.cue]), "noise": np.array([noise])}

    def step(self, action):
        self.pay = float(action == (self.cue > 0))
        return super().step(action)


class Mission(Space):
    """A space that Gymnasium cannot flatten, as MiniGrid's mission."""

    def __init__(self):
        super().__init__(dtype=str)

    def sample(self):
        return "get to the goal"

    def contains(self, x):
        return isinstance(x, str)


def unit(*shape):
    return Box(-1, 1, shape, np.float32)


SPACES = {
    "vector": lambda: unit(2),
    "discrete": lambda: Discrete(2),
    "offset": lambda: Discrete(3, start=5),
    "unbounded": lambda: Box(-np.inf, np.inf, (2,)),
    "scalar": unit,
    "board": lambda: MultiDiscrete([[2, 3], [4, 2]]),
    "switches": lambda: MultiBinary([2, 2]),
    "with_scalar": lambda: Dict([("z", unit()), ("a", unit(2)), ("board", SPACES["board"]())]),
    "nested": lambda: Dict(arm=Dict(angle=unit(2), grip=Discrete(2)), goal=unit(1)),
    "nested_tuple": lambda: Tuple([Dict(a=unit(2)), Tuple([Discrete(2), unit()])]),
    "tuple": lambda: Tuple([Discrete(2), unit(2)]),
    "odd_keys": lambda: Dict({"arm.angle": unit(2), "values": unit(1)}),
    "small_view": lambda: Dict(view=Box(0, 255, (7, 7, 3), np.uint8), where=unit(2)),
    "minigrid": lambda: Dict(
        direction=Discrete(4), image=Box(0, 255, (7, 7, 3), np.uint8), mission=Mission()
    ),
    "with_text": lambda: Dict(where=unit(2), note=Text(4)),
    "tuple_with_text": lambda: Tuple([unit(2), Mission()]),
    "text": lambda: Text(4),
    "mission": Mission,
}


class Shaped(Plain):
    """Has any spaces, insists on actions of its own, and pays by what it showed and was sent."""

    def __init__(self, sees="vector", acts="discrete", graded=False):
        super().__init__()
        self.observation_space, self.action_space = SPACES[sees](), SPACES[acts]()
        self.graded = graded

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        if self.graded:
            self.pay = float(np.sum(action))
        return super().step(action)

    def action_masks(self):
        return np.ones(getattr(self.action_space, "nvec", np.array(2)).sum(), bool)


class Untidy(Shaped):
    """The same episodes whatever its `habit`, which only concerns who owns which array."""

    shared = np.zeros(2, np.float32)

    def __init__(self, habit=None, acts="vector"):
        super().__init__(acts=acts, graded=True)
        self.habit = habit
        self.info = {"is_success": np.zeros(1), "steps": np.zeros(1)}

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        return self._handed_out(observation), self._info()

    def step(self, action):
        observation, reward, is_over, _, _ = super().step(action)
        if self.habit == "scribbles":
            action *= 0
        return self._handed_out(observation), reward, False, is_over, self._info()

    def _handed_out(self, observation):
        if self.habit != "reuses":
            return observation
        self.shared[:] = observation
        return self.shared

    def _info(self):
        info = self.info if self.habit == "reuses" else {key: np.zeros(1) for key in self.info}
        info["is_success"][0], info["steps"][0] = self.t == self.length, self.t
        return info


WRAPPINGS = {
    "array": lambda value: np.array([value]),
    "matrix": lambda value: np.array([[value]]),
    "no_axes": np.array,
    "list": lambda value: [value],
    "half": np.float16,
    "tensor": torch.tensor,
    "tensor_row": lambda value: torch.tensor([value]),
    "pair": lambda value: np.array([value, value]),
    "nothing": lambda value: None,
}


class Wrapped(Plain):
    """Its reward, its flags and its observation, a number too, come in one of WRAPPINGS."""

    observation_space = Discrete(6)

    def __init__(self, wrapping="array"):
        super().__init__()
        self.wrapping = wrapping

    def observe(self):
        return np.array([self.t]) if self.t and self.wrapping == "array" else self.t

    def step(self, action):
        observation, *numbers, _ = super().step(action)
        return observation, *map(WRAPPINGS[self.wrapping], numbers), {}


class ArrayRewards(gym.RewardWrapper):
    def reward(self, reward):
        return np.array([reward])


class Spiking(Plain):
    """At its step number `at`, the reward or an observation is `value`. Episodes are 5 long."""

    def __init__(self, what="reward", value="inf", at=23, acts="discrete", truncates=False, size=2):
        super().__init__()
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self.what, self.value, self.at, self.truncates = what, float(value), at, truncates
        self.action_space, self.total_steps = SPACES[acts](), 0

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)

    def step(self, action):
        observation, reward, is_over, _, info = super().step(action)
        self.total_steps += 1
        if self.total_steps == self.at and self.what == "reward":
            reward = self.value
        elif self.total_steps == self.at:
            observation[-1] = self.value
        return observation, reward, is_over and not self.truncates, is_over, info


class Unnamed(Plain):
    """Registered under the very name of its class."""


gym.register("Unnamed", entry_point=Unnamed, kwargs={"pay": 2.0}, max_episode_steps=3)


class Maze:
    """No env, though an id has its name."""


gym.register("Maze-v0", entry_point=Plain, kwargs={"pay": 3.0})
