"""CartPole and Pendulum as slow or unreliable simulators, for `runners.py`."""

import ctypes
import os
import random
import signal
import time
from pathlib import Path

import gymnasium as gym


class Busy(gym.Wrapper):
    """A step takes 1 ms of the processor."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return self.env.step(action)


class Waiting(gym.Wrapper):
    """A step waits 0 to 10 ms."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self._random = random.SystemRandom()

    def step(self, action):
        time.sleep(self._random.uniform(0, 0.01))
        return self.env.step(action)


class Unreliable(gym.Wrapper):
    """At random steps, it takes a file from `folder`, and is killed or hangs as the name says."""

    def __init__(self, folder):
        super().__init__(gym.make("CartPole-v1"))
        self._folder, self._random = Path(folder), random.SystemRandom()

    def step(self, action):
        time.sleep(0.0005)
        for file in self._folder.iterdir() if self._random.random() < 1 / 500 else ():
            try:
                file.unlink()
            except FileNotFoundError:
                continue
            if file.name.endswith("hang"):
                ctypes.PyDLL(None).sleep(1000)
            os.kill(os.getpid(), signal.SIGKILL)
        return self.env.step(action)


class WaitingPendulum(gym.Wrapper):
    """A step waits 20 ms."""

    SECONDS = 0.02

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action):
        time.sleep(self.SECONDS)
        return self.env.step(action)
