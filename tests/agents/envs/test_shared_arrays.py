"""Envs and connectors that write into what they are given, or hand out one array many times."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import each, same_weights, weights

from agentctl import api
from agentctl.agents.envs.values import copied
from agentctl.agents.envs.vector_envs import make_vector_env
from agentctl.agents.specs.recipes import EnvRecipe

UNTIDY = "habit_envs:Untidy"
pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


def outcome(cli, run):
    return cli.rewards(run), cli.rewards(run["evaluation"]), run["metrics"]["success_rate"]


@pytest.mark.parametrize("habit", ["scribbles", "reuses"])
def test_a_trace_is_that_of_a_tidy_env(cli, habit):
    traces = []
    for given in ("none", habit):
        flags = ["--env-arg", f"habit={given}", "--episodes", 2, "--trace", "t.jsonl"]
        cli.json("eval", "--baseline", "random", "--env", UNTIDY, *flags)
        traces.append([json.loads(line) for line in Path("t.jsonl").read_text().splitlines()])
    assert traces[0] == traces[1]
    assert all(step["reward"] == pytest.approx(sum(step["action"])) != 0 for step in traces[1])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fast", "stock"])
@pytest.mark.parametrize(
    ("algo", "flags"),
    [
        ("ppo", ["--connector", "prev_action_reward"]),
        ("ppo", ["--env-arg", "acts=board"]),
        ("sac", ["--set", "train_freq=16"]),
    ],
)
def test_training_and_evaluation_are_those_of_a_tidy_env(cli, engine, algo, flags):
    flags = [*flags, "--engine", engine, "--n-envs", 2]
    tidy, *others = (
        cli.train(*flags, "--env-arg", f"habit={habit}", env=UNTIDY, algo=algo)
        for habit in ("none", "scribbles", "reuses")
    )
    for run in others:
        assert same_weights(weights(run), weights(tidy))
        assert outcome(cli, run) == outcome(cli, tidy)
    assert tidy["metrics"]["success_rate"] == 1


def test_a_loaded_policy_repeats_the_evaluation(cli):
    run = cli.train("--env-arg", "habit=scribbles", "--connector", "prev_action_reward", env=UNTIDY)
    episode = cli.episodes(run["evaluation"])[0]
    policy = api.load_policy(run["id"])
    env = policy.make_env()
    (observation, _), rewards = env.reset(seed=episode["seed"]), [0.0]
    for _ in range(5):
        observation, reward, *_ = env.step(policy.act(observation, reward=rewards[-1]))
        rewards.append(reward)
    assert sum(rewards) == pytest.approx(episode["reward"], rel=1e-4)


@pytest.mark.process
def test_a_worker_keeps_the_last_observation_and_info_from_the_reset():
    endings = []
    for habit, subprocess in ((None, False), ("reuses", True)):
        envs = make_vector_env(EnvRecipe(UNTIDY, {"habit": habit}), 1, 0, subprocess=subprocess)
        envs.reset()
        infos = [envs.step(np.zeros((1, 2), np.float32))[3][0] for _ in range(6)]
        envs.close()
        assert "terminal_observation" not in infos[5]
        endings.append((infos[4]["terminal_observation"].tolist(), infos[4]["steps"].tolist()))
    assert endings[0] == endings[1]


def test_a_callback_can_keep_infos(cli):
    cli.train("--env-arg", "habit=reuses", "--callback", "habit_pieces.KeepInfos", env=UNTIDY)
    kept = sys.modules["habit_pieces"].KeepInfos.kept
    steps = [info["steps"].item() for info in kept[:7]]
    assert steps == [1, 2, 3, 4, 5, 1, 2]


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_connectors_may_work_in_place(cli, engine):
    runs = []
    for in_place in (False, True):
        names = "HalveObservations", "FlipActions", "HalveRewards"
        own = [f"habit_pieces.{name}(in_place={in_place})" for name in names]
        connectors = each("--connector", ["prev_action_reward", "frame_stack(2)", *own])
        runs.append(cli.train(*connectors, "--engine", engine, env="toy_envs:Graded"))
    assert same_weights(*map(weights, runs))
    assert cli.rewards(runs[0]["evaluation"]) == cli.rewards(runs[1]["evaluation"])


def test_a_copy_leaves_other_objects_alone_and_survives_a_cycle():
    info = {"simulator": object(), "parts": [(np.zeros(1),)]}
    info["self"] = info
    copy = copied(info)
    info["parts"][0][0][0] = 1
    assert (copy["simulator"], copy["parts"][0][0][0]) == (info["simulator"], 0)
