"""The command line of a later agentctl, whose schema is two trial steps ahead.

With WAIT_FOR_INPUT set, it starts on a line of input. With KILL_AT, it is killed as SQLite begins
a statement with that text.
"""

import os
import signal
import sqlite3
import sys

from sqlalchemy import Column, ForeignKey, Index, Integer, String
from sqlalchemy import Table as SqlTable

from agentctl.cli.main import run
from agentctl.store.db import migrations
from agentctl.store.db.migrations import AddColumn, AddIndex, AddTable
from agentctl.store.db.tables import RunRow, Table


def add_trial_steps():
    version = migrations.schema_version()
    migrations.STEPS[version + 1] = (
        AddColumn("run", "trial_host", "VARCHAR"),
        AddColumn("run", "trial_label", "VARCHAR", default="it's old"),
        AddIndex("run_by_trial_host", "run", ("trial_host",)),
    )
    migrations.STEPS[version + 2] = (
        AddColumn("episode", "trial_count", "INTEGER", default="1"),
        AddTable("trial_file", "hash VARCHAR NOT NULL PRIMARY KEY", without_rowid=True),
        AddTable(
            "trial_use",
            "run INTEGER NOT NULL REFERENCES run (number) ON DELETE CASCADE,"
            " hash VARCHAR REFERENCES trial_file (hash)",
        ),
    )
    # Every query for runs now names these, and so fails on a database without them.
    RunRow.trial_host = Column("trial_host", String)
    RunRow.trial_label = Column("trial_label", String, nullable=False, server_default="it's old")
    tables = Table.metadata.tables
    Index("run_by_trial_host", tables["run"].c.trial_host)
    tables["episode"].append_column(
        Column("trial_count", Integer, nullable=False, server_default="1")
    )
    key = Column("hash", String, primary_key=True)
    SqlTable("trial_file", Table.metadata, key, sqlite_with_rowid=False)
    SqlTable(
        "trial_use",
        Table.metadata,
        Column("run", Integer, ForeignKey("run.number", ondelete="CASCADE"), nullable=False),
        Column("hash", String, ForeignKey("trial_file.hash")),
    )


def kill_at(text):
    connect = sqlite3.connect

    def trace(statement):
        if text in statement:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_traced(*arguments, **options):
        connection = connect(*arguments, **options)
        # A tiny cache puts the unfinished step's pages on disk.
        connection.execute("PRAGMA cache_size = 1")
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = connect_traced


if __name__ == "__main__":
    add_trial_steps()
    if text := os.environ.get("KILL_AT"):
        kill_at(text)
    if os.environ.get("WAIT_FOR_INPUT"):
        import agentctl.runs.workspace  # noqa: F401

        print("ready", file=sys.stderr, flush=True)
        sys.stdin.readline()
    run()
