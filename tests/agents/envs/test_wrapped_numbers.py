"""Rewards and flags that come in an array, a tensor or a list."""

import numpy as np
import pytest
import torch

from agentctl import api

WRAPPED = "habit_envs:Wrapped"
pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


def baseline(wrapping):
    flags = ["--env-arg", f"wrapping={wrapping}", "--episodes", 1]
    return "eval", "--baseline", "random", "--env", WRAPPED, *flags


@pytest.mark.parametrize(
    "wrapping", ["array", "matrix", "no_axes", "list", "half", "tensor", "tensor_row"]
)
def test_the_number_inside_counts(cli, wrapping):
    (episode,) = cli.episodes(cli.json(*baseline(wrapping), "--trace", "t.jsonl"))
    assert (episode["reward"], episode["length"], episode["ended_by"]) == (5, 5, "terminated")


@pytest.mark.parametrize(
    "flags",
    [
        ["--engine", "fast"],
        ["--engine", "stock"],
        ["--wrapper", "habit_envs.ArrayRewards", "--env-arg", "wrapping=tensor_row"],
    ],
)
def test_it_trains(cli, flags):
    run = cli.train(*flags, env=WRAPPED)
    assert (run["metrics"]["mean_reward"], run["reward"]) == (5, 5)


def test_a_policy_takes_a_wrapped_reward(cli):
    run = cli.train("--connector", "prev_action_reward", "--env-arg", "acts=vector")
    policy, observation, actions = api.load_policy(run["id"]), np.zeros(3), []
    for reward in (2.0, np.array([2.0]), torch.tensor([2.0])):
        policy.reset()
        policy.act(observation)
        actions.append(policy.act(observation, reward=reward).tolist())
    assert actions == [actions[0]] * 3


@pytest.mark.parametrize(
    ("wrapping", "message"),
    [("pair", "one value for the reward, and this one has 2"), ("nothing", "a number, not None")],
)
def test_what_is_no_number_is_named(cli, wrapping, message):
    assert message in cli.json(*baseline(wrapping), status=1)["error"].splitlines()[-1]
