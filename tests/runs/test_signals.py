"""A run's status stays true, however its process ends."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from statistics import mean

import pytest
from gated_runs import gated
from helpers import checkpoint_of, json_of, quick, same_weights, strict_json, wait_for, weights
from warm_python import run_python

ENDLESS = [*quick(steps="10M"), "--eval-every", 0, "--env-arg", "sleep=0.001"]


def running_with(cli, condition):
    def look():
        runs = cli.json("runs", "list", "--status", "running")
        run = runs and cli.json("runs", "show", runs[0]["id"])
        return run and condition(run) and run

    return wait_for(look)


def group_is_gone(process):
    listing = subprocess.check_output(["ps", "-eo", "pgid=,stat="], text=True)
    states = [
        line.split()[1] for line in listing.splitlines() if int(line.split()[0]) == process.pid
    ]
    return all(state.startswith("Z") for state in states)


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGINT, ["--subprocess", "--n-envs", 2]),
        (signal.SIGTERM, []),
        (signal.SIGHUP, []),
        (signal.SIGUSR1, []),
    ],
)
@pytest.mark.process
def test_a_signal_interrupts_and_leaves_a_usable_checkpoint(cli, number, flags):
    process = cli.start(*ENDLESS, *flags, "--json")
    running_with(cli, lambda run: run["metrics"].get("episode_count"))
    os.killpg(process.pid, number)
    out, err = process.communicate(timeout=30)
    assert process.returncode == 128 + number
    assert "Traceback" not in err
    run = strict_json(out)
    assert run["status"] == "interrupted"
    assert checkpoint_of(run, "latest")["step"] == run["metrics"]["step_count"] > 0
    outcome = cli.run("eval", "--from", "last", "--episodes", 1)
    assert outcome.status == 0
    assert "no final checkpoint" in outcome.err
    wait_for(lambda: group_is_gone(process))


def with_descendants(pid):
    listing = subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True)
    pairs, found = [tuple(map(int, line.split())) for line in listing.splitlines()], [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found


@pytest.mark.parametrize(
    "flags", [["--env-runners", 2], ["--subprocess"], ["--seeds", 2, "--jobs", 1]], ids=str
)
@pytest.mark.process
def test_signals_to_every_process_of_the_job_leave_an_exact_resume(cli, flags):
    def trained(run):
        first = run if run["type"] == "learn" else cli.json("runs", "list", "--type", "learn")[0]
        return cli.json("runs", "show", first["id"])

    arguments = [*quick("process_envs:Gated", steps=256, episodes=0), "--n-envs", 2]
    # The first of several seeds is 0.
    seeded = [*arguments, *flags[:2] * ("--seeds" not in flags)]
    if "--seeds" in flags:
        del arguments[arguments.index("--seed") : arguments.index("--seed") + 2]
    Path("gate").touch()
    process = cli.start(*arguments, *flags, "--json")
    wait_for(lambda: list(Path().glob("waiting-*")))
    # The command itself comes last, so that it sees whatever has died.
    for pid in reversed(with_descendants(process.pid)):
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            os.kill(pid, number)
    Path("gate").unlink()
    out, err = process.communicate(timeout=60)
    assert process.returncode > 128 and "Traceback" not in err and "Warning" not in err
    stopped = trained(strict_json(out))
    assert (stopped["status"], stopped["notes"]) == ("interrupted", [])
    resumed = cli.json("resume", stopped["id"])
    unbroken = cli.json(*seeded)
    assert same_weights(weights(resumed), weights(unbroken))


@pytest.mark.parametrize("flags", [[], ["--subprocess"], ["--env-runners", 2]], ids=str)
@pytest.mark.process
def test_an_env_can_end_the_processes_that_it_starts(cli, flags):
    run = cli.train("--n-envs", 2, *flags, env="process_envs:Simulators", episodes=0)
    assert cli.rewards(run) == [32, 32]


def test_an_env_that_handles_sigusr1_keeps_it(cli):
    before = signal.getsignal(signal.SIGUSR1)
    try:
        assert cli.train(env="process_envs:OwnHandler")["status"] == "finished"
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert Path("handled").exists()


def test_a_long_rollout_is_given_up_and_its_steps_are_not_behind_the_weights(cli):
    flags = ["--env-arg", "at=110", "--env-arg", "sleep=0.03", "--set", "n_steps=100"]
    run = cli.train(
        *flags, "--set", "batch_size=50", env="toy_envs:Signalling", steps=999, status=130
    )
    assert 110 < run["metrics"]["step_count"] < 200
    latest = checkpoint_of(run, "latest")
    assert (latest["step"], latest["training_step_count"]) == (100, 100)
    assert latest["training_episode_count"] == 10


@pytest.mark.process
def test_a_second_signal_stops_an_env_that_hangs(cli):
    process = cli.start(*quick(env="toy_envs:Hanging"))
    wait_for(Path("hanging").exists)
    process.send_signal(signal.SIGINT)
    time.sleep(1.5)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert process.returncode == 130
    assert cli.json("runs", "show", "last")["status"] == "interrupted"


def test_an_interrupted_evaluation_is_never_ranked(cli):
    arguments = ["eval", "--baseline", "random", "--env", "toy_envs:Signalling", "--n-envs", 1]
    run = cli.json(*arguments, "--env-arg", "at=25", status=130)
    assert (run["status"], run["reward"], len(cli.episodes(run))) == ("interrupted", None, 2)
    assert cli.json("leaderboard") == []
    assert "1 unfinished" in cli.text("leaderboard")


def test_an_exception_fails_the_run_and_keeps_what_it_had(cli):
    outcome = cli.run(*quick(steps=200), "--env-arg", "fail_at=75")
    assert outcome.status == 1
    assert "RuntimeError: the simulator [broke]" in outcome.err
    assert "toy_envs.py" in outcome.err
    run = cli.json("runs", "show", "last")
    assert run["status"] == "failed"
    assert run["error"].startswith("Traceback")
    assert (run["metrics"]["step_count"], run["metrics"]["episode_count"]) == (74, 7)
    assert checkpoint_of(run, "latest")["step"] == 64


def test_a_reward_of_nan_fails_the_run_and_is_never_learnt_from(cli):
    for algo in ("ppo", "dqn"):
        run = cli.train("--env-arg", "pay=nan", "--checkpoint-every", 32, algo=algo, status=1)
        assert (run["status"], run["checkpoints"]) == ("failed", [])
        assert "the env paid a reward of NaN" in run["error"]


@pytest.mark.process
def test_a_killed_run_is_lost_at_the_next_listing_and_can_be_resumed(cli, tmp_path):
    gate, command = gated(tmp_path)
    process = cli.start_cold(*command)
    running_with(cli, lambda run: run["checkpoints"])
    process.send_signal(signal.SIGSTOP)
    assert cli.json("runs", "list")[0]["status"] == "running"
    process.kill()
    # Not reaped: its process id is still taken, as it would be if another process had got it.
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    (run,) = cli.json("runs", "list")
    assert run["status"] == "lost"
    assert run["metrics"]["mean_reward"] == pytest.approx(mean(cli.rewards(run)))
    gate.unlink()
    assert cli.json("resume", run["id"])["metrics"]["training_step_count"] == 960


@pytest.mark.process
def test_a_kill_during_a_save_spares_the_previous_checkpoint(cli):
    script = f"""
import os
from helpers import wait_for
from agentctl import api
from stable_baselines3.common.base_class import BaseAlgorithm
from agentctl.cli.main import main
save = BaseAlgorithm.save
def save_then_die(model, path):
    save(model, path)
    if model.num_timesteps == 64:
        os.truncate(path, 100)
        wait_for(lambda: api.get_run("last").checkpoints)
        os.kill(os.getpid(), 9)
BaseAlgorithm.save = save_then_die
main({[*quick(steps=500), "--checkpoint-every", "32"]!r})
"""
    assert run_python("-c", script).returncode == -9
    run = cli.json("runs", "show", "last")
    assert (run["status"], checkpoint_of(run, "latest")["step"]) == ("lost", 32)
    assert cli.json("eval", "--from", "last")["metrics"]["mean_reward"] == 10
    with closing(sqlite3.connect(".agentctl/agentctl.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("output", [[], ["--json"]])
@pytest.mark.process
def test_a_reader_that_has_left_changes_neither_run_nor_status(cli, output):
    for env, status in (("toy_envs:Toy", 0), ("toy_envs:Signalling", 130)):
        at = ["--env-arg", "at=40"] * bool(status)
        process = cli.start(*quick(env, steps=128), *at, *output, stderr=subprocess.STDOUT)
        process.stdout.close()
        assert process.wait(60) == status
        assert cli.json("runs", "show", "last")["status"] == (
            "interrupted" if status else "finished"
        )


@pytest.mark.process
def test_a_run_in_training_can_be_scored_although_it_keeps_replacing_its_checkpoint(cli):
    cli.start(*ENDLESS, "--checkpoint-every", 256)
    run = running_with(cli, lambda run: run["checkpoints"])
    # The checkpoint is replaced while the evaluation imports torch.
    scored = json_of(cli.start_cold("eval", "--from", run["id"], "--episodes", 1, "--json"))
    assert scored["metrics"]["training_step_count"] > run["checkpoints"][0]["step"]

    def kept_name():
        name = cli.json("runs", "show", scored["id"])["input_checkpoint"]
        return name != "latest" and name

    kept = wait_for(kept_name)
    assert (
        checkpoint_of(cli.json("runs", "show", run["id"]), kept)["sha256"] == scored["input_sha256"]
    )


def test_a_periodic_evaluation_that_fails_keeps_the_weights_and_names_the_way_out(cli):
    run = cli.train("--eval-every", 32, env="process_envs:Licensed", status=1)
    assert "--eval-every 0" in run["error"]
    assert checkpoint_of(run, "latest")["step"] == 32
    assert cli.json("eval", "--from", "last")["reward"] == 10
