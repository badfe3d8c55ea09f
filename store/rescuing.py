"""Rescues what is readable from a damaged database."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from agentctl.store.database import (
    DATABASE_NAME,
    OWN_FOLDERS,
    PATIENCE_SECONDS,
    Store,
    write_schema,
)
from agentctl.store.errors import LostDatabaseError, StoreError
from agentctl.store.hashing import file_hash
from agentctl.store.liveness import is_held
from agentctl.store.tables import JSON_COLUMNS

DAMAGED_PREFIX = f"{DATABASE_NAME}.damaged-"
# After so many unreadable rows in a row, the rest of a table is taken to be gone.
MOST_MISSES = 100_000


class Rescue(NamedTuple):
    run_count: int
    # Of the runs that are gone, as far as any trace of them is left.
    lost_ids: list[str]
    old_file: Path


def rescue(store: Store) -> Rescue:
    """Rebuilds the database from its readable rows."""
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
                if not (count := _copy(old, new)):
                    raise LostDatabaseError(store.file, "unreadable")
                lost_ids = _lost_ids(store, old, new)
                _mend_runs(new)
                _relist_files(store, new)
                new.execute("COMMIT")
            shutil.copy2(store.file, kept)
            for suffix in ("-wal", "-shm", "-journal"):
                with suppress(FileNotFoundError):
                    Path(f"{store.file}{suffix}").rename(f"{kept}{suffix}")
            draft.replace(store.file)
        finally:
            draft.unlink(missing_ok=True)
    return Rescue(count, lost_ids, kept)


def _connect(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=PATIENCE_SECONDS, isolation_level=None)
    connection.text_factory = lambda content: content.decode(errors="replace")
    return connection


def _copy(old: sqlite3.Connection, new: sqlite3.Connection) -> int:
    def insert(table: str, rows: Iterator[tuple[Any, ...]]) -> None:
        places = ", ".join("?" * len(new.execute(f"PRAGMA table_info({table})").fetchall()))
        new.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({places})", rows)

    def copy_of_each(table: str, owner: str, owners: str) -> None:
        """Owner by owner, so that a bad page costs only the rows that it held."""
        for (number,) in new.execute(f"SELECT number FROM {owners}").fetchall():
            for order in ("", " ORDER BY 1 DESC, 2 DESC"):
                with suppress(sqlite3.DatabaseError):
                    query = f"SELECT * FROM {table} WHERE {owner} = ?{order}"
                    insert(table, old.execute(query, (number,)))
                    break

    try:
        old.execute("SELECT * FROM run LIMIT 0")
    except sqlite3.DatabaseError:
        return 0
    new.execute("BEGIN")
    for table in ("run", "series", "checkpoint", "artifact"):
        insert(table, _readable_rows(old, table))
    for table in ("series", "checkpoint", "artifact"):
        new.execute(f"DELETE FROM {table} WHERE run NOT IN (SELECT number FROM run)")
    copy_of_each("tag", "run", "run")
    copy_of_each("episode", "run", "run")
    copy_of_each("point", "series", "series")
    return int(new.execute("SELECT count(*) FROM run").fetchone()[0])


def _readable_rows(old: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Without the indexes, which may be what is damaged, and stepping over bad pages."""
    position = misses = 0
    while misses < MOST_MISSES:
        try:
            query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
            row = old.execute(query, (position,)).fetchone()
        except sqlite3.DatabaseError:
            # Asking for what follows a row reads that row's own page, which may be the bad one.
            position, misses = position + 1, misses + 1
            with suppress(sqlite3.DatabaseError):
                yield from old.execute(f"SELECT * FROM {table} WHERE rowid = ?", (position,))
            continue
        if row is None:
            return
        position, misses = max(row[0], position + 1), 0
        yield row[1:]


def _lost_ids(store: Store, old: sqlite3.Connection, new: sqlite3.Connection) -> list[str]:
    traces = {each.name for each in (store.folder / "runs").glob(OWN_FOLDERS)}
    traces.update(*new.execute("SELECT outer_run, model_input_run, evaluation_run FROM run"))
    with suppress(sqlite3.DatabaseError):
        # SQLite answers this from an index, which may have survived.
        traces.update(run_id for (run_id,) in old.execute("SELECT id FROM run"))
    here = {run_id for (run_id,) in new.execute("SELECT id FROM run")}
    return sorted(each for each in traces - here if isinstance(each, str))


def _relist_files(store: Store, new: sqlite3.Connection) -> None:
    """A checkpoint's hash is that of its manifest, which holds those of its other files."""
    query = "SELECT number, id, folder, sha256 FROM run JOIN checkpoint ON run = number"
    for number, run_id, folder, sha256 in new.execute(f"{query} WHERE folder NOT NULL").fetchall():
        paths = new.execute("SELECT path FROM artifact WHERE run = ?", (number,))
        listed = {path for (path,) in paths}
        place = store.run_folder(run_id) / folder
        files = {f"{folder}/{each.name}": each for each in place.glob("*") if each.is_file()}
        if files.keys() <= listed:
            continue
        hashes = {path: file_hash(file) for path, file in files.items()}
        manifest = "".join(files[path].read_text() for path in files if hashes[path] == sha256)
        for path, own in hashes.items():
            if own == sha256 or own in manifest:
                row = number, path, own, files[path].stat().st_size
                new.execute("INSERT OR IGNORE INTO artifact VALUES (?, ?, ?, ?)", row)


def _mend_runs(new: sqlite3.Connection) -> None:
    is_gone = "{} NOT IN (SELECT id FROM run)"
    for relation in ("outer_run", "model_input_run"):
        changes = f"absent_{relation} = {relation}, {relation} = NULL"
        new.execute(f"UPDATE run SET {changes} WHERE {is_gone.format(relation)}")
    new.execute(f"UPDATE run SET evaluation_run = NULL WHERE {is_gone.format('evaluation_run')}")
    for column, kind in JSON_COLUMNS.items():
        for number, text in new.execute(f"SELECT number, {column} FROM run").fetchall():
            try:
                json.loads(text)
            except (TypeError, ValueError):
                # Without its spec, an evaluation has no protocol to be ranked under.
                changes = f"{column} = ?" + ", protocol_id = NULL" * (column == "spec")
                new.execute(
                    f"UPDATE run SET {changes} WHERE number = ?", (json.dumps(kind()), number)
                )
