"""Finds runs by their exact name."""

from sqlmodel import col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import RunRow
from agentctl.store.read.rows import snapshots
from agentctl.store.types import Run


def runs_named(store: Store, name: str) -> list[Run]:
    """Oldest first. Unlike what a user types for RUN, the name is never the start of an id."""
    query = select(RunRow).where(RunRow.name == name).order_by(col(RunRow.number))
    with store.reading() as session:
        return snapshots(store, session, session.exec(query).all())
