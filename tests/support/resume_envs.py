"""Envs that keep their state in every kind of place, and a wrapper that stops a run."""

import os
import random
import signal
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toy_envs import Graded

from agentctl.agents.specs.evaluation import PERIODIC_EVALUATION_SEED


class Tripwire(gym.Wrapper):
    """Trips once at each of its steps in `at`, in training or else in evaluation.

    It then raises, or sends a signal to the process that the file `pid` names, or to its own.
    """

    def __init__(self, env, at, how="SIGINT", in_evaluation=False):
        super().__init__(env)
        self.at, self.how, self.in_evaluation, self.count = at, how, in_evaluation, 0

    def step(self, action):
        self.count += 1
        if self.count in self.at and self._is_armed():
            if self.how == "raise":
                raise RuntimeError("tripped")
            pid = int(Path("pid").read_text()) if Path("pid").exists() else os.getpid()
            os.kill(pid, getattr(signal, self.how))
        return self.env.step(action)

    def _is_armed(self):
        if (0 <= self.np_random_seed - PERIODIC_EVALUATION_SEED < 100) != self.in_evaluation:
            return False
        try:
            Path(f"tripped-{self.count}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


class Walk(gym.Env):
    """A walk with noise, whose position is in `self.state`."""

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Discrete(2)
        self.episodes = 0

    def noise(self):
        return self.np_random.normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        self.t, self.state = 0, np.array([self.noise() + self.episodes], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.t += 1
        self.state += action - 0.5 + self.noise()
        return self.state.copy(), -abs(float(self.state[0])), False, self.t >= 13, {}


class GlobalWalk(Walk):
    def noise(self):
        return np.random.normal() + random.random()


class OwnGenerator(Walk):
    """It has a generator of its own, and a part that cannot be saved."""

    def __init__(self):
        super().__init__()
        self.rng, self.simulator = random.Random(1), threading.Lock()

    def noise(self):
        return self.rng.random()


class Adaptor(gym.Env):
    """It holds another env, and shares a dict with a function."""

    def __init__(self):
        self.inner = gym.make("CartPole-v1", max_episode_steps=7)
        self.observation_space = self.inner.observation_space
        self.action_space = self.inner.action_space
        stats = self.stats = {"episodes": 0}
        self.bonus = lambda: stats["episodes"] % 3

    def reset(self, *, seed=None, options=None):
        self.stats["episodes"] += 1
        return self.inner.reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = self.inner.step(action)
        return observation, reward + self.bonus(), *rest


class Sealed(Walk):
    """Its noise comes from an iterator, which can be neither saved nor replayed."""

    def __init__(self):
        super().__init__()
        self.draws = iter(np.random.default_rng(0).normal(size=10_000))

    def noise(self):
        return next(self.draws)


class Telling(gym.Env):
    """All its state is in an iterator, and it offers that state."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.load_state({"left": 10_000})

    def state(self):
        return {"left": self.ticks.__length_hint__()}

    def load_state(self, state):
        self.ticks = iter(range(state["left"], 0, -1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        tick = next(self.ticks)
        return np.array([tick % 7 / 7], np.float32), float(action), tick % 11 == 0, False, {}


class Forgetful(Telling):
    def state(self):
        raise KeyError("left")


class Reach(gym.Env):
    """A goal env for HER, whose reward needs the step's info."""

    def __init__(self):
        point = spaces.Box(-9, 9, (1,))
        parts = dict.fromkeys(["observation", "achieved_goal", "desired_goal"], point)
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Box(-1, 1, (1,))

    def compute_reward(self, achieved, desired, infos):
        return -np.abs(achieved - desired)[..., 0] - [info.get("effort", 0) for info in infos]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.at, self.goal) = 0, self.np_random.uniform(-1, 1, (2, 1)).astype("f4")
        return self._observe(), {}

    def step(self, action):
        self.t, self.at = self.t + 1, self.at + action
        info = {"effort": abs(action[0])}
        reward = self.compute_reward(self.at, self.goal, [info])[0]
        return self._observe(), float(reward), False, self.t >= 7, info

    def _observe(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}


class Pictures(Graded):
    def __init__(self):
        super().__init__(sees="image")
