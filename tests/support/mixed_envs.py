"""Envs with mixed actions, or with discrete spaces that do not start at 0. They check actions."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from pettingzoo import ParallelEnv

SPACES = {
    "vector": lambda: Box(-1, 1, (3,)),
    "image": lambda: Box(0, 255, (36, 36, 1), np.uint8),
    "board": lambda: Box(0, 2, (3, 3), np.uint8),
    "choice": lambda: Discrete(3),
    "offset": lambda: Discrete(3, start=-1),
    "offset_board": lambda: MultiDiscrete([[2, 3], [3, 2]], start=[[1, -1], [5, 0]]),
    "with_offset": lambda: Dict({"day": Discrete(7, start=1), "level": Box(0, 9, (2,))}),
    "whole": lambda: Box(1, 9, (2,), np.int32),
    "pair": lambda: Tuple([Discrete(3), Box(-1, 1, (2,))]),
    "no_numbers": lambda: Dict({"gear": Discrete(3, start=1), "lights": MultiBinary(2)}),
    "unbounded": lambda: Tuple([Discrete(2), Box(0, np.inf, (1,), np.int64)]),
    "with_text": lambda: Tuple([Discrete(2), gym.spaces.Text(3)]),
    # As pairs, so that the keys are out of order.
    "everything": lambda: Dict(
        [
            ("speed", Box(0.1, 0.7, (2,), np.float64)),
            ("gear", Discrete(3, start=-1)),
            ("arm", Tuple([MultiBinary((2, 2)), Dict({"count": Box(1, 9, (1,), np.int32)})])),
            ("board", MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [2, 3]])),
        ]
    ),
}


def total(action):
    """The sum of an action's numbers, each with a weight of its own."""
    if isinstance(action, dict):
        action = tuple(action[key] for key in sorted(action))
    numbers = list(map(total, action)) if isinstance(action, tuple) else np.ravel(action)
    return float(np.dot(numbers, 1 + np.arange(len(numbers)) / 8))


class Mixed(gym.Env):
    """Pays by every number of the action, so that equal returns mean equal actions."""

    def __init__(self, sees="vector", acts="everything"):
        self.observation_space, self.action_space = SPACES[sees](), SPACES[acts]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self._observe(), total(action), False, self.t == 5, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class WithMasks(Mixed):
    def action_masks(self):
        return np.array([False, True, True])

    def step(self, action):
        assert isinstance(action, tuple) or action != -1, "illegal action"
        return super().step(action)


def batch(num_envs=2):
    return gym.vector.SyncVectorEnv([Mixed] * num_envs)


class Copycat(gym.Env):
    """Pays 1 for each part of the action that repeats what it shows."""

    observation_space = Box(-1, 1, (3,))
    action_space = Dict({"pick": Discrete(2, start=4), "bit": MultiBinary(1), "aim": Box(-1, 1)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.choice([-0.5, 0.5], 3).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        pick, bit, aim = self.shown
        reward = int(action["pick"] == 4 + (pick > 0)) + int(action["bit"][0] == (bit > 0))
        return self.shown, reward + 1 - abs(float(action["aim"][0] - aim)), True, False, {}


class Pair(ParallelEnv):
    """Two agents, each in an env of its own."""

    metadata: ClassVar = {"name": "pair"}
    possible_agents = ("left", "right")

    def __init__(self, **spaces):
        self.envs = {agent: Mixed(**spaces) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_field({agent: env.reset(seed=seed) for agent, env in self.envs.items()})

    def step(self, actions):
        results = self._by_field({a: self.envs[a].step(action) for a, action in actions.items()})
        self.agents = [agent for agent in self.agents if not results[3][agent]]
        return results

    def _by_field(self, results):
        fields = zip(*results.values(), strict=True)
        return tuple(dict(zip(results, values, strict=True)) for values in fields)


class HalfMasked(Pair):
    """One agent has a choice with a mask, and the other a Box."""

    def __init__(self, is_masked_first=True):
        envs = [WithMasks(acts="offset"), Mixed(acts="vector")][:: 1 if is_masked_first else -1]
        self.envs = dict(zip(self.possible_agents, envs, strict=True))

    def _by_field(self, results):
        *fields, infos = super()._by_field(results)
        for agent, env in self.envs.items():
            if isinstance(env, WithMasks):
                infos[agent] = {"action_mask": env.action_masks().astype(np.int8)}
        return *fields, infos
