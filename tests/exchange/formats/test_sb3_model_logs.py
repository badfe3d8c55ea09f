"""What the logs beside a plain SB3 model tell of its env, its steps and its episodes."""

import pytest
from plain_models import PENDULUM, SMALL, imported, saved_ppo
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure


def monitored():
    return make_vec_env("Pendulum-v1", 1, monitor_dir="log", env_kwargs={"max_episode_steps": 16})


def test_a_folder_that_was_trained_into_again_does_not_stand_for_its_old_model(cli):
    PPO("MlpPolicy", monitored(), **SMALL).learn(16).save("log/model.zip")
    flags = *PENDULUM, "--episodes", 1
    first, again = (cli.json("eval", "--from", "log", *flags) for _ in range(2))
    assert first["model_input_run"] == again["model_input_run"]
    PPO("MlpPolicy", monitored(), **SMALL).learn(32).save("log/model.zip")
    assert "another model" in cli.refusal("eval", "--from", "log", *flags)
    assert cli.json("eval", "--from", "./log", *flags)["metrics"]["training_step_count"] == 32


def test_the_env_that_the_logs_name_is_that_of_the_training(cli):
    PPO("MlpPolicy", monitored(), **SMALL).learn(32).save("log/model.zip")
    scored = cli.json("eval", "--from", "log", *PENDULUM, "--env-arg", "g=1.6", "--episodes", 1)
    learnt = cli.json("runs", "show", scored["model_input_run"])
    assert (learnt["env"], learnt["spec"]["environment"]["args"]) == ("Pendulum-v1", {})
    assert scored["spec"]["environment"]["args"]["g"] == 1.6


@pytest.mark.slow
def test_a_new_monitor_goes_on_from_the_step_of_the_model_that_was_loaded(cli):
    saved_ppo()
    PPO.load("model.zip", monitored()).learn(48, reset_num_timesteps=False).save("log/more.zip")
    run = imported(cli, "log", *PENDULUM)
    assert [episode["step"] for episode in cli.episodes(run)] == [48, 64, 80]


@pytest.mark.slow
def test_calls_of_learn_that_count_from_0_are_not_taken_for_a_frame_skip(cli):
    trained = PPO("MlpPolicy", monitored(), **SMALL)
    trained.set_logger(configure("log", ["csv"]))
    for _ in range(2):
        trained.learn(32)
    trained.save("log/model.zip")
    run = imported(cli, "log", *PENDULUM)
    assert [episode["step"] for episode in cli.episodes(run)] == [16, 32, 48, 64]
    uncounted, backwards = run["notes"]
    assert "32 steps from before its last `learn`" in uncounted and "go backwards" in backwards
