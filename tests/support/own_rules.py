"""Baselines as users write them, good and bad, and an env whose best play is known."""

import copy
import random

import gymnasium as gym
import numpy as np

CALLS = 0


class Market(gym.Env):
    """Pays the action times a price, for 4 steps. `dice` says what draws the prices."""

    observation_space = gym.spaces.Box(-9, 9, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, dice="own", remembers=False):
        self.dice, self.remembers, self.bonus = dice, remembers, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.bonus = 0, self.bonus + self.remembers
        return self._next()

    def step(self, action):
        reward = float(action[0]) * self.price + self.bonus
        self.hour += 1
        observation, info = self._next()
        return observation, reward, self.hour >= 4, False, info

    def _next(self):
        dice = {"own": self.np_random, "global": np.random}.get(self.dice)
        self.price = float((dice or np.random.default_rng()).normal())
        observation = np.array([self.price, self.hour], np.float32)
        return observation, {"price": self.price, "meter": {"hour": self.hour}, "word": "x"}


def by_observation(observation, size=1.0):
    return size * np.sign(observation[0])


def by_info(observation, info):
    assert info.keys() == {"price", "meter", "word"}
    return np.sign(info["price"])


def by_env(env, observation):
    assert env.unwrapped.price == env.price
    return [np.sign(env.price)]


def looks_ahead(observation, env):
    return max((-1, 1), key=lambda action: copy.deepcopy(env).step(np.array([action]))[1])


def throws_dice(observation, env):
    return np.sign(env.price) + 0 * np.random.normal() * random.random()


def noisy(observation, rng, env):
    return rng.normal() + np.random.normal() + random.random() + env.action_space.sample()


class FirstOnly:
    def __init__(self, env, size=1.0):
        self.size = size * env.action_space.high

    def reset(self):
        self.is_first = True

    def act(self, observation):
        was_first, self.is_first = self.is_first, False
        return was_first * self.size * np.sign(observation[0])


class Counts:
    """Plays 1 in an episode's first step alone."""

    steps = 0

    def __call__(self, observation):
        self.steps += 1
        return self.steps == 1


def counts_for_ever(observation):
    global CALLS
    CALLS += 1
    return CALLS % 3 == 0


def steps(observation, env):
    env.step([1])


def sets(observation, env):
    env.price = 5


def steps_beneath(observation, env):
    env.unwrapped.step([1])
    return 1


def cheats(observation, env):
    env.unwrapped.price = 5.0
    return 1


def returns(observation, value, api_key=None):
    return value


def first_legal(observation, action_masks):
    return action_masks.argmax()


def last_legal(observation, action_masks, agent, env, info):
    assert agent == env.agent_selection
    return action_masks.nonzero()[0][-1]


def needs(observation, threshold):
    return 0


def only_env(env):
    return 0
