"""Each file in examples/ runs as a process, and does what it says."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT, each, same_weights, weights
from stable_baselines3 import PPO
from warm_python import run_python

from agentctl import api

EXAMPLES = ROOT / "examples"


def output_of(name):
    done = run_python(EXAMPLES / f"{name}.py")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_every_example_has_a_test_and_is_in_the_manual():
    page = (ROOT / "docs" / "api.md").read_text()
    for file in EXAMPLES.glob("*.py"):
        assert f"test_{file.stem}" in globals()
        assert f"(../examples/{file.name})" in page


@pytest.mark.process
def test_train_and_evaluate():
    out = output_of("train_and_evaluate")
    group, slow, fast, test = map(api.get_run, ["learning-rates", "lr-1e-06", "lr-0.001", "test"])
    assert slow.outer_run == fast.outer_run == test.outer_run == group.id
    assert test.model_input_run == fast.id
    # Random play lasts about 22 steps.
    assert group.metrics["test_reward"] == test.reward > 60
    assert f"lr-0.001 on new episodes: {test.reward:.1f}\n" in out
    assert re.findall(r"step (\d+)", out) == ["256", "512", "768", "1024"]


@pytest.mark.process
def test_record_your_script(cli):
    output_of("record_your_script")
    run = cli.json("runs", "show", "my-script")
    assert same_weights(weights(run), PPO.load("cartpole", device="cpu").policy.state_dict())
    assert run["spec"]["agent"]["connectors"] == ["normalize", "scale_reward"]
    assert cli.json("eval", "--from", "my-script", "--episodes", 5)["reward"] > 60


@pytest.mark.process
def test_own_connector():
    out = output_of("own_connector")
    run = api.get_run("last")
    charge = run.metrics["stay_centred/charge"]
    assert 0 < charge < 0.5 * 2.4
    assert out == f"mean charge per step: {charge:.4f}\n"
    assert any("StayCentred" in key for key in run.metrics)
    assert {each.reward / each.length for each in api.episodes(run)} == {1}


@pytest.mark.process
def test_act_with_a_policy():
    played = re.findall(r"played ([\d.]+),", output_of("act_with_a_policy"))
    recorded = [each.reward for each in api.episodes(api.get_run("last").evaluation)]
    assert list(map(float, played)) == recorded
    assert len(recorded) == 3


@pytest.mark.process
def test_run_onnx_policy(cli):
    connectors = each("--connector", ["prev_action_reward", "normalize", "frame_stack(2)"])
    flags = ["--engine", "stock", "--env-arg", "g=3", "--env-arg", "max_episode_steps=20"]
    run = cli.train(*flags, *connectors, env="Pendulum-v1", algo="recurrent_ppo", episodes=3)
    cli.text("export", "last", "-o", "policy.onnx")
    # None in `sys.modules` makes an import fail, as if the package were not installed.
    without = (
        "import runpy, sys; sys.argv.pop(0)\n"
        "sys.modules.update(dict.fromkeys(['torch', 'agentctl', 'stable_baselines3', 'onnx']))\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", without, EXAMPLES / "run_onnx_policy.py", "policy.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    record, *played = (line.split()[-1] for line in done.stdout.splitlines())
    assert api.get_run(record).id == run["id"]
    recorded = [episode.reward for episode in api.episodes(api.get_run(record).evaluation)]
    assert list(map(float, played)) == pytest.approx(recorded, rel=1e-5)
