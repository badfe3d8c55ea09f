"""What the user should know about how arriving runs fit in with those of the store."""

from collections.abc import Mapping, Sequence

from sqlmodel import Session, col, select

from agentctl.store.db.tables import RunRow
from agentctl.store.read.rows import among
from agentctl.store.transfer.exports import Labels
from agentctl.store.types import short_id


def notes_on_labels(sent: Mapping[str, Labels], held: Mapping[str, Labels]) -> list[str]:
    """Notes on the runs that the receiver has with another name or other tags, and keeps so."""
    notes = []
    for run_id in (run_id for run_id in sent if run_id in held):
        (name, tags), kept = sent[run_id], held[run_id]
        left = [f"the name {name!r}"] if name and name != kept.name else []
        changed = sorted({key for key, _ in tags.items() ^ kept.tags.items()})
        left += [f"changes to its tags ({', '.join(changed)})"] if changed else []
        if left:
            notes.append(
                f"Left out of run {short_id(run_id)}: {' and '.join(left)}. "
                "A run keeps the labels that it has in the receiving store."
            )
    return notes


def notes_on_names(session: Session, new_ids: Sequence[str]) -> list[str]:
    """Notes on the names that new runs share with earlier ones. A sweep names its own groups."""
    is_new, is_named = (
        among(RunRow.id, new_ids),
        col(RunRow.spec)["variation"].as_string().is_(None),
    )
    names = select(RunRow.name).where(is_new, is_named)
    query = select(RunRow.name).where(col(RunRow.name).in_(names), ~is_new).distinct()
    return [
        f"Another run is named {name!r} already, so that name now matches several. "
        "To rename one: agentctl runs tag RUN --name NAME"
        for name in session.exec(query.order_by(col(RunRow.name)))
    ]


def notes_on_copies(session: Session, new_ids: Sequence[str]) -> list[str]:
    is_copy = among(col(RunRow.source)["copy_of"].as_string(), new_ids)
    if not (copies := new_ids and session.exec(select(RunRow.id).where(is_copy)).all()):
        return []
    command = " ".join(["agentctl runs rm", *map(short_id, copies)])
    return [f"Another tool's copies of these runs are here too. To drop them: {command}"]
