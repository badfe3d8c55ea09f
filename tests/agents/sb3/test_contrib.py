"""The algorithms of sb3-contrib."""

import sys

import numpy as np
import pytest
import sb3_contrib
from contrib_envs import Uneven
from helpers import folder_of, quick, same_weights, weights
from stable_baselines3.common.env_util import make_vec_env
from warm_python import run_python

from agentctl.agents.specs.algorithms import ALGORITHMS, TRAINABLE

STRICT, UNEVEN = "contrib_envs:Strict", "contrib_envs:Uneven"
CONTRIB = [name for name in TRAINABLE if ALGORITHMS[name].extra == "contrib"]


def plain_class(algo):
    return getattr(sb3_contrib, ALGORITHMS[algo].path.rpartition(".")[2])


def actions_for(algo):
    return ["--env-arg", f"acts={'vector' if algo in ('tqc', 'crossq') else 'discrete'}"]


def env_for(algo):
    return STRICT if algo == "maskable_ppo" else UNEVEN


def returns_by_hand(model, env, seeds, *, remembers=True):
    returns = []
    for seed in seeds:
        (observation, _), state, over, total = env.reset(seed=seed), None, False, 0.0
        while not over:
            action, new_state = model.predict(observation, state, deterministic=True)
            state = new_state if remembers else None
            observation, reward, over, _, _ = env.step(action)
            total += reward
        returns.append(total)
    return returns


@pytest.mark.parametrize("algo", CONTRIB)
@pytest.mark.slow
def test_each_trains_evaluates_and_goes_on(cli, algo):
    # QR-DQN samples by exploring, which by default it does once in a hundred steps.
    flags = actions_for(algo) + ["--set", "exploration_final_eps=0.5"] * (algo == "qrdqn")
    parent = cli.train(*flags, env=env_for(algo), algo=algo, episodes=4)
    sampling = ["eval", "--from", parent["id"], "--episodes", 4, "--stochastic"]
    sampled = [cli.rewards(cli.json(*sampling, "--n-envs", width)) for width in (1, 3)]
    assert sampled[0] == pytest.approx(sampled[1], abs=1e-4)
    assert sampled[0] != cli.rewards(parent["evaluation"])

    # With too few steps for a warm-up, or with no room to move, the weights stay the parent's.
    frozen = ["--set", "learning_rate=0"] + ["--set", "line_search_max_iter=0"] * (algo == "trpo")
    child = cli.json("train", "sb3", "--from", parent["id"], "--steps", 8, *frozen)
    assert same_weights(weights(child), weights(parent))
    assert child["metrics"]["training_step_count"] == 64 + child["metrics"]["step_count"]


@pytest.mark.parametrize("algo", CONTRIB)
@pytest.mark.slow
def test_the_weights_are_those_of_a_plain_script(cli, algo):
    import contrib_envs
    import torch

    flags = ["--engine", "stock", "--eval-every", 32, "--n-envs", 2, *actions_for(algo)]
    run = cli.train(*flags, env=env_for(algo), algo=algo, steps=96)
    agent, env = run["spec"]["agent"], run["spec"]["environment"]
    creator = getattr(contrib_envs, env["id"].partition(":")[2])
    given = {k: v for k, v in agent["hyperparameters"].items() if not k.startswith("noise_")}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        envs = make_vec_env(creator, 2, seed=0, env_kwargs=env["args"])
        model = plain_class(algo)(agent["policy"], envs, seed=0, **given).learn(96)
    finally:
        torch.set_num_threads(threads)
    assert same_weights(weights(run), model.policy.state_dict())


@pytest.mark.parametrize("algo", CONTRIB)
@pytest.mark.slow
def test_each_resumes_its_plan(cli, algo):
    flags = ["--env-arg", "at=50", "--set", "learning_rate=lin_1e-3", *actions_for(algo)]
    basics = {"env": "contrib_envs:MaskedSignalling", "algo": algo, "steps": 128, "episodes": 0}
    stopped = cli.train(*flags, **basics, status=130)
    resumed = cli.json("resume", stopped["id"])
    unbroken = cli.train(*flags, **basics)
    assert resumed["metrics"]["training_step_count"] == 128
    for key in ("train/learning_rate", "train/n_updates"):
        assert cli.series(resumed)[key][-1] == cli.series(unbroken)[key][-1]
    assert not same_weights(weights(resumed), weights(stopped, "latest"))


@pytest.mark.process
def test_the_zips_load_with_agentctl_absent(cli):
    runs = {
        algo: cli.train(*actions_for(algo), env=env_for(algo), algo=algo, steps=32, episodes=0)
        for algo in CONTRIB
    }
    files = {plain_class(a).__name__: str(folder_of(run) / "model.zip") for a, run in runs.items()}
    script = f"""
import sys, warnings
sys.modules["agentctl"] = None
import sb3_contrib
warnings.simplefilter("error", UserWarning)
for name, file in {files!r}.items():
    model = getattr(sb3_contrib, name).load(file, device="cpu")
    action, _ = model.predict(model.observation_space.sample())
    print(model.num_timesteps, model.action_space.contains(action))
"""
    result = run_python("-c", script)
    assert result.stdout.splitlines() == ["32 True"] * len(CONTRIB), result.stderr


def test_the_strict_env_does_catch_an_algorithm_without_masks(cli):
    assert "illegal action" in cli.train(env=STRICT, status=1)["error"]


@pytest.mark.parametrize("acts", ["discrete", "multi_discrete", "multi_binary"])
@pytest.mark.slow
def test_masks_hold_in_training_and_in_every_evaluation(cli, acts):
    env = ["--env-arg", f"acts={acts}", "--wrapper", "TimeLimit(max_episode_steps=8)"]
    flags = ["--n-envs", 2, "--eval-every", 64, "--connector", "normalize"]
    run = cli.train(*env, *flags, env=STRICT, algo="maskable_ppo", steps=128, episodes=3)
    assert len(cli.episodes(run, "--periodic")) == 6
    played = [
        run["evaluation"],
        cli.json("eval", "--from", run["id"], "--stochastic", "--episodes", 3, "--n-envs", 2),
        cli.json("eval", "--baseline", "random", "--env", STRICT, *env, "--episodes", 3),
    ]
    assert [(each["status"], each["metrics"]["step_count"]) for each in played] == [
        ("finished", 24)
    ] * 3


@pytest.mark.process
def test_masks_hold_in_subprocess_envs(cli):
    local, apart = (
        cli.train("--n-envs", 2, *flags, env=STRICT, algo="maskable_ppo", episodes=0)
        for flags in ([], ["--subprocess"])
    )
    assert same_weights(weights(local), weights(apart))


def test_an_env_without_masks_is_refused(cli):
    assert "action_masks()" in cli.refusal(*quick(algo="maskable_ppo"))
    run = cli.train(env=STRICT, algo="maskable_ppo", episodes=0)
    assert "action_masks()" in cli.refusal("eval", "--from", run["id"], "--env", UNEVEN)


def test_memory_lasts_for_one_episode_of_one_env(cli):
    # Continuous actions, so that any change of state shows in the return.
    flags = ["--env-arg", "acts=vector", "--set", "learning_rate=0.01"]
    run = cli.train(*flags, env=UNEVEN, algo="recurrent_ppo", episodes=0)
    model = sb3_contrib.RecurrentPPO.load(folder_of(run) / "model.zip", device="cpu")
    expected = returns_by_hand(model, Uneven(acts="vector"), range(10))
    forgetful = returns_by_hand(model, Uneven(acts="vector"), range(10), remembers=False)
    assert np.abs(np.subtract(expected, forgetful)).min() > 1e-3
    for width in (1, 3):
        flags = ["--seed", 0, "--episodes", 10, "--n-envs", width]
        scored = cli.json("eval", "--from", run["id"], *flags)
        assert cli.rewards(scored) == pytest.approx(expected, abs=1e-5)


def test_without_the_extra_the_message_says_how_to_install_it(cli, monkeypatch):
    run = cli.train(algo="trpo", steps=32, episodes=0)
    monkeypatch.setitem(sys.modules, "sb3_contrib", None)
    for command in (quick(algo="trpo"), ["eval", "--from", run["id"]]):
        assert 'pip install "agentctl-rl[contrib]"' in cli.refusal(*command)
