"""The store outlasts kills, crowds and faulty disks."""

import errno
import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from helpers import ROOT, quick, sql
from warm_python import run_python

from agentctl.store.db import disks, sqlite
from agentctl.store.db.connection import Store


def can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", "/mnt"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


@pytest.mark.process
def test_kills_at_random_moments_and_32_writers_do_no_harm():
    sizes = "--kills", 13, "--writers", 32, "--reports", 120, "--only", "ppo", "prioritized"
    done = run_python(ROOT / "benchmarks" / "faults.py", *sizes)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    kinds = "ppo", "prioritized", "saving", "deleting", "importing", "recording"
    assert result["kills"] == dict.fromkeys(kinds, 2)
    assert sum(result["migrations_killed_at_version"].values()) == 1
    assert result["trainings"]["lost"] >= 2
    assert result["points"] == 32 * 120 * 10


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
@pytest.mark.process
def test_a_full_disk_and_a_read_only_one():
    script = ["unshare", "-rm", sys.executable, Path(__file__).with_name("faulty_disks.py")]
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


def fail_to_sync(monkeypatch, code, is_affected):
    fsync = os.fsync

    def failing(descriptor):
        if is_affected(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)


@pytest.mark.parametrize(
    ("code", "is_affected"), [(errno.EINVAL, stat.S_ISDIR), (errno.ENOTSUP, bool)]
)
def test_a_run_goes_on_where_nothing_can_be_synced(cli, monkeypatch, code, is_affected):
    fail_to_sync(monkeypatch, code, is_affected)
    assert cli.train()["reward"] == 10


def test_a_write_that_the_disk_has_lost_is_still_an_error(monkeypatch):
    fail_to_sync(monkeypatch, errno.EIO, bool)
    with pytest.raises(OSError, match="Input/output"):
        disks.sync(Path.cwd())


def test_a_database_on_a_windows_share_opens():
    uri = sqlite.file_uri(PureWindowsPath(r"\\host\share\a b?.db"), "mode=ro")
    assert uri == "file:////host/share/a%20b%3F.db?mode=ro"
    assert sqlite.file_uri(PureWindowsPath(r"C:\x.db"), "mode=ro") == "file:///C:/x.db?mode=ro"
    # Here //tmp/x is /tmp/x, so SQLite can open what has the form of a share.
    share = PureWindowsPath(f"/{Path.cwd()}/50%#.db")
    with closing(sqlite3.connect(sqlite.file_uri(share, "mode=rwc"), uri=True)) as database:
        database.execute("CREATE TABLE t (x)")
    assert share.drive.startswith("\\\\") and Path("50%#.db").exists()
