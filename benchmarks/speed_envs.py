"""CartPole behind other spaces, to time the learner alone, and envs that cannot be compiled."""

import time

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


class ReadsTheClock(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        result = self.env.step(action)
        self.last_step_at = time.time()
        return result


class BranchesOnEachCell(gym.Env):
    """Slides a row of tiles together, as in 2048, so hardly two steps take the same path."""

    observation_space, action_space = spaces.Box(0, 4, (24,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(24, np.float32), {}

    def step(self, action):
        self.steps += 1
        row, tiles = self.np_random.integers(3, size=24), []
        for cell in row[::-1] if action else row:
            if cell and tiles and tiles[-1] == cell:
                tiles[-1] = 2 * cell
            elif cell:
                tiles.append(cell)
        observation = np.array(tiles + [0] * (24 - len(tiles)), np.float32)
        return observation, -len(tiles) / 24, False, self.steps >= 100, {}
