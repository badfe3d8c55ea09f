"""Rescues what is readable from a damaged database."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Table as SqlTable

from agentctl.store.db import migrations
from agentctl.store.db.connection import (
    BUSY_TIMEOUT_SECONDS,
    DATABASE_NAME,
    OWN_FOLDERS,
    Store,
    write_schema,
)
from agentctl.store.db.tables import JSON_COLUMNS, Table
from agentctl.store.errors import LostDatabaseError, NewerStoreError, StoreError
from agentctl.store.records.hashes import file_hash
from agentctl.store.write.liveness import is_held

DAMAGED_PREFIX = f"{DATABASE_NAME}.damaged-"
# After so many unreadable rows in a row, the rest of a table is taken to be gone.
MAX_MISSES = 100_000


class Rescue(NamedTuple):
    run_count: int
    # Of the runs that are gone, as far as any trace of them is left.
    lost_ids: list[str]
    old_file: Path


def rescue(store: Store) -> Rescue:
    """Rebuilds the database from its readable rows, in the current schema whatever its own."""
    store.close()
    if not store.file.exists():
        raise LostDatabaseError(store.file, "missing")
    if any(map(is_held, (store.folder / "runs").glob("*"))):
        raise StoreError("Runs are still being recorded in this store. Stop them first.")
    draft = store.file.with_suffix(".rescue")
    kept = store.file.with_name(f"{DAMAGED_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}")
    with store.translating_errors():
        draft.unlink(missing_ok=True)
        write_schema(draft)
        try:
            with closing(_connect(store.file)) as old, closing(_connect(draft)) as new:
                # Lets SQLite read a file that is shorter than its header says.
                old.execute("PRAGMA writable_schema = ON")
                _refuse_newer(store, old)
                if not (count := _copy(old, new)):
                    raise LostDatabaseError(store.file, "unreadable")
                lost_ids = _lost_ids(store, old, new)
                _repair_runs(new)
                _repair_references(new)
                _relist_files(store, new)
                new.execute("COMMIT")
            shutil.copyfile(store.file, kept)
            # Some mounts let nobody set a file's mode or times.
            with suppress(OSError):
                shutil.copystat(store.file, kept)
            for suffix in ("-wal", "-shm", "-journal"):
                with suppress(FileNotFoundError):
                    Path(f"{store.file}{suffix}").rename(f"{kept}{suffix}")
            draft.replace(store.file)
        finally:
            draft.unlink(missing_ok=True)
    return Rescue(count, lost_ids, kept)


def _connect(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
    connection.text_factory = lambda content: content.decode(errors="replace")
    return connection


def _refuse_newer(store: Store, old: sqlite3.Connection) -> None:
    """Raises for a later schema, whose additions a rescue would drop."""
    with suppress(sqlite3.DatabaseError):
        version = migrations.user_version(old)
        if version > migrations.schema_version():
            raise NewerStoreError(store.file, version, migrations.schema_version())


def _copy(old: sqlite3.Connection, new: sqlite3.Connection) -> int:
    """Copies every table of the schema, and returns the number of runs."""
    try:
        old.execute("SELECT * FROM run LIMIT 0")
    except sqlite3.DatabaseError:
        return 0
    new.execute("BEGIN")
    for table in Table.metadata.sorted_tables:
        # An older database lacks some tables, and some columns, which then take their defaults.
        present = {row[1] for row in old.execute(f'PRAGMA table_info("{table.name}")')}
        names = [column.name for column in table.columns if column.name in present]
        if not names:
            continue
        columns, places = _quoted(names), ", ".join("?" * len(names))
        if table.dialect_options["sqlite"]["with_rowid"]:
            rows = _rows_by_rowid(old, table.name, columns)
        else:
            rows = _rows_by_owner(old, new, table, columns)
        new.executemany(f'INSERT OR IGNORE INTO "{table.name}" ({columns}) VALUES ({places})', rows)
    return int(new.execute("SELECT count(*) FROM run").fetchone()[0])


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _rows_by_owner(
    old: sqlite3.Connection, new: sqlite3.Connection, table: SqlTable, columns: str
) -> Iterator[tuple[Any, ...]]:
    """The readable rows of a table without rowids, some of them twice.

    The owner is what the key's first column refers to. Each owner's rows are read from both ends,
    so that a bad page costs only the rows that it held.
    """
    key = list(table.primary_key)
    query = f'SELECT {columns} FROM "{table.name}"'
    owners: list[tuple[Any, ...]] = [()]
    if reference := next(iter(key[0].foreign_keys), None):
        owner = reference.column
        owners = new.execute(f'SELECT "{owner.name}" FROM "{owner.table.name}"').fetchall()
        query += f' WHERE "{key[0].name}" = ?'
    backwards = ", ".join(f'"{column.name}" DESC' for column in key)
    for parameters in owners:
        for order in ("", f" ORDER BY {backwards}"):
            with suppress(sqlite3.DatabaseError):
                yield from old.execute(query + order, parameters)
                break


def _rows_by_rowid(old: sqlite3.Connection, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
    """The readable rows, stepping over bad pages. It uses no index, which may be the damage."""
    position = misses = 0
    while misses < MAX_MISSES:
        try:
            query = f'SELECT rowid, {columns} FROM "{table}" WHERE rowid > ? ORDER BY rowid LIMIT 1'
            row = old.execute(query, (position,)).fetchone()
        except sqlite3.DatabaseError:
            # Asking for what follows a row reads that row's own page, which may be the bad one.
            position, misses = position + 1, misses + 1
            with suppress(sqlite3.DatabaseError):
                query = f'SELECT {columns} FROM "{table}" WHERE rowid = ?'
                yield from old.execute(query, (position,))
            continue
        if row is None:
            return
        position, misses = max(row[0], position + 1), 0
        yield row[1:]


def _lost_ids(store: Store, old: sqlite3.Connection, new: sqlite3.Connection) -> list[str]:
    traces = {folder.name for folder in (store.folder / "runs").glob(OWN_FOLDERS)}
    traces.update(*new.execute("SELECT outer_run, model_input_run, evaluation_run FROM run"))
    with suppress(sqlite3.DatabaseError):
        # SQLite answers this from an index, which may have survived.
        traces.update(run_id for (run_id,) in old.execute("SELECT id FROM run"))
    here = {run_id for (run_id,) in new.execute("SELECT id FROM run")}
    return sorted(trace for trace in traces - here if isinstance(trace, str))


def _relist_files(store: Store, new: sqlite3.Connection) -> None:
    """Lists again the checkpoint files whose rows were lost, if their hashes still match.

    A checkpoint's hash is that of its manifest, which holds those of its other files.
    """
    query = "SELECT number, id, folder, sha256 FROM run JOIN checkpoint ON run = number"
    for number, run_id, folder, sha256 in new.execute(f"{query} WHERE folder NOT NULL").fetchall():
        paths = new.execute("SELECT path FROM artifact WHERE run = ?", (number,))
        listed = {path for (path,) in paths}
        place = store.run_folder(run_id) / folder
        files = {
            f"{folder}/{file.relative_to(place).as_posix()}": file
            for file in place.rglob("*")
            if file.is_file()
        }
        if files.keys() <= listed:
            continue
        hashes = {path: file_hash(file) for path, file in files.items()}
        manifest = "".join(files[path].read_text() for path in files if hashes[path] == sha256)
        for path, own in hashes.items():
            if own == sha256 or own in manifest:
                row = number, path, own, files[path].stat().st_size
                new.execute(
                    "INSERT OR IGNORE INTO artifact (run, path, sha256, size) VALUES (?, ?, ?, ?)",
                    row,
                )


def _repair_references(new: sqlite3.Connection) -> None:
    """Deletes the rows that belong to a lost row, and clears optional references to one."""
    for table in Table.metadata.sorted_tables:
        for key in table.foreign_key_constraints:
            columns = _quoted(column.name for column in key.columns)
            targets = _quoted(element.column.name for element in key.elements)
            conditions = [f'"{column.name}" IS NOT NULL' for column in key.columns]
            conditions.append(
                f'({columns}) NOT IN (SELECT {targets} FROM "{key.referred_table.name}")'
            )
            is_orphan = " AND ".join(conditions)
            if key.ondelete != "CASCADE" and all(column.nullable for column in key.columns):
                cleared = ", ".join(f'"{column.name}" = NULL' for column in key.columns)
                new.execute(f'UPDATE "{table.name}" SET {cleared} WHERE {is_orphan}')
            else:
                new.execute(f'DELETE FROM "{table.name}" WHERE {is_orphan}')


def _repair_runs(new: sqlite3.Connection) -> None:
    is_gone = "{} NOT IN (SELECT id FROM run)"
    for relation in ("outer_run", "model_input_run"):
        changes = f"absent_{relation} = {relation}, {relation} = NULL"
        new.execute(f"UPDATE run SET {changes} WHERE {is_gone.format(relation)}")
    for column, kind in JSON_COLUMNS.items():
        for number, text in new.execute(f"SELECT number, {column} FROM run").fetchall():
            try:
                json.loads(text)
            except (TypeError, ValueError):
                changes = f"{column} = ?"
                if column == "spec":
                    # Without its spec, an evaluation has no protocol to be ranked under.
                    changes += ", protocol_id = NULL"
                new.execute(
                    f"UPDATE run SET {changes} WHERE number = ?", (json.dumps(kind()), number)
                )
