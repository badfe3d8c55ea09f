"""Frees space."""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing

from agentctl.store.db.connection import BUSY_TIMEOUT_SECONDS, Store
from agentctl.store.maintenance.spares import Spare, spares


def remove_spares(store: Store, kinds: Collection[str]) -> list[Spare]:
    """Deletes the spare files of these kinds, and returns them.

    It looks for them under the write lock, so that no import is placing files.
    """
    with store.writing() as session:
        removed = [spare for spare in spares(store, session) if spare.kind in kinds]
        for spare in removed:
            if spare.path.is_dir() and not spare.path.is_symlink():
                shutil.rmtree(spare.path)
            else:
                spare.path.unlink(missing_ok=True)
    return removed


def compact(store: Store) -> int:
    """Vacuums the database, and returns the bytes that it has shrunk by."""
    store.close()
    before = store.file.stat().st_size
    with (
        store.translating_errors(),
        closing(
            sqlite3.connect(store.file, BUSY_TIMEOUT_SECONDS, isolation_level=None)
        ) as connection,
    ):
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return max(before - store.file.stat().st_size, 0)
