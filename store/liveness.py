"""Tells a run whose process lives from one whose process died.

A running run holds a lock on a file in its folder. The system drops that lock however the process
ends, so neither a reused process id nor a paused process can mislead us.
"""

import socket
import time
from typing import TYPE_CHECKING

from sqlmodel import select

from agentctl.store.database import Store
from agentctl.store.errors import StoreError
from agentctl.store.snapshots import among
from agentctl.store.summary import end_run
from agentctl.store.tables import RunRow

if TYPE_CHECKING:
    from filelock import BaseFileLock

# Locks may not reach across machines, so a run of another host must also have gone quiet.
OTHER_HOST_SILENCE_SECONDS = 300


def run_lock(store: Store, run_id: str) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(store.run_folder(run_id) / "running.lock", timeout=0, thread_local=False)


def mark_lost_runs(store: Store) -> None:
    with store.reading() as session:
        running = session.exec(select(RunRow).where(RunRow.status == "running")).all()
    dead = {row.id for row in running if not _is_alive(store, row)}
    if not dead:
        return
    try:
        with store.writing(patience=0.3) as session:
            # A run can finish between the two looks, so its status is checked again.
            query = select(RunRow).where(among(RunRow.id, dead), RunRow.status == "running")
            for row in session.exec(query).all():
                end_run(session, row, "lost", row.heartbeat_at)
    except StoreError:
        store.unmarked_lost_runs |= dead


def _is_alive(store: Store, row: RunRow) -> bool:
    is_elsewhere = row.provenance.get("host") not in (None, socket.gethostname())
    if is_elsewhere and time.time() - row.heartbeat_at < OTHER_HOST_SILENCE_SECONDS:
        return True
    try:
        with run_lock(store, row.id):
            return False
    except TimeoutError:
        return True
    except OSError:
        # We may not open the lock file, which leaves only the heartbeat to go by.
        return time.time() - row.heartbeat_at < OTHER_HOST_SILENCE_SECONDS
