"""Envs that crash, hang or raise on request, and tell what they were asked to do."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from game_envs import Relay, Solo
from stable_baselines3.common.callbacks import BaseCallback

from agentctl.api import RewardConnector


class Counting(gym.Env):
    """It sees its step in the episode, and pays 1. `faults` is like "kill,hang": once each."""

    observation_space = gym.spaces.Box(0, 100, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, faults="", at=7, length=10, sleep=0.0, helper=False):
        self.faults, self.at, self.length, self.sleep = faults.split(","), at, length, sleep
        self.helper, self.total_steps, self.level = helper, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        self.total_steps += 1
        time.sleep(self.sleep)
        if self.total_steps == self.at:
            self._misbehave()
        return np.float32([self.t]), 1.0 + self.level, self.t >= self.length, False, {"t": self.t}

    def _misbehave(self):
        for number, fault in enumerate(filter(None, self.faults)):
            try:
                Path(f"fault-{number}").touch(exist_ok=False)
            except FileExistsError:
                continue
            pids = [os.getpid()]
            if self.helper:
                pids.append(
                    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"]).pid
                )
            Path(f"fault-{number}").write_text(" ".join(map(str, pids)))
            return FAULTS[fault]()
        return None


class CountingAlone(Solo):
    """`Counting` as a PettingZoo env."""

    def __init__(self, **arguments):
        self.env = Counting(**arguments)


class GlobalRelay(Relay):
    """It draws from its process's global generator."""

    def _observe(self, agents):
        self.rng = np.random.default_rng(np.random.randint(1000))
        return super()._observe(agents)


class SeasonalRelay(Relay):
    """Each episode pays more than the one before."""

    season = 0

    def reset(self, seed=None, options=None):
        self.season += 1
        return super().reset(seed, options)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {agent: paid * self.season for agent, paid in rewards.items()}, *rest


FAULTS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "segfault": lambda: (__import__("faulthandler").disable(), ctypes.string_at(0)),
    # Without letting go of the interpreter's lock, so that no thread of the runner can help.
    "hang": lambda: ctypes.PyDLL(None).sleep(99),
    "raise": lambda: 1 / 0,
}


class Levelling(BaseCallback):
    """A curriculum that works between rollouts."""

    def _on_step(self):
        """SB3 requires it."""
        return True

    def _on_rollout_end(self):
        levels = self.training_env.get_attr("level")
        self.training_env.set_attr("level", levels[-1] + 1, indices=[len(levels) - 1, 0])
        self.logger.record("curriculum/episodes", len(self.model.ep_info_buffer))


class PayByInfo(RewardConnector):
    def transform(self, step):
        told = np.float32([info["t"] for info in step.infos])
        return step.rewards + told * step.actions + step.observations[:, 0]
