import errno
import math
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import folder_of, sql, wait_for
from sqlmodel import Field, SQLModel
from warm_python import WarmPython

from agentctl.store.errors import StoreBusyError
from agentctl.store.read.queries import get_run
from agentctl.store.read.series import read_episodes, read_series
from agentctl.store.types import Artifact, Checkpoint, RunFacts
from agentctl.store.write.edits import create_group
from agentctl.store.write.liveness import mark_lost_runs
from agentctl.store.write.writer import RunWriter

WRITER = """
import sys, time
from pathlib import Path
from agentctl.store.db.connection import Store
from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter
print("ready", flush=True)
sys.stdin.readline()
writer = RunWriter(Store(Path(".agentctl")), RunFacts(type="learn"))
for step in range(300):
    writer.add_metrics(step, {"loss": step})
    writer.add_episode(step, step, 1, None, "terminated")
    time.sleep(0.01)
    while step == 299 and not Path("locked").exists():
        time.sleep(0.01)
writer.end("finished")
"""


@pytest.mark.process
def test_eight_writers_meet_an_absent_store_and_outlast_a_ten_second_lock(cli, store):
    writers = [WarmPython(["-c", WRITER]) for _ in range(8)]
    cli.processes += writers
    for process in writers:
        process.stdout.readline()
    for process in writers:
        process.stdin.close()
    wait_for(lambda: len(cli.json("runs", "list")) == 8)

    with closing(sqlite3.connect(store.file, timeout=30, isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        Path("locked").touch()
        until = time.monotonic() + 10
        while time.monotonic() < until:
            assert "running" in {run["status"] for run in cli.json("runs", "list")}
            time.sleep(1)
        blocker.execute("COMMIT")

    assert [process.wait(60) for process in writers] == [0] * 8
    runs = cli.json("runs", "list")
    assert [run["status"] for run in runs] == ["finished"] * 8
    for run in runs:
        assert cli.series(run)["loss"] == [[step, step] for step in range(300)]
        assert cli.rewards(run) == list(range(300))
    assert (store.folder / ".gitignore").read_text() == "*\n"


def test_queued_data_reaches_the_disk_unprompted(store):
    writer = RunWriter(store, RunFacts(type="learn"))
    writer.add_episode(5, 2.0, 5, None, "terminated")
    assert wait_for(lambda: read_episodes(store, writer.id))[0].reward == 2
    writer.end("finished")


def test_numpy_numbers_and_non_finite_values_come_back_as_they_went_in(store):
    writer = RunWriter(store, RunFacts(type="learn"))
    for step, value in enumerate([np.float32(0.5), np.int64(3), math.inf, -math.inf, math.nan]):
        writer.add_metrics(np.int64(step), {"x": value})
    writer.add_episode(np.int64(1), np.float32(0.25), np.int32(2), np.uint32(3), "truncated")
    writer.end("finished")
    points = read_series(store, writer.id)["x"]
    assert points[:4] == [(0, 0.5), (1, 3), (2, math.inf), (3, -math.inf)]
    assert math.isnan(points[4][1])
    assert math.isnan(get_run(store, writer.id).metrics["x"])
    (episode,) = read_episodes(store, writer.id)
    assert (episode.step, episode.reward, episode.length, episode.seed) == (1, 0.25, 2, 3)


def test_a_replaced_checkpoint_stays_if_another_run_loaded_it(store):
    parent = RunWriter(store, RunFacts(type="learn"))

    def save(step):
        folder = parent.folder / f"best-{step}"
        folder.mkdir()
        files = [Artifact(folder / "model.zip", f"file {step}", 1)]
        parent.add_checkpoint(Checkpoint("best", step, folder, f"hash {step}", step, 0), files)
        wait_for(lambda: step in [each.step for each in get_run(store, parent.id).checkpoints])

    save(1)
    facts = RunFacts(type="evaluate", model_input_run=parent.id, input_sha256="hash 1")
    RunWriter(store, facts).end("finished")
    save(2)
    save(3)
    parent.end("finished")
    assert [each.name for each in get_run(store, parent.id).checkpoints] == ["best-1", "best"]
    assert sorted(each.name for each in parent.folder.iterdir()) == ["best-1", "best-3"]
    with closing(sqlite3.connect(store.file)) as database:
        assert database.execute("SELECT sha256 FROM artifact").fetchall() == [
            ("file 1",),
            ("file 3",),
        ]


def test_a_checkpoint_is_listed_only_once_the_disk_has_it(store, monkeypatch):
    writer = RunWriter(store, RunFacts(type="learn"))
    folder = writer.folder / "final-1"
    folder.mkdir()
    (folder / "model.zip").touch()

    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    files = [Artifact(folder / "model.zip", "file", 0)]
    writer.add_checkpoint(Checkpoint("final", 1, folder, "hash", 1, 0), files)
    writer.end("finished")
    run = get_run(store, writer.id)
    assert (run.status, run.checkpoints) == ("failed", ())
    assert "Input/output error" in run.error


def test_more_rows_than_one_statement_takes_are_all_stored(store):
    writer = RunWriter(store, RunFacts(type="learn"))
    for step in range(600):
        writer.add_metrics(step, {"every": step / 7, f"own/{step}": step})
        writer.add_episode(step, step / 7, 1, None, "terminated")
    writer.end("finished")
    assert sql(store, "SELECT count(*) FROM point") == [(1200,)]
    assert [each.reward for each in read_episodes(store, writer.id)] == [n / 7 for n in range(600)]
    metrics = get_run(store, writer.id).metrics
    assert (metrics["every"], metrics["own/300"]) == (599 / 7, 300)


def test_a_run_of_another_host_is_lost_only_after_its_heartbeat_stops(store):
    run_id = create_group(store, RunFacts(type="group", provenance={"host": "elsewhere"}))
    for silence, expected in ((10, "running"), (1000, "lost")):
        with closing(sqlite3.connect(store.file)) as database, database:
            database.execute(
                "UPDATE run SET status = 'running', heartbeat_at = ?", [time.time() - silence]
            )
        mark_lost_runs(store)
        assert get_run(store, run_id).status == expected


def test_a_newer_store_is_refused_and_left_untouched(cli, store):
    cli.json("runs", "new", "old")
    with closing(sqlite3.connect(store.file)) as database:
        database.execute("PRAGMA user_version = 99")
    before = {file: file.read_bytes() for file in store.folder.iterdir()}
    for command in (["runs", "list"], ["runs", "new", "x"], ["train", "sb3", "CartPole-v1"]):
        assert "newer agentctl (schema 99" in cli.refusal(*command)
    assert {file: file.read_bytes() for file in store.folder.iterdir()} == before


@pytest.mark.parametrize(("content", "message"), [(b"x" * 5000, "is damaged"), (b"", "is empty")])
def test_a_file_that_is_not_our_database_is_named(cli, store, content, message):
    store.folder.mkdir()
    store.file.write_bytes(content)
    assert f"agentctl.db {message}" in cli.refusal("runs", "list")
    assert store.file.read_bytes() == content


def test_a_moved_store_still_works(cli):
    run = cli.train()
    Path(".agentctl").rename("moved #1 é?")
    moved = cli.json("--store", "moved #1 é?", "runs", "show", run["id"])
    assert folder_of(moved).is_relative_to(Path("moved #1 é?").absolute())
    assert cli.json("eval", "--from", "last", "--store", "moved #1 é?")["reward"] == 10


def test_looking_creates_nothing(cli):
    for command in (["runs", "list"], ["runs", "tree"], ["leaderboard"]):
        assert "agentctl train sb3 CartPole-v1" in cli.text(*command)
        assert cli.json(*command) == []
    assert not list(Path().iterdir())


def test_a_host_program_can_have_a_table_of_the_same_name():
    class Run(SQLModel, table=True):
        id: int = Field(primary_key=True)

    assert list(SQLModel.metadata.tables) == ["run"]


def test_another_programs_database_is_left_alone(cli, store):
    store.folder.mkdir()
    sql(store, "CREATE TABLE theirs (x)")
    before = store.file.read_bytes()
    for command in (["runs", "new", "x"], ["doctor", "--repair"]):
        assert "is not an agentctl database" in cli.refusal(*command)
    assert store.file.read_bytes() == before


def test_the_end_of_a_run_outwaits_a_lock_at_which_other_writes_give_up(store, monkeypatch):
    monkeypatch.setattr("agentctl.store.write.writer.BUSY_TIMEOUT_SECONDS", 0.01)
    patient, hasty = (RunWriter(store, RunFacts(type="learn")) for _ in range(2))
    with (
        ThreadPoolExecutor() as pool,
        closing(sqlite3.connect(store.file, timeout=30, isolation_level=None)) as blocker,
    ):
        blocker.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch:
            patch.setattr("agentctl.store.write.writer.LAST_FLUSH_SECONDS", 0.01)
            with pytest.raises(StoreBusyError):
                hasty.end("finished")
        patient.add_metrics(1, {"loss": 2})
        ending = pool.submit(patient.end, "finished")
        with pytest.raises(TimeoutError):
            ending.result(timeout=0.3)
        blocker.execute("COMMIT")
        ending.result()
    run = get_run(store, patient.id)
    assert (run.status, run.metrics["loss"]) == ("finished", 2)
