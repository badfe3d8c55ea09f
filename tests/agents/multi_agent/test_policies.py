"""Naming a PettingZoo env, grouping its agents into policies, and using what comes of it."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from game_envs import NIM, RELAY, TUG, policy_weights
from helpers import each, folder_of, quick, same_weights, stopping_at
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO

from agentctl import api
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.specs.multi_agent import ALGOS, group_agents, other_sides

NOISY = ["--env-arg", "noise=0.5"]


@pytest.mark.parametrize(
    ("env", "stored"),
    [
        ("game_envs:make_nim", "game_envs:make_nim"),
        ("game_envs:Stones", "game_envs:Stones-v2"),
        ("classic/tictactoe_v3", "classic/tictactoe-v3"),
    ],
)
def test_an_env_is_named_by_function_or_id_and_its_masks_are_obeyed(cli, env, stored):
    run = cli.train(env=env, algo="maskable_ppo")
    assert (run["env"], run["status"]) == (stored, "finished")
    # Tic-tac-toe pays an illegal move -1, and its opponent nothing.
    assert set(cli.rewards(run)) == {0}
    MaskablePPO.load(folder_of(run) / "shared" / "model.zip")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], {"red": ["red_0", "red_1"], "blue_0": ["blue_0"]}),
        (["separate"], {"red_0": ["red_0"], "red_1": ["red_1"], "blue_0": ["blue_0"]}),
        (["*_0=lead", "red_*=rest"], {"lead": ["red_0", "blue_0"], "rest": ["red_1"]}),
        (["blue_0=Red"], {"Red": ["blue_0"], "red_2": ["red_0", "red_1"]}),
    ],
)
def test_the_first_rule_that_matches_names_an_agents_policy(rules, expected):
    agents = ["red_0", "red_1", "blue_0"]
    assert group_agents(agents, agents, rules, lambda a, b: a[0] == b[0]) == expected


def test_sides_are_teams_or_else_single_agents():
    assert other_sides(["red_0", "red_1", "blue_0"]) == [["blue_0"], ["red_0", "red_1"]]
    assert other_sides(["p1", "p2", "p3"]) == [["p2", "p3"], ["p1", "p3"], ["p1", "p2"]]


def test_plain_sb3_loads_each_policy_and_acts_as_the_evaluation_did(cli):
    run = cli.train(*NOISY, env=RELAY)
    cli.json("eval", "--from", run["id"], "--episodes", 1, "--trace", "steps.jsonl")
    steps = [json.loads(line) for line in Path("steps.jsonl").read_text().splitlines()]
    models = {name: PPO.load(folder_of(run) / name / "model.zip") for name in ("runner", "late")}
    policies = {agent: api.load_policy(run["id"], agent=agent) for agent in steps[2]["reward"]}
    env = policies["late"].make_env()
    observations, _ = env.reset(seed=steps[0]["seed"])
    for step in steps:
        actions = {agent: policies[agent].act(observations[agent]) for agent in env.agents}
        for agent, action in actions.items():
            plain, _ = models[agent.partition("_")[0]].predict(
                observations[agent], deterministic=True
            )
            np.testing.assert_allclose(plain, action, atol=1e-6)
            np.testing.assert_array_equal(action, step["action"][agent])
        observations, rewards, *_ = env.step(actions)
        assert {agent: step["reward"][agent] for agent in rewards} == pytest.approx(rewards)
    assert not env.agents
    with pytest.raises(api.InputError, match="Did you mean late"):
        api.load_policy(run["id"], agent="lat")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("maskable_ppo", ["n_steps=64", "batch_size=64", "learning_rate=0.01"]),
        ("dqn", ["learning_rate=0.003", "target_update_interval=200", "exploration_fraction=0.5"]),
    ],
)
def test_self_play_learns_to_leave_four_stones(cli, algo, settings):
    run = cli.train(*each("--set", settings), "--n-envs", 4, env=NIM, algo=algo, steps=12_000)
    policy = api.load_policy(run["id"], agent="first")
    for stones in (1, 2, 3, 5, 6, 7):
        mask = np.arange(3) < stones
        assert policy.act(stones, info={"action_mask": mask}) + 1 == stones % 4
    if algo == "dqn":
        assert (
            DQN.load(folder_of(run) / "shared" / "model.zip").predict(6, deterministic=True)[0] == 1
        )
        for engine in ("fast", "stock"):
            sampled = cli.json("eval", "--from", run["id"], "--stochastic", "--engine", engine)
            assert sampled["metrics"]["win_rate/first"] > 0.7


DRIFTING = each("--set", ["noise_type=ornstein-uhlenbeck", "noise_std=0.5"])
PRIORITIZED_RETURNS = ["--replay", "prioritized", "--set", "n_steps=3"]
CONNECTED = each("--connector", ["flatten", "normalize", "prev_action_reward", "scale_reward"])


@pytest.mark.parametrize(
    ("env", "algo", "flags"),
    [
        (RELAY, "ppo", [*NOISY, *CONNECTED, "--set", "n_steps=7"]),
        (NIM, "maskable_ppo", ["--past-opponents", 0.5, "--set", "n_steps=7"]),
        (NIM, "dqn", ["--opponent", "random", "--set", "n_steps=2", "--set", "buffer_size=20"]),
        ("mpe2:mpe/simple_adversary-v3", "ppo", ["--set", "n_steps=7"]),
        (NIM, "dqn", ["--replay", "prioritized", "--set", "buffer_size=20"]),
        (TUG, "a2c", ["--set", "use_sde=true", "--policy-map", "separate"]),
        (TUG, "td3", [*DRIFTING, "--past-opponents", 0.5, "--set", "learning_starts=60"]),
        (TUG, "tqc", ["--opponent", "random", "--set", "use_sde=true", "--set", "train_freq=3"]),
        (RELAY, "sac", [*NOISY, "--opponent", "late=random", *PRIORITIZED_RETURNS]),
        (NIM, "recurrent_ppo", ["--past-opponents", 0.5, "--set", "n_steps=7"]),
        (NIM, "qrdqn", ["--opponent", "random", "--replay", "prioritized"]),
        ("mixed_envs:Pair", "ppo", ["--env-arg", "sees=image", "--set", "n_steps=7"]),
    ],
)
def test_a_resumed_run_and_a_rerun_have_the_weights_of_an_unbroken_one(cli, env, algo, flags):
    flags = [*flags, "--n-envs", 2, "--eval-every", 20]
    whole = cli.train(*flags, env=env, algo=algo, steps=112)
    with stopping_at(42):
        stopped = cli.train(*flags, env=env, algo=algo, steps=112, status=130)
    rest = cli.json("resume", stopped["id"])
    assert "Not restored" not in " ".join(rest["notes"])
    for name in ("final", "best"):
        assert same_weights(policy_weights(rest, name), policy_weights(whole, name))
    assert cli.rewards(stopped) + cli.rewards(rest) == cli.rewards(whole)
    verdict = cli.json("rerun", whole["id"])["rerun"]
    assert (verdict["same_weights"], verdict["same_rewards"]) == (True, True)
    other = cli.train(*flags, "--seed", 1, env=env, algo=algo, steps=112)
    assert not same_weights(policy_weights(other), policy_weights(whole))


def test_an_env_that_cannot_be_restored_starts_new_episodes_and_says_so(cli):
    with stopping_at(30):
        flags = *NOISY, "--env-arg", "is_opaque=true", "--set", "n_steps=6"
        stopped = cli.train(*flags, env=RELAY, status=130)
    rest = cli.json("resume", stopped["id"])
    assert "Not restored: the episodes that were under way" in rest["notes"][0]
    assert "Relay.lock cannot be saved" in rest["notes"][0]
    assert (rest["status"], rest["metrics"]["training_step_count"]) == ("finished", 66)


def test_a_shared_policy_can_be_trained_on_as_separate_ones(cli):
    parent = cli.train(env=NIM, algo="maskable_ppo")
    flags = "--policy-map", "separate", "--set", "learning_rate=0"
    child = cli.json("train", "sb3", "--from", parent["id"], *flags)
    before, after = policy_weights(parent), policy_weights(child)
    assert len(after) == 2 * len(before)
    assert all(before[f"shared/{key.partition('/')[2]}"].equal(after[key]) for key in after)


@pytest.mark.process
def test_an_evaluation_makes_a_video_and_can_be_cut_off(cli):
    flags = "--baseline", "random", "--env", RELAY, "--episodes", 2
    run = cli.json("eval", *flags, "--max-steps", 3, "--video", "relay.gif")
    assert [(e["reward"], e["ended_by"]) for e in cli.episodes(run)] == [(113, "capped")] * 2
    assert Path("relay.gif").read_bytes().count(b"\x21\xf9\x04") == 4


def test_plain_ppo_is_told_that_it_ignores_masks(cli):
    assert "ppo ignores the env's action masks" in cli.train(env="classic/tictactoe-v3")["notes"][0]
    assert not cli.train(env=RELAY)["notes"]


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        (RELAY, ["--policy-map", "*=all"], "all cannot play both runner_0 and late"),
        (RELAY, ["--policy-map", "walker*=a"], "'walker*' matches none of the agents runner_0,"),
        (RELAY, ["--policy-map", "late=../x"], "a policy's name has up to"),
        (RELAY, ["--policy-map", "late"], "expected PATTERN=POLICY or separate"),
        (RELAY, ["--opponent", "*=random"], "leaves the model no agent"),
        (RELAY, ["--opponent", "random", "--opponent", "none"], "none stands alone"),
        (RELAY, ["--opponent", "nobody"], "No run"),
        (RELAY, ["--opponent", "random", "--past-opponents", 1], "Drop one"),
        (RELAY, ["--past-opponents", 2], "from 0 to 1"),
        (RELAY, ["--algo", "trpo"], "an algorithm that the fast engine lacks"),
        (RELAY, ["--replay", "prioritized"], "it has no replay buffer"),
        (RELAY, ["--algo", "maskable_ppo"], "has Box[1]. Try --algo ppo"),
        (RELAY, ["--engine", "stock"], "--engine stock with an env with several"),
        (RELAY, ["--subprocess"], "--subprocess with an env with several"),
        (RELAY, ["--wrapper", "game_envs.make_nothing"], "The wrapper"),
        (RELAY, ["--env-arg", "nois=1"], "Did you mean noise"),
        (RELAY, ["--best-by", "win_rate", "--eval-every", 32], "have no 'win_rate'"),
        ("game_envs:make_nothing", [], "neither a Gymnasium env nor a PettingZoo env"),
        ("classic/tictactoe-v2", [], "Did you mean classic/tictactoe-v3"),
        ("CartPole-v1", ["--opponent", "random"], "CartPole-v1 has one agent"),
        ("CartPole-v1", ["--policy-map", "separate"], "--policy-map is for PettingZoo envs"),
    ],
)
def test_what_cannot_work_is_refused(cli, env, flags, message):
    assert message in cli.refusal(*quick(env), *flags)


def test_every_fast_algorithm_is_offered_for_several_agents():
    assert set(ALGOS) == set(FAST_ALGORITHMS)


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_agents_that_share_a_policy_learn_continuous_moves_and_play_as_opponents(cli, algo):
    settings = ["learning_rate=0.01", "batch_size=32", "noise_type=normal", "noise_std=0.3"]
    run = cli.train(*each("--set", settings), env=TUG, algo=algo, steps=600, episodes=20)
    # Random moves miss by 2/3 on average, and there are six.
    assert run["reward"] > -1.2
    against = cli.json("eval", "--from", run["id"], "--opponent", run["id"], "--episodes", 20)
    assert against["reward"] > -1.2


def test_a_model_of_several_agents_is_refused_where_one_is_needed(cli):
    run = cli.train(env=RELAY)["id"]
    assert "needs a PettingZoo env" in cli.refusal("eval", "--from", run, "--env", "CartPole-v1")
    assert "with --agent. Choose from runner_0," in cli.refusal(
        "export", run, "--format", "sb3", "-o", "out"
    )


@pytest.mark.parametrize("env", ["classic/tictactoe-v3", "mpe2:mpe/simple_spread-v4", "game:Game"])
def test_without_the_extra_it_says_what_to_install(cli, monkeypatch, env):
    Path("game.py").write_text("import pettingzoo\n")
    for name in ("pettingzoo", "mpe2"):
        monkeypatch.setitem(sys.modules, name, None)
    assert 'pip install "agentctl-rl[multiagent]"' in cli.refusal(*quick(env))
