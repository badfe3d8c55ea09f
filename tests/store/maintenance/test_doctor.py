import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import contents, folder_of, quick, sql

from agentctl import api
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.transfer.exports import export_runs
from agentctl.store.transfer.imports import receive
from agentctl.store.types import Parts, RunFacts
from agentctl.store.write.edits import create_group
from agentctl.store.write.writer import RunWriter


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
        "incoming": store.folder / "incoming" / ("c" * 32),
        "whole": own / "latest-9",
        "orphan": store.run_folder("a" * 32) / "checkpoints" / "final-1",
        "young": store.run_folder("b" * 32) / "checkpoints" / "final-1",
        "in use": live.folder / "checkpoints" / ".latest-1.partial",
        "the user's": store.folder / "runs" / "notes",
        "the user's mail": store.folder / "incoming" / "photos",
        "the user's copy": own / "latest-good",
        "the user's draft": own / "notes.partial",
        "newer than the database": own / "final-64",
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
    kept = {"young", "in use", *(name for name in paths if "user's" in name)}
    assert left_after("--reclaim") == kept | {"orphan", "newer than the database"}
    assert left_after("--delete-unknown") == kept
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


@pytest.mark.slow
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
        outcome = cli.run("export", run["id"], "-o", "x.zip")
        assert outcome.status == 0 or "agentctl doctor" in outcome.err
        assert cli.json("doctor", status=1)["database_faults"]
        assert store.file.read_bytes() == content
        report = json.loads(cli.run("doctor", "--repair", "--json").out)
        if "error" in report:
            # The page at the root of the runs leads to all the others.
            assert "is unreadable" in report["error"]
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
    report = cli.json("doctor", "--repair", "--reclaim")
    assert f"lost at least 1 run: {run['id'][:8]}" in report["done"][1]
    assert [each["kind"] for each in report["spare"]] == ["unknown"]
    assert (folder_of(run) / "model.zip").exists()
    store.file.write_bytes(b"x" * 5000)
    assert "is unreadable" in cli.run("doctor", "--repair").err


@pytest.mark.parametrize(("content", "state"), [(None, "missing"), (b"", "empty")])
def test_a_lost_database_is_damage_and_is_not_replaced_in_silence(cli, store, content, state):
    run = cli.train()
    store.file.unlink() if content is None else store.file.write_bytes(content)
    assert cli.json("doctor", "--reclaim", status=1)["database_faults"] == [f"it is {state}"]
    assert f"it is {state}" in cli.run("doctor").out
    for command in (["runs", "list"], ["runs", "new", "x"], quick()):
        assert f"agentctl.db is {state}" in cli.refusal(*command)
    assert "Restore a copy" in cli.refusal("doctor", "--repair")
    assert (store.file.read_bytes() if store.file.exists() else None) == content
    assert (folder_of(run) / "model.zip").exists()


def test_a_rescue_lists_a_checkpoints_files_again(cli, store):
    run = cli.train()
    rows = sql(store, "SELECT * FROM artifact ORDER BY path")
    (folder_of(run) / "notes.txt").write_text("mine")
    sql(store, "DELETE FROM artifact")
    report = cli.json("doctor", "--reclaim", status=1)
    assert report["damaged_files"] == {str(folder_of(run)): "has no files on record"}
    assert "agentctl doctor" in cli.refusal("export", run["id"], "-o", "x.zip")
    sql(store, "INSERT INTO tag VALUES (99, 'of', 'no run')")
    assert cli.json("doctor", "--repair")["healthy"]
    assert sql(store, "SELECT * FROM artifact ORDER BY path") == rows


def test_a_damaged_run_keeps_all_its_weights_and_a_bundle_restores_its_files(cli, store):
    run = cli.train()
    cli.json("export", run["id"], "-o", "good.zip")
    folder = folder_of(run)
    other = folder.rename(folder.with_name("latest-1"))
    assert len(cli.json("doctor", "--reclaim", status=1)["damaged_files"]) == 3
    assert other.exists()
    assert cli.json("import", "good.zip")["updated"] == [run["id"]]
    assert cli.json("import", "good.zip")["updated"] == []
    assert cli.json("doctor", "--reclaim")["healthy"]
    assert not other.exists()


def test_a_run_that_has_lost_data_gives_no_bundle_but_its_curves_can_be_saved(cli, store):
    run = cli.train()
    sql(store, "DELETE FROM episode WHERE position = 0")
    assert "does not match its record" in cli.refusal("export", run["id"], "-o", "x.zip")
    assert not Path("x.zip").exists()
    assert cli.json("export", run["id"], "-o", "curves", "--format", "tensorboard")["exported"]


@pytest.mark.parametrize("table", ["episode", "point"])
def test_export_names_damage_among_the_figures(cli, store, table):
    run = cli.train()
    ((page,),) = sql(store, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    with store.file.open("r+b") as stream:
        stream.seek((page - 1) * 4096)
        stream.write(bytes(4096))
    for name in ("bundle", "tensorboard"):
        assert "is damaged" in cli.refusal("export", run["id"], "-o", name, "--format", name)


def test_a_refused_import_leaves_unknown_weights_where_they_were(cli, store):
    run = cli.train("--store", "other", episodes=0)
    cli.json("runs", "new", "here")
    shutil.copytree(Path("other/runs", run["id"]), store.run_folder(run["id"]))
    before = contents()
    with closing(Store(Path("other"))) as other:
        for parcel in export_runs(other, [run["id"]], Parts()):
            altered = replace(parcel, run=parcel.run.model_copy(update={"seed": 9}))
            with pytest.raises(StoreError, match="has been altered"):
                receive(store, [altered], trust=False)
            store.close()
            assert contents() == before
            assert receive(store, [parcel], trust=False).imported == [run["id"]]
    report = cli.json("doctor")
    assert (report["healthy"], report["files"], report["spare"]) == (True, 3, [])


def test_doctor_shows_sqlites_version_and_what_is_wrong_with_an_old_one(cli, monkeypatch):
    assert f"sqlite={sqlite3.sqlite_version}" in cli.text("doctor")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 3))
    assert cli.json("doctor")["warnings"] == []
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 32, 0))
    assert "SQLite 3.32.0 has a rare fault" in cli.text("doctor")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    assert "needs SQLite 3.32 or newer, and this Python has 3.31.1" in cli.refusal("leaderboard")


@pytest.mark.parametrize(
    ("needed", "words"), [("numpy<1", "it needs numpy<1, and "), ("absent", "absent is not inst")]
)
def test_doctor_says_why_numba_cannot_load(cli, monkeypatch, needed, words):
    Path("site/numba-0.1.dist-info").mkdir(parents=True)
    Path("site/numba-0.1.dist-info/METADATA").write_text(f"Name: numba\nRequires-Dist: {needed}\n")
    monkeypatch.syspath_prepend(Path("site").absolute())
    assert words in cli.json("doctor")["warnings"][-1]
