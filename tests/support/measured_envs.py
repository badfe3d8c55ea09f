"""Envs whose `info` is known in advance."""

import gymnasium as gym
import numpy as np

from agentctl.api import ActionConnector


class Courier(gym.Env):
    """Episodes of four steps. Step n costs n times `toll`, and those of an even seed succeed."""

    observation_space = gym.spaces.Box(0, 4, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, toll=1.0, only_on_success=False):
        self.toll, self.only_on_success = toll, only_on_success
        self.number = self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.steps = self.number + 1 if seed is None else seed, 0
        return np.zeros(1, np.float32), {"cost": 1000}

    def step(self, action):
        self.steps += 1
        is_success = np.bool_(self.steps == 4 and self.number % 2 == 0)
        info = {
            "cost": np.float32(self.steps * self.toll),
            "arm": {"force": np.array([-self.steps]), "a.b": self.steps == 2},
            "[b]<i>:%'": 7,
            "odd": np.nan if self.number % 2 == 0 and self.steps == 2 else 3,
            "phase": "cruise",
        }
        if is_success or not self.only_on_success:
            info["is_success"] = is_success
        observation = np.full(1, self.steps, np.float32)
        return observation, float(action), self.steps == 4, False, info


class Fickle(Courier):
    """Takes the action as its toll, so runs on one env differ. At 2, all episodes succeed."""

    action_space = gym.spaces.Discrete(4)

    def step(self, action):
        self.toll = float(action)
        *result, info = super().step(action)
        return *result, info | ({"is_success": True} if action == 2 else {})


class Always(ActionConnector):
    """Replaces every action by this one."""

    def __init__(self, action):
        self.action = action

    def transform(self, actions):
        return np.full_like(actions, self.action)


class Lives(gym.Wrapper):
    """Plays two frames per step, ends an "episode" at each step, and adds a key of its own."""

    is_over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.is_over else (np.ones(1, np.float32), {})

    def step(self, action):
        self.env.step(action)
        observation, reward, self.is_over, _, info = self.env.step(action)
        return observation, reward, True, False, {**info, "decisions": 1}
