"""Offline runs among the other commands."""

import shutil
from pathlib import Path

import gymnasium as gym
import httpx
import numpy as np
import pytest
import torch
from datasets_by_hand import VECTOR, episode, offline, write_dataset
from helpers import checkpoint_of, each, folder_of, same_weights, stopping_at, weights
from stable_baselines3 import PPO, TD3

PENDULUM = "Pendulum-v1"
ALGOS = ["bc", "marwil", "td3_bc"]


@pytest.fixture
def recorded(cli):
    flags = f"--baseline random --env {PENDULUM} --env-arg max_episode_steps=10 --episodes 5"
    return cli.json("eval", *flags.split(), "--dataset", "demos")


def test_bc_copies_a_rule_and_learns_its_returns(cli):
    VECTOR.seed(0)
    episodes = [episode([1, 1]) for _ in range(200)]
    for one in episodes:
        one.observations[:, 2] = [1, -1, 0]
        one.actions[:] = one.observations[:2, 0] > 0
    run = cli.json(*offline(write_dataset("a", episodes), steps=1500), "--set", "gamma=0.5")
    model = PPO.load(folder_of(run) / "model.zip")
    observations = np.float32([[0.5, 0, 1], [-0.5, 0, -1]])
    assert model.predict(observations, deterministic=True)[0].tolist() == [1, 0]
    values = model.policy.predict_values(torch.tensor(observations))[:, 0].tolist()
    assert values == pytest.approx([1.5, 1], abs=0.1)


def test_marwil_prefers_the_rarer_action_that_pays(cli):
    episodes = [episode([10.0 * (index % 4 == 0)]) for index in range(120)]
    for one in episodes:
        one.actions[:] = one.rewards > 0
    write_dataset("a", episodes)
    for algo, action in ("bc", 0), ("marwil", 1):
        run = cli.json(*offline("a", algo=algo, steps=400), "--set", "batch_size=64")
        model = PPO.load(folder_of(run) / "model.zip")
        assert model.predict(np.zeros(3), deterministic=True)[0] == action


def test_the_noise_of_a_clone_keeps_its_floor(cli):
    episodes = [episode([0] * 4, acts=VECTOR, actions=np.zeros((4, 3))) for _ in range(3)]
    flags = "--set", "min_std=0.5", "--set", "learning_rate=0.05"
    run = cli.json(*offline(write_dataset("a", episodes, acts=VECTOR), steps=100), *flags)
    assert weights(run)["log_std"].exp().tolist() == pytest.approx([0.5] * 3)


@pytest.mark.parametrize(
    ("acts", "smoothing", "expected"),
    [
        (gym.spaces.Discrete(3), 0.3, [[0.8, 0.1, 0.1]]),
        (gym.spaces.Discrete(3), 0, [[1, 0, 0]]),
        (gym.spaces.MultiDiscrete([2, 4]), 0.4, [[0.8, 0.2], [0.7, 0.1, 0.1, 0.1]]),
    ],
)
def test_a_clone_of_one_action_keeps_trying_the_others(cli, acts, smoothing, expected):
    episodes = [episode([0] * 4, acts=acts) for _ in range(20)]
    for one in episodes:
        one.actions[:] = one.observations[:] = 0
    flags = "--set", f"label_smoothing={smoothing}", "--set", "batch_size=256"
    run = cli.json(*offline(write_dataset("a", episodes, acts=acts), steps=400), *flags)
    policy = PPO.load(folder_of(run) / "model.zip").policy
    parts = policy.get_distribution(torch.zeros(1, 3)).distribution
    for part, wanted in zip(parts if isinstance(parts, list) else [parts], expected, strict=True):
        assert part.probs[0].tolist() == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize("algo", ALGOS)
def test_a_resume_and_a_rerun_give_the_same_weights(cli, recorded, algo):
    arguments = *offline("demos", algo=algo, steps=150), "--eval-every", 25, "--env", "none"
    whole = cli.json(*arguments)
    with stopping_at(75):
        stopped = cli.json(*arguments, status=130)
    resumed = cli.json("resume", stopped["id"])
    for name in "final", "best":
        assert same_weights(weights(resumed, name), weights(whole, name))
    assert resumed["metrics"]["learners/dataset_num_iters_trained_lifetime"] == 150
    assert resumed["metrics"]["training_step_count"] == 0
    assert "75 updates" in cli.text("runs", "tree").splitlines()[-1]
    key = "evaluation/validation_loss"
    (plotted,) = cli.json("runs", "plot", resumed["id"], "--chain")
    assert plotted["points"] == cli.series(whole)[key]
    assert cli.json("rerun", whole["id"])["rerun"]["same_weights"]
    assert not same_weights(weights(cli.json(*arguments, "--seed", 1)), weights(whole))


def test_its_curves_can_be_drawn_against_wall_time(cli, recorded):
    run = cli.json(*offline("demos", steps=100), "--eval-every", 25, "--env", "none")
    (curve,) = cli.json("runs", "plot", "last", "--metric", "validation_loss", "--x", "time")
    seconds = [second for second, _ in curve["points"]]
    assert len(seconds) == 4 and seconds == sorted(set(seconds))
    assert 0 < seconds[0] < seconds[-1] <= cli.json("runs", "profile", run["id"])["seconds"]


def test_without_an_env_the_validation_loss_picks_best(cli):
    flags = "--eval-every", 50, "--set", "learning_rate=0.02"
    run = cli.json(*offline(write_dataset("a"), steps=400), *flags)
    series = cli.series(run)
    step, _ = min(series["evaluation/validation_loss"], key=lambda point: point[1])
    assert checkpoint_of(run, "best")["step"] == step < 400
    assert (run["env"], run["evaluation"]) == ("none", None)
    assert not [key for key in series if key.startswith("env_runners/")]
    held_out = "evaluation/offline_eval_runners/"
    assert series[f"{held_out}dataset_num_iters_evaluated_lifetime"][-1] == [400, 8]
    assert series[f"{held_out}module_sample_batch_size_mean"][0] == [50, 4]
    assert {"timers/offline_sampling_timer", "timers/offline_evaluation_iteration_timer"} < {
        *series
    }
    assert "names none" in cli.refusal("eval", "--from", run["id"])
    assert "names none" in cli.refusal("train", "sb3", "--from", run["id"])
    assert "Add --env" in cli.refusal("tune", "offline", "a", "--trials", 2)
    assert cli.json("eval", "--from", run["id"], "--env", "toy_envs:Toy")["reward"] == 10
    for command in "show", "profile", "plot":
        assert cli.text("runs", command, run["id"])


@pytest.mark.parametrize(("algo", "base"), [("bc", "ppo"), ("td3_bc", "td3")])
def test_fine_tuning_takes_the_clones_network_and_the_envs_usual_settings(
    cli, recorded, algo, base
):
    clone = cli.json(*offline("demos", algo=algo), "--connector", "frame_stack(2)")
    usual = cli.json("train", "sb3", PENDULUM, "--algo", base, "--dry-run")["spec"]
    planned = cli.json("train", "sb3", "--from", clone["id"], "--dry-run")["spec"]
    network = {"policy_kwargs": {"net_arch": [16]}} | ({"use_sde": False} if base == "ppo" else {})
    assert planned["agent"] == usual["agent"] | {
        "connectors": ["frame_stack(n=2)"],
        "hyperparameters": usual["agent"]["hyperparameters"] | network,
    }
    assert (planned["steps"], planned["environment"]) == (
        usual["steps"],
        clone["spec"]["environment"],
    )
    assert clone["spec"]["agent"]["hyperparameters"]["gamma"] != 0.99

    still = ["--steps", 16, "--set", "learning_rate=0", "--eval-episodes", 2]
    still += ["--set", "n_steps=16"] * (base == "ppo")
    tuned = cli.json("train", "sb3", "--from", clone["id"], *still)
    assert same_weights(weights(tuned), weights(clone))
    assert tuned["metrics"]["training_step_count"] == tuned["metrics"]["step_count"]
    assert (tuned["algo"], tuned["reward"], tuned["notes"][1:]) == (base, clone["reward"], [])
    assert "50 logged steps" in cli.text("runs", "show", tuned["id"])
    assert "cannot load" in cli.refusal("train", "sb3", "--from", clone["id"], "--algo", "sac")


def connector_state(run):
    with np.load(folder_of(run) / "connectors.npz") as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("base", "algo", "settings"),
    [
        ("ppo", "bc", ["use_sde=true", "policy_kwargs.squash_output=true"]),
        ("td3", "td3_bc", ["policy_kwargs={}", "learning_starts=62"]),
    ],
)
def test_a_new_plan_starts_from_a_models_weights_and_connectors(
    cli, recorded, base, algo, settings
):
    flags = "--connector", "normalize", "--env-arg", "max_episode_steps=10", "--set", "gamma=0.8"
    parent = cli.train(*flags, *each("--set", settings), env=PENDULUM, algo=base)
    command = "train", "offline", "demos", "--from", parent["id"], "--eval-episodes", 2
    command += "--set", "batch_size=8", "--seed", 0
    still = cli.json(*command, "--steps", 1, "--set", "learning_rate=0")
    assert same_weights(weights(still), weights(parent))
    assert connector_state(still) == connector_state(parent)
    assert (still["algo"], still["reward"]) == (algo, parent["reward"])
    assert still["spec"]["agent"]["hyperparameters"]["gamma"] == 0.8
    assert (still["metrics"]["step_count"], still["metrics"]["training_step_count"]) == (0, 64)
    assert parent["id"][:8] in cli.text("runs", "show", still["id"])
    assert still["id"][:8] in cli.refusal("runs", "rm", parent["id"])

    whole = cli.json(*command, "--steps", 20, "--checkpoint-every", 10)
    assert not same_weights(weights(whole), weights(parent))
    with stopping_at(10):
        stopped = cli.json(*command, "--steps", 20, "--checkpoint-every", 10, status=130)
    assert same_weights(weights(cli.json("resume", stopped["id"])), weights(whole))
    assert cli.json("rerun", whole["id"])["rerun"]["same_weights"]
    tuned = cli.json("train", "sb3", "--from", whole["id"], "--dry-run")["spec"]["agent"]
    assert tuned["hyperparameters"].get("use_sde", False) == (base == "ppo")


def test_an_offline_parent_hands_on_its_datasets_and_settings(cli, recorded):
    parent = cli.json(*offline("demos", algo="marwil"), "--set", "beta=2", "--env", "none")
    child = cli.json("train", "offline", "--from", parent["id"], "--seed", 0)
    assert child["spec"] | {"model_input": None} == parent["spec"] | {"model_input": None}
    assert checkpoint_of(child, "final")["step"] == 20
    assert not same_weights(weights(child), weights(parent))
    other = "train", "offline", "--from", parent["id"], "--algo", "bc", "--env", PENDULUM
    planned = cli.json(*other, "--dry-run")["spec"]
    assert planned["agent"]["hyperparameters"]["policy_kwargs"] == {"net_arch": [16]}
    assert planned["eval_episodes"]


def test_a_parent_that_does_not_fit_is_refused(cli, recorded):
    sac, ppo = (cli.train(env=PENDULUM, algo=algo, episodes=0)["id"] for algo in ("sac", "ppo"))
    for flags, message in [
        ([sac], "is a sac model, and offline training goes on from ppo or td3"),
        ([ppo, "--algo", "td3_bc"], "Use --algo bc or marwil"),
        ([ppo, "--set", "policy_kwargs.net_arch=[3]"], "change the network's shape"),
        ([ppo, "--connector", "frame_stack(2)"], "observations"),
    ]:
        assert message in cli.refusal("train", "offline", "demos", "--from", *flags)
    assert "Name a dataset" in cli.refusal("train", "offline", "--from", ppo)


def test_the_chain_is_traced_shared_and_guarded(cli, recorded, serve):
    clone = cli.json(*offline("demos", algo="td3_bc"))
    tuned = cli.json("train", "sb3", "--from", clone["id"], "--steps", 8, "--eval-episodes", 2)
    (root,) = cli.json("runs", "tree")
    assert (root["id"], root["children"][0]["id"]) == (recorded["id"], clone["id"])
    assert type(TD3.load(folder_of(clone) / "model.zip")) is TD3
    assert {row["algo"] for row in cli.json("compare", clone["id"], tuned["id"])["rows"]} == {
        "td3_bc",
        "td3",
    }
    assert clone["id"][:8] in cli.refusal("runs", "rm", recorded["id"])
    page = httpx.get(f"{serve()}/runs/{clone['id']}").text
    assert "20 updates" in page
    assert recorded["id"] in page
    for kind in "sb3", "onnx":
        cli.text("export", clone["id"], "--format", kind, "-o", f"out-{kind}")

    cli.text("export", tuned["id"], "-o", "all.zip")
    Path("there").mkdir()
    there = "--store", "there/.agentctl"
    cli.text("import", "all.zip", *there)
    assert cli.ids("there/.agentctl") == cli.ids()
    shutil.move("demos", "there/demos")
    assert cli.json("rerun", clone["id"], *there)["rerun"]["same_weights"]


@pytest.mark.process
def test_sweeps_and_searches(cli, recorded):
    _, _, *arguments = offline("demos")
    arguments = [each for each in arguments if each not in ("--algo", "bc")]
    group = cli.json("sweep", "offline", *arguments, "--grid", "algo=bc,td3_bc", "--jobs", 1)
    assert {row["algo"] for row in cli.json("compare", group["id"])["rows"]} == {"bc", "td3_bc"}

    flags = ["--algo", "marwil", "--trials", "2", "--seeds", "1", "--jobs", "1"]
    winner = cli.json("tune", "offline", *arguments, *flags)["winner"]
    Path("agentctl.toml").write_text(
        f"[train]\nsteps = 7\nalgo = 'dqn'\n{winner['spec']['config']}"
    )
    again = cli.json("train", "offline", "demos", "--algo", "marwil", "--dry-run")["spec"]
    (trained,) = cli.json("runs", "list", "--outer", winner["id"], "--type", "learn")
    for key in "agent", "steps", "own_settings":
        assert again[key] == cli.json("runs", "show", trained["id"])["spec"][key]
    assert cli.json("train", "offline", "demos", "--dry-run")["spec"]["steps"] == 10_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algo ppo", "Choose from bc, marwil, td3_bc"),
        ("--algo td3_bc", "needs Box actions"),
        ("--set beta=1", "bc has no setting 'beta'"),
        ("--set label_smoothing=1", "must be below 1"),
        ("--set min_std=-1", "min_std must be a number, 0 or more"),
        ("--holdout 1", "no episode to learn from"),
        ("--engine stock", "SB3 has no offline algorithm"),
        ("--best-by mean_reward:min", "evaluations have no 'mean_reward'"),
        ("--env classic/rps-v2", "holds one agent's episodes"),
    ],
)
def test_what_cannot_work_is_refused(cli, flags, message):
    assert message in cli.refusal(*offline(write_dataset("a")), *flags.split())


def test_an_offline_algorithm_points_to_its_command(cli):
    assert "train offline DATASET" in cli.refusal("train", "sb3", PENDULUM, "--algo", "bc")
    assert "Name a dataset" in cli.refusal("train", "offline")
