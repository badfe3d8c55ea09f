"""Tells a run whose process lives from one whose process died.

A running run holds a lock on a file in its folder. The system drops that lock however the process
ends, so neither a reused process id nor a paused process can mislead us.
"""

import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from sqlmodel import select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import RunRow
from agentctl.store.errors import StoreError
from agentctl.store.read.rows import among
from agentctl.store.write.summary import end_run

if TYPE_CHECKING:
    from filelock import BaseFileLock

# Locks may not reach across machines, so a run of another host must also have gone quiet.
OTHER_HOST_SILENCE_SECONDS = 300
LOCK_NAME = "running.lock"


def folder_lock(folder: Path) -> "BaseFileLock":
    """The lock that is held by whichever process is filling the folder."""
    from filelock import FileLock

    return FileLock(folder / LOCK_NAME, timeout=0, thread_local=False)


def is_held(folder: Path) -> bool:
    """Whether a process holds the folder's lock. True also if we cannot tell."""
    try:
        return _is_locked(folder)
    except OSError:
        return True


def mark_lost_runs(store: Store) -> None:
    if not store.file.exists():
        return
    with store.reading() as session:
        running = session.exec(select(RunRow).where(RunRow.status == "running")).all()
    dead = {row.id for row in running if not _is_alive(store, row)}
    # A group that was lost can be resumed, while a server goes on reading.
    store.unmarked_lost_runs &= dead
    if not dead:
        return
    try:
        with store.writing(timeout=0.3) as session:
            # A run can finish between the two looks, so its status is checked again.
            query = select(RunRow).where(among(RunRow.id, dead), RunRow.status == "running")
            for row in session.exec(query).all():
                end_run(session, row, "lost", row.heartbeat_at)
    except StoreError:
        if not dead <= store.unmarked_lost_runs:
            # They may have ended properly since the rows above were copied.
            store.catch_up()
        store.unmarked_lost_runs |= dead


def _is_alive(store: Store, row: RunRow) -> bool:
    is_elsewhere = row.provenance.get("host") not in (None, socket.gethostname())
    if is_elsewhere and time.time() - row.heartbeat_at < OTHER_HOST_SILENCE_SECONDS:
        return True
    try:
        return _is_locked(store.run_folder(row.id))
    except OSError:
        # We may not open the lock file, which leaves only the heartbeat to go by.
        return time.time() - row.heartbeat_at < OTHER_HOST_SILENCE_SECONDS


def _is_locked(folder: Path) -> bool:
    if not (folder / LOCK_NAME).exists():
        return False
    try:
        with folder_lock(folder):
            return False
    except TimeoutError:
        return True
    except OSError:
        return _is_locked_for_readers(folder / LOCK_NAME)


def _is_locked_for_readers(file: Path) -> bool:
    """Whether the file is locked, found without writing.

    filelock opens its file for writing, which a read-only store does not allow.
    """
    if sys.platform == "win32":
        raise PermissionError(file)
    import fcntl

    with file.open("rb") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
