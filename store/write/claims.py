"""Lets a process reserve work, so that no other does it too.

A claim is a row, taken in a transaction. Whether its process lives is told as for a run.
"""

import shutil
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sqlmodel import Session, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import ClaimRow, RunRow
from agentctl.store.errors import ClaimedError, StoreError
from agentctl.store.write.edits import new_run_id, reopen_group
from agentctl.store.write.liveness import Holder, claim_folder, claim_holder, folder_lock

HEARTBEAT_SECONDS = 2.0


def rivals(store: Store, subject: str, part: int | None) -> list[Holder]:
    """The processes that may be alive, and whose claims stand in the way of this one."""
    with store.reading() as session:
        holders = [
            claim_holder(store, row) for row in _claims(session, subject) if _overlaps(row, part)
        ]
    return [holder for holder in holders if holder.is_alive()]


class Claim:
    """Holds one part of a subject, or all of it, until `release`."""

    def __init__(
        self, store: Store, find_subject: Callable[[Session], str], part: int | None = None
    ) -> None:
        """Raises ClaimedError if a rival is there first, and undoes what `find_subject` wrote."""
        self._store, self._id = store, new_run_id()
        self._folder = claim_folder(store, self._id)
        self._lock = folder_lock(self._folder)
        self._ending = threading.Event()
        store.create()
        store.check_room()
        try:
            with store.translating_errors():
                self._folder.mkdir(parents=True)
                self._lock.acquire()
            with store.writing() as session:
                self.subject = find_subject(session)
                self._take(session, part)
        except BaseException:
            self._unlock()
            raise
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._thread.start()

    def release(self, if_last: Callable[[Session], None] = lambda session: None) -> None:
        """Calls `if_last` in the same transaction, unless another process holds a part too."""
        self._ending.set()
        self._thread.join()
        with suppress(StoreError):
            # On a full disk, this frees the room that was set aside.
            self._store.check_room()
        try:
            with self._store.writing() as session:
                claims = _claims(session, self.subject)
                others = [claim_holder(self._store, row) for row in claims if row.id != self._id]
                if not any(holder.is_alive() for holder in others):
                    if_last(session)
                if own := session.get(ClaimRow, self._id):
                    session.delete(own)
        finally:
            self._unlock()

    def _take(self, session: Session, part: int | None) -> None:
        for row in _claims(session, self.subject):
            holder = claim_holder(self._store, row)
            if not holder.is_alive():
                session.delete(row)
                shutil.rmtree(holder.folder, ignore_errors=True)
            elif _overlaps(row, part):
                raise ClaimedError(f"Another process, on {row.host}, is working on that already.")
        host, now = socket.gethostname(), time.time()
        session.add(
            ClaimRow(id=self._id, subject=self.subject, part=part, host=host, heartbeat_at=now)
        )

    def _keep_beating(self) -> None:
        while not self._ending.wait(HEARTBEAT_SECONDS):
            # The runs that this process writes report a store that has stopped working.
            with suppress(StoreError), self._store.writing() as session:
                if own := session.get(ClaimRow, self._id):
                    own.heartbeat_at = time.time()
                if session.exec(select(RunRow.id).where(RunRow.id == self.subject)).first():
                    # This also mends a group for which another host took a long pause for death.
                    reopen_group(session, self.subject)

    def _unlock(self) -> None:
        self._lock.release()
        shutil.rmtree(self._folder, ignore_errors=True)


def _claims(session: Session, subject: str) -> list[ClaimRow]:
    return list(session.exec(select(ClaimRow).where(ClaimRow.subject == subject)))


def _overlaps(row: ClaimRow, part: int | None) -> bool:
    return part is None or row.part in (None, part)
