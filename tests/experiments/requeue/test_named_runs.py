"""`train --name X --resume`, for one run."""

import signal
import time
from pathlib import Path

import pytest
from gated_runs import gated, held_workers, in_full, learn_runs, unseeded
from helpers import TOY, quick, sql, wait_for
from own_project import forget_project, make_project, set_bonus, write

from agentctl import api
from agentctl.store.write.liveness import OTHER_HOST_SILENCE_SECONDS

NAMED = ["--name", "x", "--resume"]
STOPS = [*unseeded(env="toy_envs:Signalling", steps=160), "--env-arg", "at=40"]
AT_ONCE = ["--max-time", "0.001s"]


@pytest.fixture
def project():
    make_project()
    yield
    forget_project()


def move_to_another_host(store, silent_for=0):
    beat = time.time() - silent_for
    sql(store, f"UPDATE claim SET host = 'node7', heartbeat_at = {beat}")
    sql(
        store,
        "UPDATE run SET provenance = json_set(provenance, '$.host', 'node7'), "
        f"heartbeat_at = {beat} WHERE status = 'running'",
    )


def test_one_line_starts_goes_on_and_is_done_and_the_name_follows(cli, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    first = cli.json(*STOPS, *NAMED, status=130)
    Path("signalled").unlink()
    second = cli.json("resume", "x", status=130)
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    last = cli.json(*STOPS, *NAMED, "--threads", 1, "--device", "cpu")
    assert (last["model_input_run"], last["seed"]) == (second["id"], first["seed"])
    assert (last["metrics"]["training_step_count"], last["spec"]["device"]) == (160, "cpu")
    assert [run["provenance"]["slurm_job_id"] for run in (first, last)] == ["41", "42"]
    assert [run["name"] for run in learn_runs(cli)] == [None, None, "x"]

    before = cli.ids()
    assert cli.json(*STOPS, *NAMED) == cli.json("runs", "show", "x") == last
    assert "evaluation" in cli.text(*STOPS, *NAMED) and cli.ids() == before
    assert cli.json("eval", "--from", "x")["model_input_run"] == last["id"]
    assert cli.json("doctor")["healthy"] and not list(Path(".agentctl/claims").iterdir())


def test_a_plain_name_stays_with_its_run_until_the_flag_is_used(cli):
    stopped = cli.json(*STOPS, "--name", "x", status=130)
    finished = cli.json("resume", "x")
    assert cli.json("runs", "show", "x")["id"] == stopped["id"]
    assert cli.json(*STOPS, *NAMED)["id"] == cli.json("runs", "show", "x")["id"] == finished["id"]


def test_anything_else_under_the_name_is_refused(cli):
    cli.train(*NAMED)
    cli.json("runs", "new", "folder")
    for flags, message in {
        "--steps 96 --set gamma=0.5": "steps is 64, not 96; set.gamma is 0.99, not 0.5",
        "--seed 1": "seed is 0, not 1",
        "--env-arg pay=2": "env_args.pay is unset, not 2",
        "--name folder": "no training",
        "--only 0": "Add --seeds",
    }.items():
        assert message in cli.refusal(*quick(), *NAMED, *flags.split())
    assert "without --seeds" in cli.refusal(*unseeded(), *NAMED, "--seeds", 2)
    assert "Add --name" in cli.refusal(*quick(), "--resume")
    cli.train("--name", "x")
    assert "2 runs are named 'x'" in cli.refusal(*quick(), *NAMED)


def test_a_missing_evaluation_is_all_that_is_made(cli):
    parent = cli.train()
    line = ["train", "sb3", "--from", parent["id"], *NAMED]
    trained = cli.json(*line)
    cli.json("runs", "rm", trained["evaluation"]["id"])
    again = cli.json(*line)
    assert (again["id"], again["reward"]) == (trained["id"], 10)
    assert again["evaluation"]["protocol_id"] == trained["evaluation"]["protocol_id"]


@pytest.mark.slow
def test_it_runs_stored_code_unless_it_failed_and_needs_trust_once_imported(cli, project):
    line = [*unseeded(env="maze:Maze"), *NAMED]
    set_bonus("None")
    failed = cli.json(*line, status=1)
    set_bonus(100)
    restarted = cli.json(*line, *AT_ONCE, status=75)
    assert (restarted["seed"], restarted["model_input_run"]) == (failed["seed"], None)
    write("maze.py", "def broken(:\n")
    cli.json("export", "x", "-o", "x.zip")
    assert cli.json(*line)["reward"] == 100

    cli.json("import", "x.zip", "--store", "theirs")
    assert "add --trust" in cli.refusal(*line, "--store", "theirs")
    assert cli.json(*line, "--store", "theirs", "--trust")["reward"] == 100


@pytest.mark.process
def test_of_two_at_once_one_trains_and_its_successor_waits_it_out(cli, store, tmp_path):
    gate, line = gated(tmp_path, *NAMED)
    twins = [cli.start(*line), cli.start(*line)]
    (refused,) = wait_for(lambda: [twin for twin in twins if twin.poll() is not None])
    assert refused.returncode == 2 and "'x' is still running" in refused.communicate()[1]
    held_workers(gate, 1)
    (first,) = learn_runs(cli)
    wait_for(lambda: in_full(cli, first)["checkpoints"])

    move_to_another_host(store)
    outcome = cli.run(*line)
    assert outcome.status == 2 and "Waiting" in outcome.err
    assert "still running on node7" in outcome.err

    (survivor,) = set(twins) - {refused}
    survivor.kill()
    survivor.wait()
    gate.unlink()
    assert "while waiting for node7" in cli.json(*line, *AT_ONCE, status=75)["error"]
    waiting = cli.start(*line)
    assert "Waiting up to" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    assert "Traceback" not in waiting.communicate(timeout=60)[1] and waiting.returncode == 130

    move_to_another_host(store, OTHER_HOST_SILENCE_SECONDS - 0.5)
    assert cli.json(*line)["model_input_run"] == first["id"]
    assert [run["status"] for run in learn_runs(cli)] == ["lost", "finished"]


def test_the_api_returns_the_interrupted_run_and_goes_on():
    settings = {"steps": 64, "eval_episodes": 1, "set": {"n_steps": 32, "batch_size": 32}}
    stopped = api.train(TOY, name="x", resume=True, max_time=0.001, **settings)
    assert stopped.status == "interrupted"
    done = api.train(TOY, name="x", resume=True, **settings)
    assert (done.reward, done.seed) == (10, stopped.seed)
    assert api.train(TOY, name="x", resume=True, **settings).id == api.get_run("x").id == done.id
    with pytest.raises(api.InputError, match="steps is 64, not 32"):
        api.train(TOY, name="x", resume=True, **settings | {"steps": 32})
