"""Older databases open in later versions. `next_version.py` stands in for a later one."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from helpers import DATA, contents, sql, wait_for
from warm_python import WarmPython, run_python

from agentctl.store.db import disks, migrations, read_only
from agentctl.store.db.connection import Store, write_schema
from agentctl.store.db.migrations import AddColumn, AddTable
from agentctl.store.errors import StoreError
from agentctl.store.read.queries import get_run
from agentctl.store.types import RunFacts
from agentctl.store.write.edits import create_group
from agentctl.store.write.groups import GroupWriter
from agentctl.store.write.liveness import mark_lost_runs
from agentctl.store.write.writer import RunWriter

RELEASED = DATA / "released"
VERSION = migrations.schema_version()
NEXT = [sys.executable, str(Path(__file__).with_name("next_version.py"))]
# Only the process itself sees the store as read-only, so its owner can go on writing.
PROTECT = 'mount --bind .agentctl .agentctl && mount -o remount,bind,ro .agentctl && exec "$@"'
READ_ONLY = ["unshare", "-rm", "sh", "-c", PROTECT, "sh"]


def unpack(archive_file):
    """Makes the archive's store the default one."""
    with tarfile.open(archive_file) as archive:
        archive.extractall("unpacked", filter="data")
    next(Path("unpacked").rglob("agentctl.db")).parent.rename(".agentctl")


@pytest.fixture
def old(cli, store):
    """A store with real runs, which is older than `next_version.py`."""
    unpack(RELEASED / "0.1.0" / "project.tar.gz")
    cli.ids()
    return store


@pytest.fixture
def temporary(monkeypatch):
    """The folder that temporary copies go to."""
    folder = Path("temporary").absolute()
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


@pytest.fixture
def protected(old, temporary):
    """A store that commands under `READ_ONLY` cannot write to."""
    if not shutil.which("unshare") or subprocess.run([*READ_ONLY, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    return old


def run_next(*arguments, status=0, prefix=(), **variables):
    command, variables = [*NEXT, *arguments, "--json"], os.environ | variables
    if prefix:
        done = subprocess.run([*prefix, *command], capture_output=True, text=True, env=variables)
    else:
        done = run_python(*command[1:], env=variables)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout or "null")


def version_of(store):
    return sql(store, "PRAGMA user_version")[0][0]


def schema(file):
    """What SQLite knows of each table, apart from the order of its columns."""
    with closing(sqlite3.connect(file)) as database:

        def pragma(name, subject):
            return database.execute(f'PRAGMA {name}("{subject}")').fetchall()

        def index(name, is_unique, origin):
            query = "SELECT sql FROM sqlite_master WHERE name = ?"
            (text,) = database.execute(query, (name,)).fetchone() or [None]
            columns = tuple(row[2:] for row in pragma("index_xinfo", name) if row[5])
            return text and name, is_unique, origin, columns, (text or "").partition(" WHERE ")[2]

        tables = database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        return {
            name: {
                "columns": {row[1:] for row in pragma("table_xinfo", name)},
                "references": {row[1:] for row in pragma("foreign_key_list", name)},
                "indexes": {index(*row[1:4]) for row in pragma("index_list", name)},
                "keywords": sorted(re.findall(r"WITHOUT ROWID|AUTOINCREMENT|CHECK|COLLATE", text)),
            }
            for name, text in tables.fetchall()
        }


def rows(store, like=None):
    """Every row of every table, or only the tables and columns of the schema `like`."""
    found = {}
    for table, parts in (like or schema(store.file)).items():
        columns = ", ".join(sorted(f'"{column[0]}"' for column in parts["columns"]))
        found[table] = sorted(sql(store, f'SELECT {columns} FROM "{table}"'), key=repr)
    return found


@pytest.mark.parametrize("version", sorted(folder.name for folder in RELEASED.iterdir()))
def test_a_released_database_migrates_to_the_schema_of_a_new_one(cli, store, version):
    unpack(next((RELEASED / version).glob("project.tar.*")))
    released, before = schema(store.file), rows(store)
    assert cli.ids()
    write_schema(Path("new.db"))
    assert schema(store.file) == schema("new.db"), "tables.py and migrations.STEPS differ"
    assert version_of(store) == VERSION
    assert rows(store, released) == before


def test_the_steps_are_numbered_from_two_without_a_gap():
    assert list(migrations.STEPS) == list(range(2, VERSION + 1))


def test_a_step_cannot_constrain_a_column_or_do_more_than_add(cli, old, monkeypatch):
    with pytest.raises(ValueError, match="no constraint"):
        AddColumn("run", "x", "INTEGER NOT NULL")
    step = AddColumn("run", "x", "INTEGER"), AddTable("y", "z); DELETE FROM tag WHERE (1")
    monkeypatch.setitem(migrations.STEPS, VERSION + 1, step)
    before = contents()
    assert "one statement" in cli.refusal("runs", "list")
    assert (contents(), version_of(old)) == (before, VERSION)


@pytest.mark.process
def test_eight_processes_migrate_at_once_and_the_older_version_is_then_refused(cli, old):
    first, before, everyone = schema(old.file), rows(old), cli.ids()
    command, variables = [*NEXT, "runs", "list", "--json"], os.environ | {"WAIT_FOR_INPUT": "1"}
    cli.processes += [WarmPython(command[1:], env=variables) for _ in range(8)]
    for process in cli.processes:
        assert process.stderr.readline() == "ready\n"
    with closing(sqlite3.connect(old.file, isolation_level=None)) as blocker:
        # They all find the old version, and then queue for the lock.
        blocker.execute("BEGIN IMMEDIATE")
        for process in cli.processes:
            print(file=process.stdin, flush=True)
        time.sleep(1.5)
    for process in cli.processes:
        out, err = process.communicate(timeout=60)
        assert process.returncode == 0, err
        assert {run["id"] for run in json.loads(out)} == everyone
    assert (version_of(old), rows(old, first)) == (VERSION + 2, before)
    assert sql(old, "SELECT DISTINCT trial_host, trial_label FROM run") == [(None, "it's old")]
    run_next("runs", "new", "x", "--store", "new")
    assert schema(old.file) == schema("new/agentctl.db") != first
    assert f"newer agentctl (schema {VERSION + 2}" in cli.refusal("runs", "list")


@pytest.mark.parametrize("journal", ["wal", "delete"])
@pytest.mark.process
def test_a_kill_in_a_step_leaves_the_last_whole_version(old, journal):
    sql(old, f"PRAGMA journal_mode = {journal}")
    first, before = schema(old.file), rows(old)
    run_next("runs", "list", status=-signal.SIGKILL, KILL_AT="COMMIT")
    assert (version_of(old), schema(old.file)) == (VERSION, first)
    run_next("runs", "list", status=-signal.SIGKILL, KILL_AT='CREATE TABLE "trial_use"')
    assert version_of(old) == VERSION + 1
    assert [name for name, parts in schema(old.file).items() if parts != first[name]] == ["run"]
    assert run_next("doctor")["healthy"]
    assert (version_of(old), rows(old, first)) == (VERSION + 2, before)


def test_a_store_whose_version_is_negated_opens_whole(cli, store):
    unpack(RELEASED / "0.2.0" / "project.tar.xz")
    released, before = schema(store.file), rows(store)
    sql(store, "PRAGMA user_version = -3")
    assert cli.json("doctor")["healthy"]
    assert rows(store, released) == before


@pytest.mark.process
def test_a_store_in_use_is_closed_to_the_older_version_at_once(cli, old):
    writer = RunWriter(old, RunFacts(type="learn"))
    assert run_next("runs", "show", writer.id)["status"] == "running"
    assert version_of(old) == VERSION + 2
    writer.end("finished")
    assert "newer agentctl" in cli.refusal("doctor", "--repair")


@pytest.mark.process
def test_a_read_only_store_is_browsed_and_exported_through_a_copy(cli, protected, temporary):
    shown, before = cli.json("runs", "show", "parent"), protected.file.read_bytes()
    assert run_next("runs", "show", "parent", prefix=READ_ONLY) == shown
    report = run_next("doctor", prefix=READ_ONLY)
    assert report["healthy"] and report["read_only"]
    run_next("export", "parent", "-o", "out.zip", prefix=READ_ONLY)
    cli.json("import", "out.zip", "--store", "other")
    assert cli.portrait(shown["id"], "other")[1:] == cli.portrait(shown["id"])[1:]
    assert cli.json("doctor", "--store", "other")["files"] > 0
    assert "is read-only" in run_next("runs", "new", "x", status=2, prefix=READ_ONLY)["error"]
    assert protected.file.read_bytes() == before
    assert not list(temporary.iterdir())


@pytest.mark.process
def test_a_server_on_a_read_only_store_follows_its_owner(cli, protected, temporary):
    log = Path("server.log")
    with log.open("w") as stream:
        server = subprocess.Popen([*READ_ONLY, *NEXT, "serve", "--port", "0"], stderr=stream)
    cli.processes.append(server)
    url = wait_for(lambda: re.search(r"(http://127\.0\.0\.1:\d+)\s", log.read_text()))[1]

    def statuses():
        with build_opener(ProxyHandler({})).open(f"{url}/api/v1/runs") as response:
            return {run["id"]: run["status"] for run in json.load(response)["results"]}

    assert statuses().keys() == cli.ids()
    writer = RunWriter(protected, RunFacts(type="learn"))
    assert wait_for(lambda: statuses().get(writer.id)) == "running"
    writer.end("finished")
    assert statuses()[writer.id] == "finished"
    group = create_group(protected, RunFacts(type="group"))
    sql(protected, f"UPDATE run SET status = 'running' WHERE id = '{group}'")
    wait_for(lambda: statuses().get(group) == "lost")
    resumed = GroupWriter(protected, get_run(protected, group))
    assert statuses()[group] == "running"
    resumed.leave(lambda: ("finished", None))
    assert len(list(temporary.glob("*/*"))) == 1

    new = run_next("runs", "new", "after the owner's upgrade")
    assert new["id"] in statuses()
    assert not list(temporary.iterdir())
    server.terminate()
    assert server.wait(30) == 128 + signal.SIGTERM


@pytest.fixture
def reader(old, temporary, monkeypatch):
    """Returns a function that opens the store as a later version that may not write to it."""

    def open_store():
        monkeypatch.setitem(migrations.STEPS, VERSION + 1, (AddTable("trial", "x"),))
        monkeypatch.setattr(disks, "is_writable", lambda file: False)
        return closing(Store(old.folder))

    return open_store


def test_a_copy_is_reused_while_the_original_is_unchanged(old, reader, temporary):
    ((run_id,),) = sql(old, "SELECT id FROM run LIMIT 1")
    os.utime(old.file, (1, 1))
    with reader() as store:
        get_run(store, run_id)
        (copy,) = temporary.glob("*/*")
        store.catch_up()
        get_run(store, run_id)
        assert list(temporary.glob("*/*")) == [copy]
        sql(old, "UPDATE run SET name = 'renamed'")
        assert get_run(store, run_id).name == "renamed"
        assert not copy.exists()
    assert not list(temporary.iterdir())


def test_a_slow_copy_lags_but_never_takes_a_finished_run_for_lost(old, reader, monkeypatch):
    monkeypatch.setattr(read_only, "SLOW_COPY_SECONDS", 0)
    monkeypatch.setattr(read_only, "REUSE_FACTOR", 10**6)
    writer = RunWriter(old, RunFacts(type="learn"))
    with reader() as store:
        assert get_run(store, writer.id).status == "running"
        writer.end("finished")
        assert get_run(store, writer.id).status == "running"
        mark_lost_runs(store)
        assert get_run(store, writer.id).status == "finished"


def test_a_copy_that_cannot_be_made_is_named(reader, temporary):
    temporary.rmdir()
    with reader() as store, pytest.raises(StoreError, match="TMPDIR"):
        mark_lost_runs(store)
    temporary.mkdir()


@pytest.mark.process
def test_a_damaged_older_database_is_left_alone_and_rescued_into_the_new_schema(old):
    first, before = schema(old.file), rows(old)
    ((page,),) = sql(old, "SELECT rootpage FROM sqlite_master WHERE name = 'run_by_env'")
    with old.file.open("r+b") as stream:
        stream.seek((page - 1) * 4096)
        stream.write(b"\xff" * 4096)
    damaged = old.file.read_bytes()
    assert "doctor --repair" in run_next("runs", "list", status=2)["error"]
    assert old.file.read_bytes() == damaged
    assert run_next("doctor", "--repair")["healthy"]
    assert (version_of(old), rows(old, first)) == (VERSION + 2, before)
    assert sql(old, "SELECT DISTINCT trial_count FROM episode") == [(1,)]


@pytest.mark.process
def test_a_rescue_keeps_added_tables_and_columns_in_any_order(old):
    sql(old, "ALTER TABLE run ADD COLUMN stray")
    run_next("runs", "list")
    sql(old, "UPDATE run SET trial_host = 'lab'")
    sql(old, "INSERT INTO trial_file VALUES ('here')")
    sql(old, "INSERT INTO trial_use VALUES (1, 'here'), (2, 'gone'), (999, 'here')")
    assert run_next("doctor", "--repair")["healthy"]
    assert sql(old, "SELECT DISTINCT trial_host FROM run") == [("lab",)]
    assert sql(old, "SELECT * FROM trial_file") == [("here",)]
    assert sql(old, "SELECT * FROM trial_use") == [(1, "here"), (2, None)]
