"""How much room the files of runs take."""

from collections import Counter

from sqlalchemy import ColumnElement, func
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import ArtifactRow, RunRow
from agentctl.store.read.relations import ids_from
from agentctl.store.types import DISPENSABLE_FILE


def sizes_in(store: Store, session: Session, runs: ColumnElement[bool]) -> Counter[str]:
    """Returns by id the bytes of these runs' checkpoints, with those of the runs inside them.

    The files of `best` that `latest` holds are hard links, and so do not count.
    """
    is_reached = col(RunRow.id).in_(ids_from(runs, "outer"))
    is_buffer = col(ArtifactRow.path).endswith(f"/{DISPENSABLE_FILE}", autoescape=True)
    of_reached = (ArtifactRow.run == RunRow.number, is_reached)
    is_link = col(ArtifactRow.path).contains("/best.", autoescape=True)
    totals = select(RunRow.id, func.sum(ArtifactRow.size)).where(*of_reached, ~is_buffer, ~is_link)
    totals = totals.group_by(col(RunRow.number))
    own = Counter[str](dict(session.exec(totals).all()))
    # A replay buffer stays listed after it has been deleted to free space.
    buffers = select(RunRow.id, ArtifactRow.path, ArtifactRow.size).where(*of_reached, is_buffer)
    for run_id, path, size in session.exec(buffers):
        own[run_id] += size * (store.run_folder(run_id) / path).exists()
    outers = dict(session.exec(select(RunRow.id, RunRow.outer_run).where(is_reached)).all())
    sizes = Counter[str]()
    for run_id, size in own.items():
        holder: str | None = run_id
        while holder in outers:
            sizes[holder] += size
            holder = outers[holder]
    return sizes
