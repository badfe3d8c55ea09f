"""Frees space."""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing

from agentctl.store.db.connection import PATIENCE_SECONDS, Store
from agentctl.store.maintenance.spares import Spare, spares


def remove_spares(store: Store, kinds: Collection[str]) -> list[Spare]:
    """Under the write lock, and after a fresh look, so that no import is placing files."""
    with store.writing() as session:
        doomed = [each for each in spares(store, session) if each.kind in kinds]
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
    with (
        store.translating_errors(),
        closing(sqlite3.connect(store.file, PATIENCE_SECONDS, isolation_level=None)) as connection,
    ):
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return max(before - store.file.stat().st_size, 0)
