"""Whatever has trained can be evaluated, loaded and trained further."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import folder_of, quick, rewrite_zip, same_weights, weights
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

from agentctl import api
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.checkpoints import read_weights

pytestmark = pytest.mark.slow

ONE_STEP = "--engine", "stock", "--n-envs", 8, "--set", "n_steps=1", "--set", "batch_size=8"


def assert_acts(cli, run, *flags):
    assert cli.json("eval", "--from", run, "--episodes", 1, "--engine=stock", *flags)["reward"] > 0


@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_a_rollout_of_one_step_on_several_envs(cli, algo):
    stopping = quick("toy_envs:Signalling", algo, episodes=1)
    cli.json(*stopping, *ONE_STEP, "--env-arg", "at=3", "--eval-every", 16, status=130)
    run = cli.json("resume", "last")
    assert run["reward"] == 10
    assert api.load_policy(run["id"]).act(np.zeros(3)) in range(3)
    assert cli.json("train", "sb3", "--from", run["id"], "--steps", 8)["reward"] == 10


def test_a_subclass_that_needs_its_network_in_its_constructor(cli):
    assert cli.train(*ONE_STEP, "--algo", "own_networks.WithHead", steps=8)["reward"] == 10


def test_a_script_whose_settings_no_constructor_would_take(cli):
    """Nor can a spec hold those of its optimizer."""
    envs = make_vec_env("CartPole-v1")
    optimizer = {"optimizer_kwargs": {"foreach": object()}}
    model = PPO("MlpPolicy", envs, n_steps=9, batch_size=9, n_epochs=1)
    model.batch_size, model.policy_kwargs = 1, optimizer
    model.learn(9, callback=(recording := api.RecordingCallback()))
    assert_acts(cli, recording.run_id)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_run_of_no_steps_can_be_repeated_and_built_on(cli, algorithm):
    small = {"n_steps": 8, "batch_size": 8} if algorithm is PPO else {"buffer_size": 100}
    model = algorithm("MlpPolicy", "CartPole-v1", seed=0, **small)
    model.learn(0, callback=(recording := api.RecordingCallback()))
    again = cli.json("rerun", recording.run_id)
    assert (again["status"], again["metrics"]["step_count"]) == ("finished", 0)
    assert again["checkpoints"][0]["step"] == 0
    further = "train", "sb3", "--from", recording.run_id, "--engine", "stock"
    assert cli.json(*further, "--dry-run")["spec"]["steps"] == 100_000
    assert (
        cli.json(*further, "--steps", 8, "--eval-episodes", 0)["metrics"]["training_step_count"]
        == 8
    )


def test_acting_reads_only_the_policy_of_a_zip_and_unpickles_nothing(cli):
    run = cli.train(episodes=0)
    file = shutil.copy(folder_of(run) / "model.zip", Path("model.zip"))
    no_tensor = pickle.dumps(Path("elsewhere"))
    rewrite_zip(file, **{"policy.optimizer": lambda _: no_tensor})
    assert same_weights(read_weights(file), weights(run))
    rewrite_zip(file, policy=lambda _: no_tensor)
    with pytest.raises(SpecError, match="other than plain tensors"):
        read_weights(file)
