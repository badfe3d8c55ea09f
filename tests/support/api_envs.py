"""Envs and pieces for the tests of the Python API."""

import gymnasium as gym
import numpy as np
from toy_envs import Graded

from agentctl import api


class Masked(Graded):
    def action_masks(self):
        return np.arange(3) != self.t % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class Hinting(Graded):
    def step(self, action):
        return *super().step(action)[:4], {"hint": self.t}


class AddHint(api.ObservationConnector):
    def step(self, step):
        hints = np.array([[info["hint"]] for info in step.infos], np.float32)
        return step.observations + hints * ~step.dones[:, None]


class Doubling(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class WithoutArguments(Graded):
    def __init__(self):
        super().__init__()


gym.register("Graded-v0", entry_point="api_envs:Graded")
