"""Envs, wrappers and callbacks for trainings that are judged on another env than their own."""

import os
import random
from enum import Enum
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback


class Level(gym.Env):
    """Pays `level` for each of two steps, so that a reward tells which env it is from."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, level=1, length=2, width=1, api_token=None):
        self.observation_space = gym.spaces.Box(0, 1, (width,))
        self.level, self.length, self.extras, self.reports = level, length, {"bonus": 0}, 0
        self.weights, self.mode = np.zeros(1, np.float32), None
        if api_token:
            self.level = len(api_token)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = (options or {}).get("time", 0)
        self.level = (options or {}).get("level", self.level)
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.time += 1
        reward = (
            self.level + self.extras["bonus"] + float(self.weights[0]) + (self.mode is Mode.HARD)
        )
        observation = np.zeros(self.observation_space.shape, np.float32)
        return observation, reward, self.time == self.length, False, {}

    def set_level(self, level):
        self.level = level

    def harder(self):
        self.level += 1

    def set_extra(self, name, value):
        self.extras[name] = value

    def report(self):
        self.reports += 1
        return self.level

    def write_log(self):
        with Path("log.txt").open("a") as log:
            log.write("x")


class Mode(Enum):
    HARD = 1


class Paid(gym.Wrapper):
    """Adds to the env's own reward, which is the one that counts."""

    def __init__(self, env, bonus):
        super().__init__(env)
        env.unwrapped.extras["bonus"] += bonus


class RandomGravity(gym.Wrapper):
    def __init__(self, env, is_factor=False):
        super().__init__(env)
        self.generator, self.nominal = np.random.default_rng(), env.unwrapped.g if is_factor else 10

    def reset(self, **arguments):
        self.unwrapped.g = self.nominal * self.generator.uniform(0.5, 1.5)
        return self.env.reset(**arguments)


class Knobs(gym.Wrapper):
    """Sets the level at once, or at the next reset, or draws it at each reset."""

    ordered = most = 0

    def knob(self, level):
        self.unwrapped.level = level

    def order(self, level):
        self.ordered = level

    def spread(self, most):
        self.most = most

    def reset(self, **arguments):
        result = self.env.reset(**arguments)
        if self.ordered or self.most:
            self.unwrapped.level = self.ordered + self.most * float(self.np_random.random())
        return result


class Unseeded(gym.Wrapper):
    """Draws the level, or a factor for it, with generators that no seed reaches."""

    def __init__(self, env, is_factor=False):
        super().__init__(env)
        self.is_factor = is_factor

    def reset(self, **arguments):
        draw = np.random.default_rng().random() + random.Random().random()
        self.unwrapped.level = draw * (self.unwrapped.level if self.is_factor else 1)
        return self.env.reset(**arguments)


class Noisy(Level):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + np.random.default_rng().normal(), *rest


class Fragile(gym.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, abs(action[0]) > 1, truncated, info


class Gravity(BaseCallback):
    """Raises the pendulum's gravity from 2 to 10 within so many steps."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def _on_step(self):
        self.training_env.set_attr("g", min(2 + 8 * self.num_timesteps / self.steps, 10.0))
        return True


class Lessons(BaseCallback):
    """Does one thing to the envs after each rollout."""

    def __init__(self, way, stop_at=0):
        super().__init__()
        self.way, self.stop_at, self.count = way, stop_at, 0

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.count += 1
        if self.count == self.stop_at and not Path("stopped").exists():
            Path("stopped").touch()
            os.kill(os.getpid(), 2)
        envs = self.training_env
        envs.env_method("report")
        match self.way:
            case "method":
                envs.env_method("set_level", np.int64(self.count + 1))
            case "adding":
                envs.env_method("harder")
            case "inside":
                envs.env_method("set_extra", "bonus", self.count)
            case "array":
                envs.set_attr("weights", np.full(1, self.count, np.float32))
            case "enum":
                envs.set_attr("mode", Mode.HARD)
            case "direct":
                for env in envs.envs:
                    env.unwrapped.level = self.count + 1
            case "log":
                envs.env_method("write_log")
                envs.set_attr("reports", self.count)
            case "object":
                envs.set_attr("teacher", object())
            case "secret":
                # In parts, since an export refuses source that holds a secret.
                parts = ["https://me:", "hunter2" * 2, "@localhost/"]
                envs.env_method("set_extra", "url", "".join(parts))
            case "knob" | "order" | "spread":
                envs.env_method(self.way, self.count + 1)
            case "options":
                envs.set_options({"level": self.count + 1})
                envs.reset()
            case "reset":
                envs.env_method("reset", options={"level": self.count + 1})
            case "head start":
                envs.env_method("reset", options={"time": 1})
            case "by rate":
                envs.env_method("set_level", self.model.gamma)


class Swap(BaseCallback):
    """Has the env pay for action 0 and the model take it, and after a step both turn to 1."""

    def __init__(self, at):
        super().__init__()
        self.at = at

    def _on_step(self):
        self.training_env.set_attr("paid", int(self.num_timesteps > self.at))
        return True

    def _on_rollout_end(self):
        bias = self.model.policy.action_net.bias.data
        bias[0], bias[1] = (-9, 9) if self.num_timesteps > self.at else (9, -9)


class Choice(Level):
    paid = -1

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (10.0, 1.0)[action] * (action == self.paid), *rest


@cache
def prices(split):
    return np.loadtxt(f"{split}.csv", ndmin=1)


@cache
def fee():
    return float(Path("fee.txt").read_text())


def battery(split):
    return Level(level=float(prices(split).sum()) - fee())
