import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from conftest import ROOT, TESTS, folder_of, quick

from agentctl import api
from agentctl.agents import closing as env_closing
from agentctl.store import disks
from agentctl.store.database import Store
from agentctl.store.editing import create_group
from agentctl.store.values import RunFacts
from agentctl.store.writer import RunWriter


def can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", "/mnt"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


def sql(store, statement):
    with closing(sqlite3.connect(store.file)) as database, database:
        return database.execute(statement).fetchall()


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
    script = ["unshare", "-rm", sys.executable, TESTS / "faulty_disks.py"]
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


@pytest.mark.parametrize(("how", "said"), [("hangs", "given up"), ("raises", "is gone")])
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


def test_doctor_names_damaged_files_and_changed_data(cli, store):
    assert cli.json("doctor")["healthy"]
    assert not list(Path().iterdir())
    first, second = cli.train(), cli.train(episodes=0)
    report = cli.json("doctor")
    assert (report["runs"], report["files"], report["spare"]) == (3, 6, [])
    assert report["extras"]["serve"]
    (folder_of(first) / "model.zip").write_text("rot")
    (folder_of(second) / "metrics.json").unlink()
    sql(store, "UPDATE point SET value = 7 WHERE series = (SELECT min(series) FROM point)")
    sql(store, f"UPDATE run SET seed = 9 WHERE id = '{second['id']}'")
    report = cli.json("doctor", "--repair", status=1)
    assert report["altered_runs"] == [first["id"], second["id"]]
    assert report["damaged_files"] == {
        str(folder_of(first) / "model.zip"): "has changed since it was saved",
        str(folder_of(second) / "metrics.json"): "is missing",
    }
    assert f"{second['id'][:8]} does not match its record" in cli.run("doctor").out


def test_repair_and_reclaim_delete_only_what_is_spare(cli, store):
    stopped = cli.json(*quick("toy_envs:Signalling", "dqn"), "--env-arg", "at=40", status=130)
    assert cli.json("doctor")["spare"] == []
    cli.json("resume", stopped["id"])
    live = RunWriter(store, RunFacts(type="learn"))
    own = store.run_folder(stopped["id"]) / "checkpoints"
    paths = {
        "draft": own / ".latest-9.partial",
        "incoming": store.folder / "incoming" / "abc",
        "whole": own / "latest-9",
        "orphan": store.run_folder("a" * 32) / "checkpoints" / "final-1",
        "young": store.run_folder("b" * 32) / "checkpoints" / "final-1",
        "in use": live.folder / "checkpoints" / ".latest-1.partial",
        "the user's": store.folder / "runs" / "notes",
    }
    for path in paths.values():
        path.mkdir(parents=True)
        (path / "file").write_text("12345")
    os.utime(store.run_folder("a" * 32), (0, 0))
    paths["buffer"] = folder_of(stopped, "latest") / "replay_buffer.npz"

    def left_after(*flags):
        assert cli.json("doctor", *flags)["healthy"]
        return {name for name, path in paths.items() if path.exists()}

    assert "10 bytes left over" in cli.text("doctor")
    assert left_after() == paths.keys()
    assert left_after("--repair") == paths.keys() - {"draft", "incoming"}
    assert left_after("--reclaim") == {"young", "in use", "the user's"}
    live.end("finished")
    assert cli.json("eval", "--from", stopped["id"])["reward"] == 10


def test_reclaim_shrinks_the_database(cli, store):
    with api.open_run("big") as group:
        for step in range(20_000):
            group.log({"x": step / 3}, step)
    cli.json("runs", "rm", "big")
    before = store.file.stat().st_size
    assert cli.json("doctor")["unused_database_bytes"] > 300_000
    assert cli.json("doctor", "--reclaim")["unused_database_bytes"] == 0
    assert store.file.stat().st_size < before - 300_000


def test_any_damaged_page_is_named_and_costs_only_what_it_held(cli, store):
    run = cli.train()
    for index in range(30):
        create_group(store, RunFacts(type="group", provenance={"padding": str(index) * 500}))
    store.close()
    good, everyone = store.file.read_bytes(), cli.ids()
    pages = random.Random(0).sample(range(1, len(good) // 4096), 10)
    damaged = [good[: n * 4096] + b"\xff" * 4096 + good[(n + 1) * 4096 :] for n in pages]
    rescued = []
    for content in (*damaged, good[:-5000]):
        store.file.write_bytes(content)
        for view in (["runs", "list"], ["runs", "show", run["id"]], ["leaderboard"]):
            outcome = cli.run(*view)
            assert outcome.status == 0 or "doctor --repair" in outcome.err
        assert cli.json("doctor", status=1)["database_faults"]
        assert store.file.read_bytes() == content
        report = json.loads(cli.run("doctor", "--repair", "--json").out)
        if "error" in report:
            # The page at the root of the runs leads to all the others.
            assert "Nothing in" in report["error"]
            assert store.file.read_bytes() == content
            continue
        (kept,) = store.folder.glob("*.damaged-*[0-9]")
        assert (report["database_faults"], kept.read_bytes()) == ([], content)
        kept.unlink()
        rescued.append(len(cli.ids()))
        assert cli.ids() <= everyone
        cli.text("runs", "tree")
    assert len(rescued) >= 10
    assert min(rescued) >= len(everyone) - 6
    assert folder_of(run).exists()


def test_after_a_rescue_the_weights_of_lost_runs_are_kept(cli, store):
    run = cli.train(episodes=0)
    cli.json("runs", "new", "other")
    sql(store, f"DELETE FROM run WHERE id = '{run['id']}'")
    assert "refer to rows that are gone" in cli.run("doctor").out
    assert cli.json("doctor", "--repair")["spare"][0]["kind"] == "unlisted"
    assert "weights of runs" in cli.refusal("doctor", "--reclaim")
    assert folder_of(run).exists()
    store.file.write_bytes(b"x" * 5000)
    assert "Nothing in" in cli.run("doctor", "--repair").err
