"""An env and wrappers that take a table or an array as an argument."""

import gymnasium as gym
import numpy as np
from fault_envs import Plain


def load(split):
    return np.array({"train": [1.0, 2.0], "test": [5.0]}[split])


class Table(Plain):
    def __init__(self, df):
        self.pay = float(df.sum())


class Unannotated(gym.RewardWrapper):
    def __init__(self, env, weight):
        super().__init__(env)
        self.total = weight.sum()

    def reward(self, reward):
        return float(reward * self.total)


class Annotated(Unannotated):
    def __init__(self, env, weight: "np.ndarray | None" = None, names: list | np.ndarray = ()):
        super().__init__(env, weight)
        assert not isinstance(names, np.ndarray)
