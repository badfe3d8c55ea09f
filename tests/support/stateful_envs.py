"""Envs whose episodes depend on each other, each through another place."""

import argparse
import ctypes
import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
from fault_envs import Plain
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.callbacks import BaseCallback

from agentctl.api import ObservationConnector

# Each env that was made, for tests to count.
MADE = []


class Forgets(Plain):
    """Pays what its seed draws. Its log and its count matter to no episode."""

    length = 3

    def __init__(self):
        MADE.append(self)
        self.history, self.total_steps = [], 0

    def begin(self):
        self.pay = self.np_random.uniform()

    def reward(self, action):
        self.history.append(action)
        self.total_steps += 1
        return self.pay


class Levels(Forgets):
    """Moves up a level at the end of about every fourth episode, and pays the level too."""

    level = 0

    def reward(self, action):
        if self.t == self.length and self.pay < 0.25:
            self.level += 1
        return self.pay + self.level


class OnItsClass(Plain):
    played = 0

    def begin(self):
        OnItsClass.played += 1
        self.pay = OnItsClass.played


def next_number(numbers=[]):  # noqa: B006
    numbers += [1]
    return len(numbers)


class InADefault(Plain):
    def begin(self):
        self.pay = next_number()


class InAnIterator(Plain):
    def __init__(self):
        self.numbers = itertools.count(1)

    def begin(self):
        self.pay = next(self.numbers)


class InAFile(Plain):
    length = 4

    def begin(self):
        Path("clock").write_text("")

    def reward(self, action):
        with Path("clock").open("a") as clock:
            clock.write(".")
        return len(Path("clock").read_text())


class Counting(gym.Wrapper):
    """Lets each episode last one step longer than the one before."""

    resets = 0

    def reset(self, **arguments):
        self.resets, self.t = self.resets + 1, 0
        return self.env.reset(**arguments)

    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        self.t += 1
        return observation, reward, self.t == self.resets, False, info


class Heavy(Forgets):
    def __init__(self):
        super().__init__()
        self.prices = np.zeros(10**6)


class GlobalDraws(Plain):
    length = 5

    def reward(self, action):
        return np.random.uniform()


LIBC = ctypes.CDLL(None)


class InC(Plain):
    """Its simulator is the C library's one generator."""

    length = 10

    def begin(self):
        LIBC.srand(int(self.np_random.integers(1000)))

    def reward(self, action):
        return float(action == LIBC.rand() % 2)


STEPS_SEEN = 0


class Annealing(BaseCallback):
    def _on_step(self):
        global STEPS_SEEN
        STEPS_SEEN += 1
        self.model.ent_coef = 1 / STEPS_SEEN
        return True


class CountsInADict(Plain):
    observation_space = Dict(count=Box(0, 100, (1,), np.uint8), share=Box(0, 1, (1,)))
    length = 20

    def observe(self):
        count = self.np_random.integers(101, size=1, dtype=np.uint8)
        return {"count": count, "share": np.float32(count / 100)}


class StrictOrders(Plain):
    action_space, length = Box(-10, 10, (2,), np.int32), 5

    def reward(self, action):
        assert self.action_space.contains(action)
        return float(action.sum())


class SeesFractions(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        seen = self.model.rollout_buffer.observations
        assert np.any((seen["count"] if isinstance(seen, dict) else seen) % 1)


class Shares(gym.ObservationWrapper):
    """Scales its observations, and forgets to say so in its space."""

    def observation(self, observation):
        return observation / 100.5


class SharesToo(ObservationConnector):
    def transform(self, observations):
        return observations / 100.5


class HooksLate(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 10:
            self.model.policy.value_net.register_forward_hook(lambda net, given, values: values * 2)
        return True


class InAList(Plain):
    def __init__(self):
        self.solved = []

    def reward(self, action):
        if action:
            self.solved.append(action)
        return len(self.solved)


class Picky(Plain):
    def begin(self):
        assert self.np_random_seed < 1000


class Decays(BaseCallback):
    def _on_step(self):
        self.model.policy.optimizer.param_groups[0]["eps"] *= 1.05
        return True


class Tally:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count


TALLY, SETTINGS, ORDERS = Tally(), argparse.Namespace(level=0), list(range(1, 20_001))


class InAnObject(Plain):
    def __init__(self):
        self.tally = Tally()

    def begin(self):
        self.pay = self.tally.add()


class InSlots(Plain):
    def begin(self):
        self.pay = TALLY.add()


class InANamespace(Plain):
    def begin(self):
        SETTINGS.level += 1
        self.pay = SETTINGS.level


class InALongQueue(Plain):
    def begin(self):
        self.pay = ORDERS.pop(0)
