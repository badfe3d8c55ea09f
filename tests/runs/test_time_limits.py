"""`--max-time` stops trainings, and spares the evaluation of one that has finished."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from gated_runs import gated, learn_runs, unseeded

# Signal 0 is none, so this env only leaves a file at that step: in its last rollout.
ENDS_JUST_IN_TIME = [*unseeded(env="toy_envs:Signalling"), "--env-arg", "number=0"]
ENDS_JUST_IN_TIME += ["--env-arg", "at=60", "--max-time", "1h"]


@pytest.fixture
def clock_jumps(monkeypatch):
    """Two hours pass at the moment when an env leaves its file."""

    def monotonic():
        has_jumped = Path("signalled").exists() or any(Path().glob("gate-*"))
        return time.monotonic() + 7200 * has_jumped

    monkeypatch.setattr("agentctl.system.signals.time", SimpleNamespace(monotonic=monotonic))


@pytest.mark.slow
def test_a_training_is_interrupted_and_its_resume_has_no_limit(cli, tmp_path):
    gate, line = gated(tmp_path, "--max-time", "0.5s")
    stopped = cli.json(*line, status=75)
    assert stopped["status"] == "interrupted" and "max_time" not in str(stopped["spec"])
    gate.unlink()
    assert cli.json("resume", "last", "--max-time", "0.001s", status=75)["status"] == "interrupted"
    assert cli.json("resume", stopped["id"])["metrics"]["training_step_count"] == 960


def test_a_training_that_ends_as_time_runs_out_is_evaluated(cli, clock_jumps):
    assert cli.json(*ENDS_JUST_IN_TIME)["reward"] == 10


@pytest.mark.process
def test_a_pool_scores_what_has_finished_and_starts_no_more(cli, clock_jumps):
    group = cli.json(*ENDS_JUST_IN_TIME, "--seeds", 2, "--jobs", 1, status=75)
    assert group["status"] == "interrupted"
    assert [run["reward"] for run in learn_runs(cli)] == [10]


@pytest.mark.process
def test_a_pool_saves_the_training_under_way(cli, clock_jumps, tmp_path):
    gate, line = gated(tmp_path, "--seeds", 1, "--max-time", "1h")
    group = cli.json(*line, status=75)
    gate.unlink()
    assert cli.json("resume", group["id"])["status"] == "finished"
    stopped, resumed = learn_runs(cli)
    assert (stopped["status"], resumed["model_input_run"]) == ("interrupted", stopped["id"])
