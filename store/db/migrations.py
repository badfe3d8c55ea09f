"""The numbered steps that bring an older database up to the schema in `tables.py`.

A step can only add, so no stored value ever changes.
"""

import sqlite3
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class AddTable:
    """A new table. `definition` is the SQL of its columns and constraints."""

    name: str
    definition: str
    without_rowid: bool = False

    def sql(self) -> str:
        options = " WITHOUT ROWID" if self.without_rowid else ""
        return f'CREATE TABLE "{self.name}" ({self.definition}){options}'


@dataclass(frozen=True)
class AddColumn:
    """A new column, which existing rows lack: nullable, or else NOT NULL with a default."""

    table: str
    name: str
    type: Literal["BLOB", "BOOLEAN", "FLOAT", "INTEGER", "JSON", "VARCHAR"]
    # As `server_default` in the table's class.
    default: str | None = None

    def __post_init__(self) -> None:
        if not self.type.isalpha():
            raise ValueError(f"A new column takes a type and no constraint, not {self.type!r}.")

    def sql(self) -> str:
        statement = f'ALTER TABLE "{self.table}" ADD COLUMN "{self.name}" {self.type}'
        if self.default is None:
            return statement
        escaped = self.default.replace("'", "''")
        return f"{statement} NOT NULL DEFAULT '{escaped}'"


@dataclass(frozen=True)
class AddIndex:
    """A new index. It is never unique, since that could refuse existing rows."""

    name: str
    table: str
    columns: tuple[str, ...]
    where: str | None = None

    def sql(self) -> str:
        condition = f" WHERE {self.where}" if self.where else ""
        return (
            f'CREATE INDEX "{self.name}" ON "{self.table}" ({", ".join(self.columns)}){condition}'
        )


Step = tuple[AddTable | AddColumn | AddIndex, ...]

# By the version that each step leads to, from 2 on. A released step is never edited.
STEPS: dict[int, Step] = {
    2: (
        AddColumn("episode", "info", "VARCHAR"),
        AddTable(
            "code_file",
            "run INTEGER NOT NULL, path VARCHAR NOT NULL, sha256 VARCHAR NOT NULL, "
            "PRIMARY KEY (run, path), FOREIGN KEY (run) REFERENCES run (number) ON DELETE CASCADE",
            without_rowid=True,
        ),
        AddIndex("code_file_by_hash", "code_file", ("sha256",)),
        AddTable(
            "code_content", "sha256 VARCHAR NOT NULL, content BLOB NOT NULL, PRIMARY KEY (sha256)"
        ),
        AddTable(
            "claim",
            "id VARCHAR NOT NULL, subject VARCHAR NOT NULL, part INTEGER, host VARCHAR NOT NULL, "
            "heartbeat_at FLOAT NOT NULL, PRIMARY KEY (id)",
        ),
    ),
    3: (
        AddColumn("episode", "agents", "VARCHAR"),
        AddColumn("episode", "seat", "VARCHAR"),
        AddTable(
            "input",
            "run INTEGER NOT NULL, role VARCHAR NOT NULL, sha256 VARCHAR NOT NULL, "
            "source_run VARCHAR, PRIMARY KEY (run, role, sha256), "
            "FOREIGN KEY (run) REFERENCES run (number) ON DELETE CASCADE",
            without_rowid=True,
        ),
        AddIndex("input_by_source", "input", ("source_run",)),
    ),
    4: (
        AddColumn("run", "whole_spec", "JSON", default="{}"),
        AddColumn("run", "stepping", "JSON", default="{}"),
    ),
}


def schema_version() -> int:
    """The version of the schema in `tables.py`."""
    return 1 + len(STEPS)


def user_version(connection: sqlite3.Connection) -> int:
    """A database's version. agentctl 0.2 wrote it negated while the store was in use."""
    return max(abs(int(connection.execute("PRAGMA user_version").fetchone()[0])), 1)


def needs_migration(connection: sqlite3.Connection) -> bool:
    return user_version(connection) < schema_version()


def migrate(connection: sqlite3.Connection) -> None:
    """Applies the missing steps, each in one transaction with its version."""
    while needs_migration(connection):
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            # Another process may have taken the step while this one waited for the lock.
            version = user_version(connection) + 1
            if version > schema_version():
                return
            for addition in STEPS[version]:
                connection.execute(addition.sql())
            connection.execute(f"PRAGMA user_version = {version}")
