"""CartPole behind other spaces, so that `speed.py` times the learner and not the env."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class DictObservations(gym.ObservationWrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        half = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.observation_space = spaces.Dict(cart=half, pole=half)

    def observation(self, observation):
        return {"cart": observation[:2], "pole": observation[2:]}


class MultiDiscreteActions(gym.ActionWrapper):
    """The first part pushes the cart, and the second does nothing."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.action_space = spaces.MultiDiscrete([2, 3])

    def action(self, action):
        return int(action[0])


class MaskedActions(gym.ActionWrapper):
    """Each push has two numbers, of which one is legal. They change places at each step."""

    MASKS = np.array([[True, True, False, False], [False, False, True, True]])

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.action_space = spaces.Discrete(4)
        self.turn = 0

    def action(self, action):
        self.turn = 1 - self.turn
        return int(action) % 2

    def action_masks(self):
        return self.MASKS[self.turn]
