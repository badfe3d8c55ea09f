import statistics

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TOY, checkpoint_of, each, folder_of
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from agentctl.agents.engines.actors import PolicyActor


@pytest.mark.parametrize("mode", ["--deterministic", "--stochastic"])
def test_the_same_episodes_at_any_width_and_every_time(cli, mode):
    run = cli.train("--connector", "frame_stack(2)", env="toy_envs:ShortOrLong", episodes=0)
    played = [
        cli.episodes(cli.json("eval", "--from", run["id"], "--episodes", 10, "--n-envs", n, mode))
        for n in (1, 3, 16, 16)
    ]
    assert played[0] == played[1] == played[2] == played[3]
    assert [episode["length"] for episode in played[0]] == [1, 100] * 5
    assert [episode["seed"] for episode in played[0]] == list(range(1_000_000, 1_000_010))
    assert len({episode["reward"] for episode in played[0]}) > 3


@pytest.mark.parametrize(
    ("algo", "acts", "settings"),
    [
        ("ppo", "vector", []),
        ("ppo", "vector", ["use_sde=true"]),
        ("a2c", "multi_discrete", []),
        ("a2c", "multi_binary", []),
        ("dqn", "discrete", ["exploration_final_eps=0.5"]),
        ("sac", "vector", []),
    ],
)
@pytest.mark.slow
def test_each_episode_samples_from_its_own_generator(cli, algo, acts, settings):
    flags = ["--env-arg", f"acts={acts}", *each("--set", settings)]
    run = cli.train(*flags, env="toy_envs:Graded", algo=algo, episodes=4)

    def sampled(*more):
        return cli.rewards(cli.json("eval", "--from", run["id"], "--stochastic", *more))

    wide = sampled("--episodes", 4)
    assert wide != cli.rewards(run["evaluation"])
    assert sampled("--episodes", 2, "--seed", 1_000_002, "--n-envs", 1) == pytest.approx(
        wide[2:], abs=1e-3
    )


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_sampled_actions_follow_the_policys_distribution(env_id):
    policy = PPO("MlpPolicy", env_id, seed=0, policy_kwargs={"log_std_init": -1.0}).policy
    with torch.no_grad():
        policy.action_net.bias[0] = 0.8
    observations = np.zeros((4000, *policy.observation_space.shape), np.float32)
    actor = PolicyActor(policy, 4000, deterministic=False, exploration_rate=None)
    for slot in range(4000):
        actor.begin(slot, slot)
    ours = actor.act(observations, np.ones(4000, bool))
    theirs, _ = policy.predict(observations)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.04)
    assert ours.std() == pytest.approx(theirs.std(), abs=0.03)


def test_episode_i_is_a_plain_loop_with_seed_base_plus_i(cli):
    run = cli.train(env="CartPole-v1", episodes=0)
    model, env = PPO.load(folder_of(run) / "model.zip"), gym.make("CartPole-v1")
    expected = []
    for seed in range(40, 45):
        (observation, _), total, done = env.reset(seed=seed), 0, False
        while not done:
            observation, reward, *ends, _ = env.step(
                model.predict(observation, None, None, True)[0]
            )
            total, done = total + reward, any(ends)
        expected.append(total)
    scored = cli.json("eval", "--from", run["id"], "--seed", 40, "--episodes", 5)
    assert cli.rewards(scored) == expected
    summary = {key: scored["metrics"][f"{key}_reward"] for key in ("mean", "median", "min", "max")}
    assert summary == {
        "mean": statistics.mean(expected),
        "median": statistics.median(expected),
        "min": min(expected),
        "max": max(expected),
    }
    assert scored["metrics"]["step_count"] == sum(expected)
    assert scored["metrics"]["training_step_count"] == 64


@pytest.mark.process
def test_a_new_process_acts_like_the_live_model_with_frozen_statistics_and_raw_rewards(cli):
    connectors = each("--connector", ["normalize", "frame_stack(2)", "scale_reward"])
    run = cli.train(*connectors, "--engine", "stock", env="Pendulum-v1", steps=256, episodes=0)
    scored = cli.json_from_process("eval", "--from", run["id"], "--episodes", 2)

    normalized = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    env = VecFrameStack(normalized, 2)
    live = PPO("MlpPolicy", env, seed=0, n_steps=32, batch_size=16, n_epochs=2).learn(256)
    normalized.training = normalized.norm_reward = False
    expected = []
    for seed in (1_000_000, 1_000_001):
        env.seed(seed)
        observation = env.reset()
        for _ in range(200):
            observation, _, _, infos = env.step(live.predict(observation, deterministic=True)[0])
        expected.append(infos[0]["episode"]["r"])
    assert cli.rewards(scored) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "name", ["connectors.npz", "vecnormalize.pkl", "model.zip", "manifest.json"]
)
def test_a_missing_or_changed_file_is_named(cli, name):
    run = cli.train("--connector", "normalize", episodes=0)
    file = folder_of(run) / name
    file.write_bytes(file.read_bytes()[:-9])
    assert f"{name} has changed" in cli.refusal("eval", "--from", run["id"])
    file.unlink()
    assert f"{name} is missing" in cli.refusal("eval", "--from", run["id"])
    assert f"{name} is missing" in cli.refusal("train", "sb3", "--from", run["id"])


def test_best_keeps_the_statistics_of_its_own_moment(cli):
    flags = ["--connector", "normalize", "--eval-every", 64, "--set", "learning_rate=0.03"]
    run = cli.train(*flags, env="toy_envs:Drifting", steps=640, episodes=3)
    periodic = cli.episodes(run, "--periodic")
    by_step = {
        step: [e["reward"] for e in periodic if e["step"] == step] for step in range(64, 641, 64)
    }
    step = checkpoint_of(run, "best")["step"]
    assert step == max(by_step, key=lambda each: sum(by_step[each])) < 640

    again = ["--checkpoint", "best", "--episodes", 3, "--seed", periodic[0]["seed"]]
    scored = cli.json("eval", "--from", run["id"], *again)
    assert cli.rewards(scored) == by_step[step]
    assert scored["metrics"]["training_step_count"] == step
    assert {e["seed"] for e in periodic}.isdisjoint(
        e["seed"] for e in cli.episodes(run["evaluation"])
    )


def test_env_arguments_are_inherited_and_an_override_gets_its_own_board(cli):
    run = cli.train("--env-arg", "g=3", env="Pendulum-v1")
    inherited = cli.json("eval", "--from", run["id"], "--episodes", 2)
    changed = cli.json("eval", "--from", run["id"], "--episodes", 2, "--env-arg", "g=10")
    assert inherited["spec"]["environment"]["args"] == {"g": 3}
    assert cli.rewards(inherited) == cli.rewards(run["evaluation"]) != cli.rewards(changed)
    rows = cli.json("leaderboard")
    assert sorted((row["environment"]["args"]["g"], row["rank"]) for row in rows) == [
        (3, 1),
        (10, 1),
    ]


def test_an_env_that_never_ends_is_capped_and_says_so(cli):
    arguments = ["eval", "--baseline", "random", "--env", TOY, "--env-arg", "length=inf"]
    run = cli.json(*arguments, "--episodes", 2)
    assert [(e["length"], e["ended_by"]) for e in cli.episodes(run)] == [(10_000, "capped")] * 2
    assert "2 of 2 episodes were cut off" in run["notes"][0]


def test_a_cap_starts_the_next_episode_afresh_even_past_a_life_wrapper(cli):
    arguments = ["eval", "--baseline", "random", "--env", TOY, "--wrapper", "toy_envs.Arcade"]
    run = cli.json(*arguments, "--episodes", 3, "--n-envs", 1, "--max-steps", 3)
    assert [(e["reward"], e["length"], e["seed"]) for e in cli.episodes(run)] == [
        (6, 3, 1_000_000 + index) for index in range(3)
    ]


def test_the_cap_follows_a_changed_time_limit_but_an_explicit_cap_is_inherited(cli):
    longer = ["--env-arg", "max_episode_steps=300", "--episodes", 1]
    plain = cli.train(env="Pendulum-v1", episodes=0)
    assert cli.episodes(cli.json("eval", "--from", plain["id"], *longer))[0]["length"] == 300
    capped = cli.train("--eval-max-steps", 50, env="Pendulum-v1", episodes=0)
    assert cli.episodes(cli.json("eval", "--from", capped["id"], *longer))[0]["length"] == 50


def test_the_random_baseline_repeats_and_has_no_training_behind_it(cli):
    arguments = ["eval", "--baseline", "random", "--env", "CartPole-v1"]
    run = cli.json(*arguments)
    assert cli.rewards(run) == cli.rewards(cli.json(*arguments, "--n-envs", 3))
    assert 12 < run["metrics"]["mean_reward"] < 35
    assert (run["model_input_run"], run["metrics"]["training_step_count"]) == (None, 0)


def test_an_env_with_global_dice_still_repeats(cli):
    arguments = ["eval", "--baseline", "random", "--env", "toy_envs:GlobalDice", "--episodes", 3]
    assert cli.rewards(cli.json(*arguments)) == cli.rewards(cli.json(*arguments))


@pytest.mark.slow
def test_from_takes_names_prefixes_last_best_and_evaluations(cli):
    def model(reference, *flags):
        scored = cli.json("eval", "--from", reference, "--episodes", 1, *flags)
        return scored["model_input_run"], scored["input_checkpoint"]

    basics = {"env": "toy_envs:Graded", "episodes": 5}
    runs = [
        cli.train("--seed", seed, "--name", f"try {seed}", "--eval-every", 32, **basics)
        for seed in range(3)
    ]
    best = max(runs, key=lambda run: run["reward"])
    cli.json("runs", "new", "newer than them all")
    assert model("try 1") == model(runs[1]["id"][:6].upper()) == (runs[1]["id"], "final")
    assert model("last") == (runs[2]["id"], "final")
    assert model("best:toy_envs:Graded") == (best["id"], "final")
    assert model("try 0", "--checkpoint", 64)[0] == runs[0]["id"]
    of_best = cli.json("eval", "--from", "try 0", "--checkpoint", "best")
    assert model(of_best["id"]) == (runs[0]["id"], "best")
    assert f"Using {runs[2]['id'][:8]}@final" in cli.run("eval", "--from", "last").err


def test_a_later_evaluation_stands_in_for_a_missing_final_one(cli):
    run = cli.train()
    cli.json("runs", "rm", run["evaluation"]["id"])
    cli.json("eval", "--from", "last", "--episodes", 3)
    assert cli.json("runs", "show", run["id"])["reward"] is None
    again = cli.json("eval", "--from", "last", "--episodes", 2)
    assert cli.json("runs", "show", "last")["id"] == again["id"]
    cli.json("eval", "--from", "last", "--episodes", 2)
    assert cli.json("runs", "show", run["id"])["evaluation"]["id"] == again["id"]


def test_best_never_compares_rewards_across_protocols(cli):
    rich, richer = (cli.train("--env-arg", f"pay={pay}") for pay in (5, 9))
    message = cli.refusal("runs", "show", "best:toy_envs:Toy")
    assert rich["id"][:8] in message
    assert richer["id"][:8] in message
    plain = cli.train()
    assert cli.json("runs", "show", "best:toy_envs:Toy")["id"] == plain["id"]


def test_equal_numbers_share_a_board_where_each_named_checkpoint_counts_once(cli):
    run = cli.train("--eval-every", 64, "--env-arg", "pay=3")
    flags = ["eval", "--from", run["id"], "--episodes", 2, "--env-arg", "pay=3.0"]
    best, final = cli.json(*flags, "--checkpoint", "best"), cli.json(*flags)
    board = cli.json("leaderboard")
    assert {row["run"] for row in board} == {best["id"], final["id"]}
    assert [row["rank"] for row in board] == [1, 2]
