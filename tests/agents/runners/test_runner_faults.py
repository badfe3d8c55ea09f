"""Runners that are killed, crash, hang or raise."""

import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import json_of, quick, same_weights, wait_for, weights

from agentctl.agents.collectors.runners.collector import RunnerCollector

pytestmark = pytest.mark.process
COUNTING, RESTARTS = "faulty_envs:Counting", "fault_tolerance/num_remote_worker_restarts"
# So long that only an env that hangs exceeds it, even on a busy machine.
TIMEOUT = 3


def arguments(faults, *flags, steps=192, episodes=0):
    basics = quick(COUNTING, steps=steps, episodes=episodes)
    return [*basics, "--n-envs", 2, "--env-runners", 2, "--env-arg", f"faults='{faults}'", *flags]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def pids_in(name):
    return wait_for(lambda: Path(name).exists() and Path(name).read_text().split())


@pytest.mark.parametrize("overlap", [[], ["--overlap"]])
def test_each_kind_of_fault_is_survived_told_and_counted(cli, overlap):
    flags = "--env-timeout", TIMEOUT, "--restart-on-error", "--env-arg", "helper=True", *overlap
    run = cli.json(*arguments("kill,segfault,hang,raise", *flags))
    assert run["metrics"][RESTARTS] == 4
    assert run["metrics"]["fault_tolerance/num_healthy_workers"] == 2
    assert (
        run["metrics"]["step_count"]
        == run["metrics"]["learners/num_env_steps_trained_lifetime"] / 2
    )
    assert {(each["reward"], each["length"]) for each in cli.episodes(run)} == {(10, 10)}
    summary = run["notes"][-1]
    for words in (
        "signal 9",
        "signal 11",
        f"within {TIMEOUT} s",
        "ZeroDivisionError",
        "no rerun can repeat",
    ):
        assert words in summary
    assert "timers/restore_env_runners" in run["metrics"]
    for number in range(4):
        wait_for(lambda: all(map(is_gone, pids_in(f"fault-{number}"))))  # noqa: B023
    assert "cannot come out the same" in cli.run("rerun", run["id"]).err


def test_no_transition_spans_the_break_and_the_cut_is_bootstrapped(cli, monkeypatch):
    rollouts, estimate = [], RunnerCollector._estimate_advantages

    def noting(self, rollout):
        rollouts.append(rollout)
        estimate(self, rollout)

    monkeypatch.setattr(RunnerCollector, "_estimate_advantages", noting)
    # So slow that some steps arrive before the crash.
    flags = "--env-arg", "sleep=0.03", "--env-arg", "at=18", "--env-arg", "length=100"
    run = cli.json(*arguments("kill", *flags, steps=64))
    (rollout,) = rollouts
    ((step, env, last),) = rollout.cut_off
    seen = rollout.rows[:, -1].reshape(33, 2)
    assert 0 < step < 17
    assert last.tolist() == [step + 1]
    assert seen[:, env].tolist() == [*range(step + 1), *range(32 - step)]
    assert seen[:, 1 - env].tolist() == list(range(33))
    assert np.argwhere(rollout.dones).tolist() == [[step, env]]
    assert (rollout.rows[2:, 4] == 1).all()
    assert cli.episodes(run) == []


def test_an_exception_fails_the_run_with_its_traceback(cli):
    run = cli.json(*arguments("raise", "--env-arg", "at=40"), status=1)
    assert "faulty_envs.py" in run["error"]
    assert "ZeroDivisionError" in run["error"]
    assert same_weights(weights(cli.json("resume", run["id"])), weights(cli.json(*arguments(""))))


def test_the_restarts_run_out(cli):
    run = cli.json(*arguments("kill,kill", "--max-restarts", 1), status=1)
    assert "--max-restarts 1 allows no more" in run["error"]


def test_a_reward_of_nan_is_no_reason_for_a_restart(cli):
    flags = ["--env-runners", "1", "--restart-on-error", "--env-arg", "pay=nan"]
    assert "reward of NaN" in cli.train(*flags, status=1)["error"]


def test_an_evaluation_plays_a_lost_episode_again(cli):
    flags = f"--baseline random --env {COUNTING} --episodes 6 --n-envs 2 --env-runners 2".split()
    run = cli.json(
        "eval", *flags, "--env-timeout", f"{TIMEOUT}s", "--env-arg", "faults='kill,hang'"
    )
    assert [(each["seed"] % 10, each["reward"]) for each in cli.episodes(run)] == [
        (index, 10) for index in range(6)
    ]
    assert run["metrics"][RESTARTS] == 2
    assert "timers/restore_eval_env_runners" in run["metrics"]


def test_subprocess_has_the_timeout(cli):
    flags = "--env-runners", 0, "--subprocess", "--env-timeout", TIMEOUT
    error = cli.json(*arguments("hang", *flags), status=1)["error"]
    assert f"did not answer within {TIMEOUT} s" in error
    assert all(map(is_gone, pids_in("fault-0")))


@pytest.mark.parametrize("flags", [[], ["--env-runners", 0, "--subprocess"]])
def test_no_process_outlives_a_killed_driver(cli, flags):
    driver = cli.start(*arguments("hang", "--env-arg", "helper=True", *flags))
    pids = pids_in("fault-0")
    driver.kill()
    wait_for(lambda: all(map(is_gone, pids)))


def test_ctrl_c_during_an_overlapped_rollout_saves_an_exact_resume(cli):
    flags = "--overlap", "--env-arg", "at=80"
    driver = cli.start(*arguments("hang", *flags, steps=256), "--json")
    pids = pids_in("fault-0")
    driver.send_signal(signal.SIGINT)
    driver.communicate(timeout=60)
    assert driver.returncode == 130
    assert all(map(is_gone, pids))
    resumed = json_of(cli.start("resume", "last", "--json"))
    assert same_weights(weights(resumed), weights(cli.json(*arguments("hang", *flags, steps=256))))
