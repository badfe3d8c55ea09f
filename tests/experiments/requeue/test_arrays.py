"""`--resume` and `--only` for experiments, with real tasks at once."""

import os
import signal
from pathlib import Path

import pytest
from gated_runs import gated, held_workers, in_full, learn_runs, unseeded
from helpers import wait_for
from own_project import forget_project, make_project, set_bonus, write
from warm_python import WarmPython

NAMED = ["--name", "x", "--resume"]
DIES_ON_NODE7 = """
import os, socket, sys
from agentctl.cli.main import main
from agentctl.experiments.scheduler import Scheduler
socket.gethostname = lambda: "node7"
Scheduler.run = lambda self, members, count: next(members) and os._exit(9)
main(sys.argv[1:])
"""


def group_statuses(cli):
    return {run["name"]: run["status"] for run in cli.json("runs", "list", "--type", "group")}


def start_task(cli, line, index):
    variables = os.environ | {"SLURM_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(index)}
    return cli.start(*line, "--only", index, env=variables)


@pytest.mark.process
def test_tasks_at_once_share_their_groups_whose_status_follows_the_members(cli, tmp_path):
    gate, line = gated(tmp_path, "--grid", "gamma=0.5,0.9", "--seeds", 2, *NAMED)
    line = ["sweep", *line[1:]]
    tasks = [start_task(cli, line, index) for index in (0, 1)]
    held_workers(gate, 2)
    wait_for(lambda: all(in_full(cli, run)["checkpoints"] for run in learn_runs(cli)))
    assert len(cli.json("runs", "list", "--type", "group")) == 2
    assert "Run 1 of 'x' is still running" in cli.refusal(*line, "--only", 1)
    assert "still running" in cli.refusal(*line)

    # The group outlives the task that is killed, and one that comes and goes.
    os.killpg(tasks[0].pid, signal.SIGKILL)
    tasks[0].wait()
    assert group_statuses(cli) == {"x": "running", "gamma=0.5": "running"}
    assert "Still running" in cli.refusal("runs", "rm", "x", "--cascade")
    assert cli.json(*line, "--only", 2, "--max-time", "0.001s", status=75)["status"] == "running"
    gate.unlink()
    assert tasks[1].wait(60) == 0
    assert group_statuses(cli) == {"x": "lost", "gamma=0.5": "lost"}
    lost, finished = learn_runs(cli)
    assert in_full(cli, finished)["provenance"]["slurm_array_task_id"] == "1"

    assert cli.json(*line, "--only", 0)["member"]["model_input_run"] == lost["id"]
    assert group_statuses(cli) == {"x": "interrupted", "gamma=0.5": "finished"}
    assert [row["n"] for row in cli.json("compare", "x")["rows"]] == [2]
    assert cli.json("resume", "x", "--jobs", 1)["status"] == "finished"
    assert len(learn_runs(cli, "--status", "finished")) == 4

    before = cli.json("runs", "list")
    assert cli.json(*line, "--only", 1)["member"]["id"] == finished["id"]
    assert cli.json(*line)["status"] == "finished" and cli.json("runs", "list") == before
    assert len(cli.json("export", "x", "-o", "x.zip")["exported"]) == len(before)
    assert cli.json("doctor")["healthy"] and not list(Path(".agentctl/claims").iterdir())


@pytest.mark.process
def test_a_later_task_runs_the_groups_code_and_a_failed_one_todays(cli):
    make_project()
    line = [*unseeded(env="maze:Maze"), "--seeds", "4,9", *NAMED]
    try:
        set_bonus("None")
        assert cli.json(*line, "--only", 0, status=1)["status"] == "interrupted"
        set_bonus(100)
        assert cli.json(*line, "--only", 0)["member"]["reward"] == 100
        write("maze.py", "def broken(:\n")
        group = cli.json(*line, "--only", 1, "--threads", 1)
        member = group["member"]
        assert (group["status"], member["seed"], member["reward"]) == ("finished", 9, 100)

        cli.json("export", "x", "-o", "x.zip")
        cli.json("import", "x.zip", "--store", "theirs")
        assert "add --trust" in cli.refusal(*line, "--store", "theirs")
        cli.json("runs", "rm", member["id"], "--cascade")
        assert cli.json(*line)["status"] == "finished"
        assert [run["seed"] for run in learn_runs(cli, "--status", "finished")] == [4, 9]
    finally:
        forget_project()


@pytest.mark.process
def test_other_settings_and_indexes_are_refused(cli):
    line = [*unseeded("sweep"), "--grid", "gamma=0.5,0.9"]
    described = cli.text(*line, *NAMED, "--seeds", 3, "--only", 4, "--dry-run")
    assert "--only takes 0 to 5" in described and "Run 4 is gamma=0.9 seed 1" in described
    assert "0 to 1" in cli.refusal(*line, *NAMED, "--only", 2)
    assert "--resume" in cli.refusal(*line, "--only", 0)
    assert "Drop --only" in cli.refusal(*unseeded("tune"), "--trials", 1, *NAMED, "--only", 0)

    cli.json(*line, *NAMED, "--seeds", 3, "--max-time", "0.001s", status=75)
    assert cli.json(*line, *NAMED, "--dry-run")["run_count"] == 6
    for flags, message in {
        "--seeds 2": "seeds is [0, 1, 2], not [0, 1]",
        "--grid n_envs=1,2": "grid.n_envs is unset, not 1,2",
        "--steps 32": "steps is 64, not 32",
        "--device cuda:99": "cuda:99",
    }.items():
        assert message in cli.refusal(*line, *NAMED, *flags.split())


@pytest.mark.process
def test_a_search_goes_on_with_the_seed_that_it_drew(cli):
    line = [*unseeded("tune"), "--trials", 1, "--seeds", 1, "--space", "gamma=0.5,0.9", *NAMED]
    stopped = cli.json(*line, "--max-time", "0.001s", status=75)
    done = cli.json(*line, "--jobs", 1)
    assert (done["id"], done["status"]) == (stopped["id"], "finished")
    assert cli.json(*line) == done
    assert "trials is 1, not 2" in cli.refusal(*line, "--trials", 2)


@pytest.mark.process
def test_a_task_waits_out_its_predecessor_on_another_host(cli, monkeypatch):
    line = [*unseeded("sweep"), "--grid", "gamma=0.5,0.9", *NAMED, "--only"]
    # It dies once it has claimed its run in both groups.
    predecessor = WarmPython(["-c", DIES_ON_NODE7, *line, 0])
    assert predecessor.wait(60) == 9
    assert cli.json(*line, 1)["status"] == "running"

    waited = cli.run(*line, 0, "--max-time", "0.001s")
    assert waited.status == 75 and "Run 0 of 'x' was running on node7. Waiting" in waited.err
    monkeypatch.setattr("agentctl.store.write.liveness.OTHER_HOST_SILENCE_SECONDS", 2)
    cli.json(*line, 0)
    assert set(group_statuses(cli).values()) == {"finished"}
