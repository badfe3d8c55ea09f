"""`--callback`, and what callbacks log."""

import os
import pickle
from pathlib import Path

import pytest
import torch
from helpers import checkpoint_of, each, folder_of, quick, same_weights, weights
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from toy_callbacks import Annealing, Diary

from agentctl import api
from agentctl.agents.sb3.machine.devices import using_threads

LEVELS = "toy_callbacks:Levels"
CHECKPOINTS = "stable_baselines3.common.callbacks.CheckpointCallback(64, 'saved', "


def statistics(folder, name="vecnormalize.pkl"):
    saved = vars(pickle.loads((folder / name).read_bytes()))  # noqa: S301
    return [saved[key].var.tolist() for key in ("obs_rms", "ret_rms") if key in saved]


def callback(text):
    return ["--callback", f"toy_callbacks.{text}"]


def script_model():
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", seed=0), 3e-4, 32, 16, 2, seed=0)
    model.set_logger(Logger(None, []))
    return model


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.slow
def test_a_callback_sees_the_same_on_both_engines_and_changes_no_weight(cli, algo):
    basics = {"env": "toy_envs:Graded", "algo": algo, "episodes": 0}
    fast = cli.train(*callback("Diary(scale=2)"), **basics)
    stock = cli.train(*callback("Diary(scale=2)"), "--engine", "stock", **basics)
    assert fast["engine"] == "fast"
    assert same_weights(weights(fast), weights(cli.train(**basics)))
    seen = [
        {key: points for key, points in cli.series(run).items() if key.startswith("seen/")}
        for run in (fast, stock)
    ]
    assert seen[0] == seen[1]
    assert seen[0]["seen/step"][-1] == [64, 48.5 if algo == "ppo" else 62.5]
    metrics = fast["metrics"]
    assert metrics["seen/episode"] == 2 * cli.rewards(fast)[-1]
    assert (metrics["seen/episodes"], metrics["seen/calls"]) == (6, 4 if algo == "ppo" else 32)
    assert metrics["callback/mean_reward"] == -1 != metrics["mean_reward"]
    assert fast["notes"] == ["Not recorded, since not numbers: seen/mood."]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("Annealing", []),
        ("Pretraining", []),
        ("Watching", []),
        ("Tinkering('freeze')", ["--algo", "dqn", "--replay", "prioritized"]),
        ("Tinkering('decay')", ["--algo", "dqn", "--replay", "prioritized"]),
        ("Tinkering('freeze')", ["--algo", "dqn", "--connector", "normalize"]),
    ],
)
def test_a_callback_that_reaches_into_the_model_does_the_same_on_both_engines(cli, text, flags):
    basics = {"env": "CartPole-v1", "algo": flags[1] if flags else "ppo", "episodes": 0}
    fast, stock = (
        cli.train(*callback(text), *flags[2:], "--engine", engine, **basics)
        for engine in ("fast", "stock")
    )
    torch.testing.assert_close(weights(fast), weights(stock), atol=1e-5, rtol=0)
    for key in ("step_count", "train/n_updates", "learners/num_env_steps_trained_lifetime"):
        assert fast["metrics"][key] == stock["metrics"][key]
    fallback = "From step 10 on, SB3's own code trains: the fast engine does not cover frozen"
    assert any(note.startswith(fallback) for note in fast["notes"]) == ("freeze" in text)


def test_on_stock_the_weights_are_those_of_a_script_with_the_callback(cli):
    run = cli.train(*callback("Annealing"), "--engine", "stock", env="CartPole-v1", episodes=0)
    with using_threads(1):
        expected = script_model().learn(64, Annealing())
    assert same_weights(weights(run), expected.policy.state_dict())


@pytest.mark.parametrize("flags", [[], pytest.param(["--subprocess"], marks=pytest.mark.process)])
def test_a_curriculum_reaches_the_env_and_a_resume_goes_on_with_it(cli, flags):
    Path("pid").write_text(str(os.getpid()))
    command = [*quick(LEVELS, steps=128, episodes=0), *callback("Curriculum"), *flags]
    command += ["--wrapper", "resume_envs.Tripwire([70])"]
    stopped = cli.json(*command, status=130)
    resumed, unbroken = cli.json("resume", stopped["id"]), cli.json(*command)
    assert [value for _, value in cli.series(unbroken)["curriculum/level"]] == [1, 2, 3, 4]
    assert cli.rewards(unbroken)[:3] == [13, 13, 6 + 7 * 2]
    assert {episode["length"] for episode in cli.episodes(unbroken)} == {13}
    assert same_weights(weights(resumed), weights(unbroken))
    assert "saved observations; the callbacks." in resumed["notes"][0]
    assert cli.episodes(resumed, "--chain") == cli.episodes(unbroken)


def test_a_resume_keeps_an_inner_callback_and_what_it_did_to_the_model(cli):
    command = [*quick(steps=96, episodes=0), *callback("annealing_now_and_then")]
    command += ["--wrapper", "resume_envs.Tripwire([40])"]
    cli.json(*command, status=130)
    assert same_weights(weights(cli.json("resume", "last")), weights(cli.json(*command)))


@pytest.mark.parametrize(
    ("algo", "text"),
    [("ppo", "Pretraining"), ("dqn", "Pretraining")]
    + [("ppo", f"Tinkering('{what}')") for what in ("freeze", "gamma", "decay")],
)
def test_what_a_callback_did_to_the_model_counts_once_across_a_resume(cli, algo, text):
    command = [*quick("CartPole-v1", algo, steps=96, episodes=0), *callback(text)]
    command += ["--wrapper", "resume_envs.Tripwire([40])"]
    cli.json(*command, status=130)
    resumed = cli.json("resume", "last")
    assert same_weights(weights(resumed), weights(cli.json(*command)))
    fallback = ["From step 64 on, SB3's own code trains"] if "freeze" in text else []
    assert [note.split(":")[0] for note in resumed["notes"]] == [*fallback, "Restored"]


def test_the_note_names_an_optimizer_that_a_callback_replaced(cli):
    flags = [*callback("Tinkering('optimizer')"), "--wrapper", "resume_envs.Tripwire([20])"]
    cli.train(*flags, episodes=0, status=130)
    assert "Not restored: policy.optimizer, which" in cli.json("resume", "last")["notes"][1]


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_a_stop_outlasts_a_failure_at_the_end(cli, engine):
    command = [*quick("CartPole-v1", steps=128, episodes=0), *callback("FailingAtTheEnd(45)")]
    command += ["--engine", engine, "--connector", "normalize"]
    cli.json(*command, status=1)
    Path("needed").touch()
    resumed, unbroken = cli.json("resume", "last"), cli.json(*command)
    assert resumed["metrics"]["ended_at"] == 45
    assert same_weights(weights(resumed), weights(unbroken))
    assert statistics(folder_of(resumed)) == statistics(folder_of(unbroken))
    assert resumed["notes"][0].startswith("Restored")
    assert resumed["notes"][1:] == unbroken["notes"]


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_callback_can_copy_the_policy(cli, algo):
    assert cli.train(*callback("Copying"), algo=algo, episodes=0)["metrics"]["step_count"] == 64


def test_a_replay_buffer_that_a_callback_saves_is_plain_sb3s(cli):
    cli.train("--callback", f"{CHECKPOINTS}save_replay_buffer=True)", algo="dqn", episodes=0)
    saved = Path("saved/rl_model_replay_buffer_64_steps.pkl").read_bytes()
    assert b"agentctl" not in saved
    assert len(pickle.loads(saved).sample(5).rewards) == 5  # noqa: S301


@pytest.mark.parametrize(
    ("algo", "connectors"),
    [
        ("ppo", ["normalize", "scale_reward"]),
        ("ppo", ["scale_reward"]),
        ("dqn", ["normalize", "scale_reward"]),
        ("dqn", ["normalize", "frame_stack(2)"]),
    ],
)
def test_sb3s_callbacks_find_the_statistics_of_the_connectors(cli, algo, connectors):
    flags = [*each("--connector", connectors), "--engine", "stock"]
    basics = {"env": "CartPole-v1", "algo": algo, "episodes": 0}
    callbacks = ["--callback", f"{CHECKPOINTS}save_vecnormalize=True)"]
    if evaluates := "frame_stack(2)" not in connectors:
        callbacks += callback("normalized_evaluation")
    run = cli.train(*flags, *callbacks, **basics)
    expected = statistics(folder_of(run))
    assert statistics(Path("saved"), "rl_model_vecnormalize_64_steps.pkl") == expected
    if evaluates and "normalize" in connectors:
        assert statistics(Path(), "evaluation.pkl") == expected
    assert same_weights(weights(run), weights(cli.train(*flags, **basics)))


@pytest.mark.parametrize(("algo", "engine"), [("ppo", "fast"), ("ppo", "stock"), ("dqn", "fast")])
def test_returning_false_finishes_the_run(cli, algo, engine):
    run = cli.train(*callback("Enough(45)"), "--engine", engine, algo=algo, steps=999)
    assert (run["status"], run["reward"]) == ("finished", 10)
    assert run["notes"] == ["Training ended at step 45: Enough._on_step returned False."]
    assert checkpoint_of(run, "final")["step"] == run["metrics"]["step_count"] == 45
    assert run["metrics"]["ended_at"] == 45


def test_sb3s_own_callbacks_work_from_a_zoo_file_and_are_a_setting(cli):
    name = "stable_baselines3.common.callbacks.StopTrainingOnMaxEpisodes"
    Path("ppo.yml").write_text(f"default:\n  callback:\n  - {name}: {{max_episodes: 4}}")
    run = cli.train("--zoo-config", "ppo.yml", episodes=0)
    assert (run["engine"], run["metrics"]["step_count"]) == ("fast", 40)
    assert run["spec"]["callbacks"] == [f"{name}(max_episodes=4)"]
    assert run["setting_id"] != cli.train(episodes=0)["setting_id"]
    child = ["train", "sb3", "--from", run["id"]]
    assert cli.json(*child)["metrics"]["step_count"] == 40
    assert cli.json(*child, "--callback", "none")["metrics"]["step_count"] == 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Diary", "expected module.Class"),
        ("toy_callbacks.Dairy", "Diary"),
        ("toy_callbacks.Levels", "is no callback"),
        ("toy_callbacks.Diary(size=1)", "unexpected keyword argument 'size'"),
        ("agentctl.api.RecordingCallback", "records this run itself"),
    ],
)
def test_a_wrong_callback_is_refused(cli, text, message):
    assert message in cli.refusal(*quick(), "--callback", text)


@pytest.mark.process
def test_a_method_that_fails_in_a_worker_is_named(cli):
    run = cli.train(*callback("Misspelling"), "--subprocess", env=LEVELS, status=1)
    assert "'Levels' object has no attribute 'set_levle'" in run["error"]


def test_a_script_records_what_its_other_callbacks_log(cli):
    model, recording = script_model(), api.RecordingCallback()
    evaluation = EvalCallback(make_vec_env("CartPole-v1"), eval_freq=20, n_eval_episodes=1)
    model.learn(64, [evaluation, Diary(), recording])
    series = cli.series({"id": recording.run_id})
    assert [step for step, _ in series["eval/mean_reward"]] == [20, 40, 60]
    assert series["eval/mean_reward"][-1][1] == evaluation.last_mean_reward
    assert series["seen/calls"] == [[64, 4]]
    assert not [key for key in series if key.startswith("time/")]
    assert "record" not in vars(model.logger)
