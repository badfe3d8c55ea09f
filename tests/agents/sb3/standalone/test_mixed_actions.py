"""Actions that are a Dict or a Tuple, and discrete spaces that do not start at 0."""

import json
from dataclasses import replace
from pathlib import Path

import minari
import numpy as np
import pytest
import torch
from helpers import each, quick, same_weights, weights
from mixed_envs import SPACES, Mixed, total
from scipy import special, stats

from agentctl import api
from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.deploy.graph import AgentGraph
from agentctl.agents.deploy.onnx_check import outputs_for
from agentctl.agents.envs.values import stacked
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.models import build_model, build_pipelines, stand_in_envs
from agentctl.agents.sb3.standalone.mixed_actions import MixedDistribution
from agentctl.agents.specs.recipes import AgentRecipe

MIXED = "mixed_envs:Mixed"
MOVING = ("--set", "learning_rate=0.002")


def env_args(text):
    return each("--env-arg", text.split())


def returns_of(policy, env, seeds):
    returns = []
    for seed in seeds:
        (observation, _), reward, rewards = env.reset(seed=seed), None, []
        policy.reset()
        for _ in range(5):
            observation, reward, *_ = env.step(policy.act(observation, reward=reward))
            rewards.append(reward)
        returns.append(sum(rewards))
    return returns


def test_the_distribution_is_the_product_of_its_parts():
    row = np.array([0.5, -1, 2, 0.3, 0.1, -0.7, 0.4, -0.2])
    first, second = special.softmax(row[:3]), special.softmax(row[3:5])
    bit, normal = stats.bernoulli(special.expit(row[5])), stats.norm(row[6:], [0.5, 2])
    mixed = MixedDistribution([3, 2], 1, 2).proba_distribution(
        torch.tensor(row, dtype=torch.float32).expand(20_000, -1), torch.tensor([0.5, 2]).log()
    )
    chance = first[1] * second[0] * bit.pmf(1) * normal.pdf([0.9, -3]).prod()
    entropy = stats.entropy(first) + stats.entropy(second) + bit.entropy() + normal.entropy().sum()
    action = torch.tensor([1, 0, 1, 0.9, -3]).expand(20_000, -1)
    assert mixed.log_prob(action)[0] == pytest.approx(np.log(chance), rel=1e-5)
    assert mixed.entropy()[0] == pytest.approx(entropy, rel=1e-5)
    assert mixed.mode()[0].tolist() == pytest.approx([2, 0, 0, 0.4, -0.2])
    torch.manual_seed(0)
    means = [first @ [0, 1, 2], second[1], bit.mean(), 0.4, -0.2]
    assert mixed.sample().mean(0).tolist() == pytest.approx(means, abs=0.04)


@pytest.mark.parametrize("connectors", [[], ["rescale_actions"]])
def test_a_row_has_choices_then_bits_then_numbers_and_reaches_all_bounds(connectors):
    space = SPACES["everything"]()
    context = Context(SPACES["vector"](), space, 2, 1.0, None, False, MetricsLogger())
    pipelines = Pipelines(connectors, context)
    assert (pipelines.mixed.choices, pipelines.mixed.n_bits) == ([2, 3, 4, 2, 3], 4)
    rows = np.array([pipelines.action_space.low, pipelines.action_space.high])
    assert rows[1].tolist() == pytest.approx(
        [1, 2, 3, 1, 2, 1, 1, 1, 1, *([1, 1, 1] if connectors else [9, 0.7, 0.7])]
    )
    lowest, highest = actions = pipelines.to_env(rows)
    assert all(map(space.contains, actions))
    assert [(a["gear"], *a["arm"][1]["count"]) for a in actions] == [(-1, 1), (1, 9)]
    assert (lowest["board"].tolist(), highest["board"].sum()) == ([[0, 1], [2, 3]], 13)
    assert pipelines.mixed.undo(stacked(space, actions)) == pytest.approx(rows)


@pytest.mark.slow
def test_every_part_is_learnt(cli):
    flags = each("--set", ["n_steps=16", "batch_size=128", "n_epochs=4", "learning_rate=0.005"])
    run = cli.train(*flags, "--n-envs", 8, env="mixed_envs:Copycat", steps=2048, episodes=20)
    assert min(cli.rewards(run["evaluation"])) > 2.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "spaces", "connectors"),
    [
        ("ppo", "acts=everything", ["prev_action_reward"]),
        ("a2c", "sees=with_offset acts=everything", ["normalize", "rescale_actions"]),
        ("ppo", "sees=image acts=no_numbers", []),
        ("recurrent_ppo", "sees=offset acts=pair", []),
        ("dqn", "sees=with_offset acts=offset", ["normalize"]),
        ("ppo", "sees=offset_board acts=offset_board", []),
    ],
)
def test_a_model_acts_alike_wherever_it_is_used(cli, algo, spaces, connectors):
    flags = [*env_args(spaces), *each("--connector", connectors), *MOVING, "--n-envs", 2]
    run = cli.train(*flags, env=MIXED, algo=algo, steps=32, episodes=3)
    policy, seed = api.load_policy(run["id"]), run["evaluation"]["seed"]
    played = returns_of(policy, policy.make_env(), range(seed, seed + 3))
    assert played == pytest.approx(cli.rewards(run["evaluation"]), abs=1e-4)
    sampling = ["eval", "--from", run["id"], "--episodes", 3, "--stochastic", "--n-envs"]
    alone, together = (cli.rewards(cli.json(*sampling, width)) for width in (1, 3))
    assert alone == pytest.approx(together, abs=1e-4)
    assert alone != pytest.approx(played) or algo == "dqn"
    assert cli.json("export", run["id"], "-o", "policy.onnx")["checked_steps"] == 250


def test_onnx_has_an_output_for_each_part(cli):
    cli.train(*env_args("acts=no_numbers"), env=MIXED, algo="a2c", steps=5, episodes=0)
    assert cli.json("export", "last", "-o", "policy.onnx")["outputs"] == {
        "action.gear": "int64[batch]",
        "action.lights": "int8[batch, 2]",
    }


@pytest.mark.parametrize("acts", ["no_numbers", "offset"])
def test_the_check_of_an_export_scores_the_envs_own_actions(acts):
    env, agent = Mixed(acts=acts), AgentRecipe("a2c", "MlpPolicy", 1, {"policy_kwargs": {}})
    agent = replace(agent, converts_dtypes=True)
    pipelines = build_pipelines(agent, env, 1, None, MetricsLogger(), training=False)
    policy = build_model(agent, stand_in_envs(agent, pipelines), "cpu").policy
    graph = AgentGraph(env, pipelines, policy, uses_masks=False)
    # Without any input, a new network finds all actions equally likely.
    action = outputs_for(graph, pipelines.to_env(np.array([pipelines.action_space.sample()]))[0])
    score = graph.score({"observation": np.zeros(3, np.float32)}, action)
    assert np.exp(-score) == pytest.approx(12 if acts == "no_numbers" else 3)


def test_a_trace_and_a_dataset_hold_the_envs_own_actions(cli):
    cli.train(env=MIXED, algo="a2c", steps=5, episodes=0)
    outputs = ["--dataset", "demos", "--trace", "steps.jsonl", "--episodes", 1]
    cli.json("eval", "--from", "last", "--stochastic", *outputs)
    (episode,) = minari.MinariDataset("demos/data")
    steps = map(json.loads, Path("steps.jsonl").read_text().splitlines())
    assert [step["action"]["gear"] for step in steps] == episode.actions["gear"].tolist()
    assert episode.actions["board"].shape == (5, 2, 2)


@pytest.mark.slow
def test_a_batch_takes_them(cli):
    run = cli.train("--n-envs", 2, *MOVING, env="mixed_envs:batch", episodes=3)
    policy, seed = api.load_policy(run["id"]), run["evaluation"]["seed"]
    played = returns_of(policy, Mixed(), range(seed, seed + 3))
    assert played == pytest.approx(cli.rewards(run["evaluation"]), abs=1e-4)


@pytest.mark.process
def test_workers_take_them(cli):
    local, apart = (
        cli.train("--n-envs", 2, *flags, env=MIXED, episodes=0) for flags in ([], ["--subprocess"])
    )
    assert same_weights(weights(local), weights(apart))


@pytest.mark.parametrize("env", [MIXED, "mixed_envs:batch", "mixed_envs:Pair"])
def test_the_random_baseline_plays_them(cli, env):
    space = SPACES["everything"]()
    space.seed(0)
    usual = 5 * np.mean([total(space.sample()) for _ in range(100)]) * (1 + env.endswith("Pair"))
    run = cli.json("eval", "--baseline", "random", "--env", env, "--episodes", 8)
    assert run["reward"] == pytest.approx(usual, rel=0.15)


def test_masks_count_from_the_start_of_a_space_and_do_not_reach_mixed_actions(cli):
    masked = "mixed_envs:WithMasks"
    run = cli.train(*env_args("acts=offset"), env=masked, algo="maskable_ppo", steps=32)
    assert 0 < sum(cli.rewards(run)) < 30
    (note,) = cli.train(*env_args("acts=pair"), env=masked, steps=32)["notes"]
    assert "masks are ignored" in note
    assert cli.json("eval", "--baseline", "random", "--env", masked, *env_args("acts=pair"))["id"]


@pytest.mark.parametrize("spaces", ["acts=whole", "sees=offset acts=offset"])
def test_the_fast_engine_covers_whole_numbers_for_one_agent_or_several(cli, spaces):
    for env in MIXED, "mixed_envs:Pair":
        run = cli.train(*env_args(spaces), env=env, steps=32, episodes=1)
        assert (run["engine"], run["spec"]["agent"]["converts_dtypes"]) == ("fast", True)


@pytest.mark.parametrize(
    ("algo", "flags", "said"),
    [
        ("sac", [], "a Dict of them. Try --algo ppo, a2c."),
        ("trpo", env_args("acts=pair"), "a Tuple of them. Try --algo ppo, a2c."),
        ("ppo", env_args("acts=unbounded"), "finite action bounds"),
        ("ppo", env_args("acts=with_text"), "No SB3 algorithm takes them"),
        ("ppo", ["--set", "use_sde=True"], "use_sde needs actions that are one Box"),
        ("ppo", ["--policy", "stable_baselines3.ppo.MlpPolicy"], "has to derive from"),
        ("ppo", [*env_args("acts=no_numbers"), "--connector", "rescale_actions"], "(Box) parts"),
    ],
)
def test_what_cannot_work_is_refused(cli, algo, flags, said):
    assert said in cli.refusal(*quick(MIXED, algo), *flags)


def test_observations_that_are_not_finite_still_give_members_of_the_space(cli):
    cli.train(*env_args("acts=no_numbers"), env=MIXED, algo="a2c", steps=5, episodes=0)
    policy = api.load_policy("last")
    assert SPACES["no_numbers"]().contains(policy.act(np.full(3, np.nan)))


def test_an_env_with_other_parts_in_the_same_box_is_refused(cli, monkeypatch):
    cli.train(*env_args("acts=pair"), env=MIXED, algo="a2c", steps=5, episodes=0)
    space = SPACES["pair"]()
    monkeypatch.setitem(SPACES, "pair", lambda: type(space)(reversed(space.spaces)))
    assert "trained to give 0: Discrete[3], 1: Box[2]" in cli.refusal("eval", "--from", "last")


def test_a_model_that_has_learnt_without_offsets_does_not_go_on_with_them(cli):
    cli.train("--env-arg", "acts=discrete", algo="a2c", steps=5, episodes=0)
    assert "start at 0" in cli.refusal("train", "sb3", "--from", "last", *env_args("acts=offset"))
