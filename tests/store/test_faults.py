import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import ROOT, SUPPORT, quick, sql

from agentctl import api
from agentctl.agents.envs import shutdown as env_closing
from agentctl.store.db import disks
from agentctl.store.db.connection import Store


def can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", "/mnt"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


def test_kills_at_random_moments_and_32_writers_do_no_harm():
    script = [
        sys.executable,
        ROOT / "benchmarks" / "faults.py",
        "--kills",
        "8",
        "--reports",
        "120",
    ]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["kills"] == {"training": 2, "saving": 2, "deleting": 2, "importing": 2}
    assert result["trainings"]["lost"] >= 2
    assert result["points"] == 32 * 120 * 10


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
def test_a_full_disk_and_a_read_only_one():
    script = ["unshare", "-rm", sys.executable, SUPPORT / "faulty_disks.py"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.stdout == "all held\n", done.stderr


def test_a_store_moved_to_a_network_disk_loses_its_log_and_says_so(cli, store, monkeypatch):
    cli.json("runs", "new", "local")
    assert sql(store, "PRAGMA journal_mode") == [("wal",)]
    place = str(Path.cwd().resolve())
    lines = ["/dev/a / ext4 rw", f"lab:/x {place} nfs4 rw", f"b {place}/on\\040disk xfs rw"]
    Path("mounts").write_text("\n".join(lines))
    monkeypatch.setattr(disks, "MOUNTS", Path("mounts"))
    outcome = cli.run(*quick())
    assert (outcome.status, outcome.err.count("nfs4 file system")) == (0, 1)
    assert sql(store, "PRAGMA journal_mode") == [("delete",)]
    assert cli.json("doctor")["network"] == "nfs4"
    cli.json("export", "last", "-o", "x.zip")
    assert "nfs4" in cli.run("import", "x.zip", "--store", "new").err
    assert sql(Store(Path("new")), "PRAGMA journal_mode") == [("delete",)]
    assert cli.run("runs", "new", "x", "--store", "on disk/store").err == ""
    monkeypatch.setenv("AGENTCTL_NETWORK_STORE", "1")
    assert cli.json("doctor", "--store", "on disk/store")["network"] == "network"


@pytest.mark.parametrize(
    ("how", "said"), [("hangs", "given up"), ("raises", "is gone"), ("exits", "SystemExit")]
)
def test_an_env_that_will_not_close_costs_a_warning(cli, monkeypatch, how, said):
    monkeypatch.setattr(env_closing, "CLOSE_SECONDS", 0.2)
    monkeypatch.setattr(env_closing, "_hung", set())
    outcome = cli.run(*quick("toy_envs:Stubborn"), "--env-arg", f"how={how}", "--eval-every", 32)
    assert (outcome.status, said in outcome.err) == (0, True)
    assert [(run["status"], run["reward"]) for run in cli.json("runs", "list")] == [
        ("finished", 10)
    ] * 2


@pytest.mark.filterwarnings("ignore:.*given up")
def test_a_hang_on_close_is_given_up_outside_the_main_thread_too(monkeypatch):
    monkeypatch.setattr(env_closing, "CLOSE_SECONDS", 0.1)
    monkeypatch.setattr(env_closing, "_hung", set())
    settings = {"baseline": "random", "env": "toy_envs:Stubborn", "env_args": {"how": "hangs"}}
    thread = threading.Thread(target=api.evaluate, kwargs=settings | {"episodes": 1}, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()
    assert api.get_run("last").reward == 10


def test_an_evaluation_says_that_the_policy_was_shown_nan(cli):
    run = cli.train()
    assert run["evaluation"]["notes"] == []
    (note,) = cli.json("eval", "--from", run["id"], "--env", "toy_envs:Blind")["notes"]
    assert "Observations held NaN" in note


@pytest.mark.parametrize("flag", ["--set=gamma=", "--env-arg=x=", "--wrapper=", "--connector="])
def test_text_past_the_limit_is_refused_briefly_with_the_limit(cli, flag):
    message = cli.refusal(*quick(), flag + "a" * 10_001)
    assert "10,000 characters" in message and len(message) < 300
