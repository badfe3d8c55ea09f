"""Envs that a script makes from one unregistered class are one setting only if they play alike."""

from argparse import Namespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.monitor import Monitor

from agentctl import api
from agentctl.agents.envs.factory import layers_of, reach_of
from agentctl.agents.envs.probes.given_values import given_values


class Stall(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1), gym.spaces.Discrete(2)

    def __init__(self, fee=1, table=(1,), options=None, seed=0, api_key="", log_dir="", start=0):
        twice = 2 * fee
        self.cost, self.table = twice, table
        self.options = options or Namespace(tax=0)
        self.noise = np.random.default_rng(seed).normal(0, fee)
        self.api_key = api_key
        self.log_dir = log_dir
        self.day, self.visits = start, [start]

    def reset(self, *, seed=None, options=None):
        self.day = self.np_random.integers(10**9)
        visits = self.visits
        visits.append(self.day)
        return np.zeros(1, np.float32), {"login": self.api_key, "log": self.log_dir}

    def step(self, action):
        tax = self.options["tax"] if isinstance(self.options, dict) else self.options.tax
        reward = self.noise - self.cost - tax + len(self.table) + self.day
        return np.zeros(1, np.float32), reward, True, False, {}


def inputs_of(env):
    env.reset()
    layers = layers_of(env)
    return given_values(layers, reach_of(layers))


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({"fee": 1}, {"fee": 2}, "cost"),
        ({"table": np.zeros(2000)}, {"table": np.eye(1, 2000, 1000)[0]}, "table"),
        (*({"table": pd.DataFrame({"p": [p], "tags": [[]]})} for p in (1, 2)), "table"),
        ({"options": {"tax": 1}}, {"options": {"tax": 2}}, "options"),
        ({"options": Namespace(tax=1)}, {"options": Namespace(tax=2)}, "options"),
        ({"options": {"tax": 1, "lr": 1}}, {"options": {"tax": 1, "lr": 2}}, None),
        ({"options": Namespace(tax=1, lr=1)}, {"options": Namespace(tax=1, lr=2)}, None),
        ({"seed": 0}, {"seed": 1}, None),
        ({"api_key": "one"}, {"api_key": "two"}, None),
        ({"log_dir": "one"}, {"log_dir": "two"}, None),
        ({"table": "/one/prices.csv"}, {"table": "/two/prices.csv"}, None),
    ],
)
def test_only_arguments_that_shape_the_episodes_count(first, second, name):
    one, other = inputs_of(Stall(**first)), inputs_of(Stall(**second))
    differing = [key for key in one | other if one.get(key) != other.get(key)]
    assert differing == [f"attribute {name}"] * bool(name)


def test_wrappers_count_with_their_arguments_unless_they_only_watch():
    clipped = [inputs_of(gym.wrappers.ClipReward(Stall(), 0, high)) for high in (1, 1, 2)]
    assert inputs_of(Monitor(Stall())) == inputs_of(Stall()) != clipped[0]
    assert clipped[0] == clipped[1] != clipped[2]


def test_a_loop_over_arguments_and_seeds_gives_a_setting_for_each_argument():
    with api.open_run("loop"):
        for fee, seed in [(1, 0), (1, 1), (2, 0)]:
            model = A2C("MlpPolicy", Stall(fee, seed=seed), seed=seed)
            model.learn(5, callback=api.RecordingCallback())
    runs = api.list_runs(outer="loop", reverse=True)
    first, second, third = (run.spec["environment"] for run in runs)
    assert first == second != third
