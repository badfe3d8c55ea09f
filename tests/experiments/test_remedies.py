"""`check --try`, and the command that it prints."""

import shlex
from pathlib import Path

import pytest
from mistakes import planted

from agentctl import api
from agentctl.agents.jobs.kinds import parse_training
from agentctl.experiments.command_text import training_command
from agentctl.runs.workspace import open_workspace

pytestmark = pytest.mark.usefixtures("quick_checks")
SMALL = {"n_steps": 256, "n_epochs": 2, "policy_kwargs.net_arch": [16], "learning_rate": 3e-3}
FAR_OFF = planted("tank", "actions", (50, 500), steps=2_000, set=SMALL)


@pytest.mark.process
def test_the_flags_are_tried_as_a_sweep_and_the_best_command_trains_them(cli):
    run = api.train(**FAR_OFF, eval_episodes=4, test_env_args={"max_episode_steps": 7})
    words = ["--from", run.id, "--try", "--seeds", 2, "--jobs", 1, "--name", "tried"]
    report = cli.json("check", *words, status=1)
    tried = report["tried"]
    original, best = tried["results"][0], max(tried["results"], key=lambda row: row["reward"])
    assert (original["codes"], original["gain"], original["seeds"]) == ([], None, 2)
    assert "rescale_actions" in best["flags"]
    assert best["gain"] == pytest.approx(best["reward"] - original["reward"])
    assert best["ci_low"] < best["gain"] < best["ci_high"]

    assert tried["group"] == api.get_run("tried").id
    rows = cli.json("compare", "tried")["rows"]
    assert sorted(row["mean"] for row in rows) == pytest.approx(
        sorted(row["reward"] for row in tried["results"])
    )
    # None has seen the test env, whose episodes are short.
    scores = api.list_runs(type="evaluate", limit=2 * len(rows))
    assert {episode.length for score in scores for episode in api.episodes(score)} == {100}
    spec = cli.json(*shlex.split(tried["command"])[1:], "--dry-run")["spec"]
    assert "rescale_actions" in spec["agent"]["connectors"]
    assert spec["other_envs"]["test_env_args"] == {"max_episode_steps": 7}


@pytest.mark.process
def test_a_trial_that_is_out_of_time_can_be_resumed(cli):
    given = [f"--env-arg={key}={value}" for key, value in FAR_OFF["env_args"].items()]
    given += ["--steps=64", "--set=n_steps=64", "--try", "--seeds=1", "--jobs=1"]
    outcome = cli.run("check", "mistakes:Planted", *given, "--max-time", "0.01s")
    assert outcome.status == 1
    assert "No change has a score." in outcome.out
    assert f"agentctl resume {api.get_run('last').short_id}" in outcome.out
    assert cli.json("resume", "last", "--jobs", 1)["status"] == "finished"
    assert len(cli.json("compare", "last")["rows"]) == 2


@pytest.mark.process
def test_flags_that_do_not_fit_the_first_weights_are_tried_from_scratch(cli):
    parent = api.train(**FAR_OFF | {"steps": 256}, eval_episodes=1)
    child = api.train(from_run=parent)
    tried = api.check(from_run=child, try_flags=True, seeds=1, jobs=1)["tried"]
    assert [row["seeds"] for row in tried["results"]] == [1, 1]
    assert api.list_runs(type="learn", limit=1)[0].model_input_run is None


def test_without_flags_nothing_is_trained(cli):
    outcome = cli.run("check", "mistakes:Savings", "--try")
    assert (outcome.status, api.list_runs()) == (0, [])
    assert "nothing to try" in outcome.err


@pytest.mark.parametrize(
    ("words", "shortest"),
    [
        ("CartPole-v1", True),
        ("CartPole-v1 --preset none --steps 5000", True),
        ("MountainCar-v0 --connector none", True),
        ("CartPole-v1 --vectorized --set gamma=0.5", True),
        ("Pendulum-v1 --algo sac --env-arg g=3.0 --set learning_rate=lin_1e-3", False),
        ("mistakes:Planted --env-arg base=shop --set 'policy_kwargs.net_arch=[8]'", False),
        ("mistakes:Market --eval-env-arg year=1 --train-wrapper 'TimeLimit(5)'", False),
    ],
)
def test_a_command_makes_the_spec_that_it_was_written_from(cli, words, shortest):
    Path("agentctl.toml").write_text("[train.ppo]\nset = { ent_coef = 0.5 }\n")
    given = ["train", "sb3", *shlex.split(words)]
    spec = cli.json(*given, "--seed", 0, "--dry-run")["spec"]
    with open_workspace() as workspace:
        workspace.use_code()
        written = shlex.split(training_command(workspace, parse_training(spec)))[1:]
    assert cli.json(*written, "--seed", 0, "--dry-run")["spec"] == spec
    assert written == given or not shortest
