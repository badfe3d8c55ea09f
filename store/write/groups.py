"""Writes an experiment's group, in which several processes can work at once."""

from collections.abc import Callable, Mapping

from sqlmodel import Session

from agentctl.store.db.connection import Store
from agentctl.store.read.rows import run_row
from agentctl.store.records.hashes import bytes_hash
from agentctl.store.records.secrets import withheld_messages
from agentctl.store.types import Run, RunFacts
from agentctl.store.write.claims import Claim
from agentctl.store.write.code import add_code
from agentctl.store.write.edits import insert_run, new_run_id, reopen_group
from agentctl.store.write.summary import end_run

# A status, and the error that goes with it.
Ending = tuple[str, str | None]


class GroupWriter:
    """A group is running for as long as any process has one of these for it."""

    def __init__(
        self,
        store: Store,
        facts: RunFacts,
        *,
        part: int | None = None,
        code: Mapping[str, bytes] | None = None,
        find: Callable[[], Run | None] = lambda: None,
    ) -> None:
        """Makes a group, or joins the one that `facts` are, and claims all of it or one `part`.

        `find` looks for a group that another process has just made, while none can write.
        """

        def find_or_make(session: Session) -> str:
            found = facts if isinstance(facts, Run) else find()
            row = (
                reopen_group(session, found.id)
                if found
                else insert_run(session, new_run_id(), facts)
            )
            # Only what is news, or a process on the old code could undo another's fix.
            known = found.code if found else {}
            files = {
                path: content
                for path, content in (code or {}).items()
                if known.get(path) != bytes_hash(content)
            }
            add_code(session, row.number, files)
            store.run_folder(row.id).mkdir(parents=True, exist_ok=True)
            return row.id

        self._store = store
        self._claim = Claim(store, find_or_make, part)
        self.id = self._claim.subject

    def add_note(self, text: str) -> None:
        with self._store.writing() as session:
            row = run_row(session, self.id)
            row.notes = [*row.notes, *withheld_messages(row, [text])]

    def leave(self, ending: Callable[[], Ending]) -> None:
        """The last process to leave ends the group. It calls `ending` while no other can write."""

        def end(session: Session) -> None:
            status, error = ending()
            row = reopen_group(session, self.id)
            row.error = error
            end_run(session, row, status, row.heartbeat_at)

        self._claim.release(end)
