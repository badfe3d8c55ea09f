"""Frees space, and rescues what is readable from a damaged database."""

import json
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from agentctl.store.database import DATABASE_NAME, PATIENCE_SECONDS, Store, write_schema
from agentctl.store.errors import StoreError
from agentctl.store.examining import Spare, spares
from agentctl.store.liveness import is_held

DAMAGED_PREFIX = f"{DATABASE_NAME}.damaged-"
# After so many unreadable rows in a row, the rest of a table is taken to be gone.
MOST_MISSES = 100_000
_JSON_COLUMNS: dict[str, Any] = {
    "spec": {},
    "provenance": {},
    "timers": {},
    "source": {},
    "notes": [],
}


def remove_spares(store: Store, kinds: Collection[str]) -> list[Spare]:
    """Under the write lock, and after a fresh look, so that no import is placing files."""
    with store.writing() as session:
        doomed = [each for each in spares(store, session) if each.kind in kinds]
        if any(each.kind == "unlisted" for each in doomed):
            for copy in store.folder.glob(f"{DAMAGED_PREFIX}*"):
                raise StoreError(
                    "Unlisted folders may hold the weights of runs that a damaged database lost. "
                    f"If you need none of them, delete {copy} and try again."
                )
        for each in doomed:
            if each.path.is_dir() and not each.path.is_symlink():
                shutil.rmtree(each.path)
            else:
                each.path.unlink(missing_ok=True)
    return doomed


def compact(store: Store) -> int:
    """Returns the bytes that the database has shrunk by."""
    store.close()
    before = store.file.stat().st_size
    with store.translating_errors(), closing(_connect(store.file)) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return max(before - store.file.stat().st_size, 0)


def rescue(store: Store) -> tuple[int, Path]:
    """Rebuilds the database from its readable rows. Returns how many runs, and the old file."""
    store.close()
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
                count = _copy(old, new)
            if not count:
                raise StoreError(
                    f"Nothing in {store.file} is readable. Restore a copy of it. "
                    f"The checkpoints in {store.folder / 'runs'} still load in plain SB3."
                )
            shutil.copy2(store.file, kept)
            for suffix in ("-wal", "-shm", "-journal"):
                with suppress(FileNotFoundError):
                    Path(f"{store.file}{suffix}").rename(f"{kept}{suffix}")
            draft.replace(store.file)
        finally:
            draft.unlink(missing_ok=True)
    return count, kept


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
    _mend_runs(new)
    new.execute("COMMIT")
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


def _mend_runs(new: sqlite3.Connection) -> None:
    is_gone = "{} NOT IN (SELECT id FROM run)"
    for relation in ("outer_run", "model_input_run"):
        changes = f"absent_{relation} = {relation}, {relation} = NULL"
        new.execute(f"UPDATE run SET {changes} WHERE {is_gone.format(relation)}")
    new.execute(f"UPDATE run SET evaluation_run = NULL WHERE {is_gone.format('evaluation_run')}")
    for column, empty in _JSON_COLUMNS.items():
        for number, text in new.execute(f"SELECT number, {column} FROM run").fetchall():
            try:
                json.loads(text)
            except (TypeError, ValueError):
                # Without its spec, an evaluation has no protocol to be ranked under.
                changes = f"{column} = ?" + ", protocol_id = NULL" * (column == "spec")
                new.execute(
                    f"UPDATE run SET {changes} WHERE number = ?", (json.dumps(empty), number)
                )
