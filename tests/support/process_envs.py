"""Envs that start processes, handle signals or hold a lock."""

import fcntl
import multiprocessing
import os
import signal
import time
from pathlib import Path

from fault_envs import OwnSimulator
from gymnasium.envs.classic_control import CartPoleEnv
from toy_envs import Toy


class Gated(CartPoleEnv):
    """Waits at its 40th step, for as long as the file `gate` is there."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 40 and os.access("gate", os.F_OK):
            os.close(os.open(f"waiting-{os.getpid()}", os.O_CREAT))
            while os.access("gate", os.F_OK):
                time.sleep(0.01)
        return super().step(action)


class Simulators(OwnSimulator):
    """At each reset it starts and ends a program, and a fork of itself where it may."""

    length = 32

    def begin(self):
        super().__init__()
        if not multiprocessing.current_process().daemon:
            fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
            fork.start()
            fork.terminate()
            fork.join(2)
            assert fork.exitcode == -signal.SIGTERM


class Licensed(Toy):
    """Only one of these can be open at a time."""

    def __init__(self):
        self.lock = os.open("licence", os.O_CREAT)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise
        super().__init__()

    def close(self):
        os.close(self.lock)


class OwnHandler(Toy):
    def __init__(self):
        super().__init__()
        signal.signal(signal.SIGUSR1, lambda *_: Path("handled").touch())

    def step(self, action):
        os.kill(os.getpid(), signal.SIGUSR1)
        return super().step(action)
