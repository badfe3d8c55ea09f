"""Tells a run whose process lives from one whose process died.

A running run holds a lock on a file in its folder. The system drops that lock however the process
ends, so neither a reused process id nor a paused process can mislead us. An experiment's
group lives by the claims on it, each of which has such a lock.
"""

import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sqlmodel import Session, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import ClaimRow, RunRow
from agentctl.store.errors import StoreError
from agentctl.store.read.rows import among
from agentctl.store.types import Run
from agentctl.store.write.summary import end_run

if TYPE_CHECKING:
    from filelock import BaseFileLock

# Locks may not reach across machines, so a run of another host must also have gone quiet.
OTHER_HOST_SILENCE_SECONDS = 300
LOCK_NAME = "running.lock"


@dataclass(frozen=True)
class Holder:
    """The process behind a running run or a claim."""

    id: str
    host: str
    heartbeat_at: float
    # Where its lock is.
    folder: Path

    def seconds_in_doubt(self) -> float:
        """How much longer it counts as alive whatever its lock says. 0 on this host."""
        return 0 if self.host == socket.gethostname() else self._silence_left()

    def is_alive(self) -> bool:
        try:
            return bool(self.seconds_in_doubt()) or _is_locked(self.folder)
        except OSError:
            # We may not open the lock file, which leaves only the heartbeat to go by.
            return bool(self._silence_left())

    def _silence_left(self) -> float:
        return max(self.heartbeat_at + OTHER_HOST_SILENCE_SECONDS - time.time(), 0)


def claim_folder(store: Store, claim_id: str) -> Path:
    return store.folder / "claims" / claim_id


def claim_holder(store: Store, row: ClaimRow) -> Holder:
    return Holder(row.id, row.host, row.heartbeat_at, claim_folder(store, row.id))


def run_holders(store: Store, runs: Sequence[Run]) -> list[Holder]:
    """The processes that may still be making these runs, or their final evaluations."""
    run_ids = [part.id for run in runs for part in (run, run.evaluation) if part]
    query = select(RunRow).where(among(RunRow.id, run_ids), RunRow.status == "running")
    with store.reading() as session:
        rows = session.exec(query).all()
        return [holder for row in rows for holder in _live_holders(store, session, row)]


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
        dead = {row.id for row in running if not _live_holders(store, session, row)}
    # A group that was lost can be resumed, while a server goes on reading.
    store.unmarked_lost_runs &= dead
    if not dead:
        return
    try:
        with store.writing(timeout=0.3) as session:
            # A run can finish between the two looks, and a group be joined, so both are checked.
            query = select(RunRow).where(among(RunRow.id, dead), RunRow.status == "running")
            for row in session.exec(query).all():
                if not _live_holders(store, session, row):
                    end_run(session, row, "lost", row.heartbeat_at)
    except StoreError:
        if not dead <= store.unmarked_lost_runs:
            # They may have ended properly since the rows above were copied.
            store.catch_up()
        store.unmarked_lost_runs |= dead


def _live_holders(store: Store, session: Session, row: RunRow) -> list[Holder]:
    holders = []
    if row.type == "group":
        claims = session.exec(select(ClaimRow).where(ClaimRow.subject == row.id))
        holders = [claim_holder(store, claim) for claim in claims]
    host = row.provenance.get("host") or socket.gethostname()
    own = Holder(row.id, host, row.heartbeat_at, store.run_folder(row.id))
    return [holder for holder in holders or [own] if holder.is_alive()]


def _is_locked(folder: Path) -> bool:
    """Whether the folder's lock is held.

    It asks for a shared lock, so that two who look at once do not take each other for the holder.
    That needs no writing either, which a read-only store would not allow.
    """
    if not (folder / LOCK_NAME).exists():
        return False
    try:
        if sys.platform == "win32":
            with folder_lock(folder):
                return False
        import fcntl

        with (folder / LOCK_NAME).open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, TimeoutError):
        return True
    except FileNotFoundError:
        return False
    return False
