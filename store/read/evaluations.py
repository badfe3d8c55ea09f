"""Finds what has been scored already, and the groups that did so."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import CompoundSelect, union
from sqlmodel import col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import InputRow, RunRow
from agentctl.store.read.rows import among, snapshots
from agentctl.store.read.selection import NEWEST_FIRST
from agentctl.store.types import Run


def finished_evaluations(
    store: Store, protocol_ids: Iterable[str], setting_ids: Iterable[str]
) -> list[Run]:
    """Returns those of one of these settings under one of these protocols, oldest first."""
    query = select(RunRow).where(
        col(RunRow.protocol_id).is_not(None),
        among(RunRow.protocol_id, protocol_ids),
        among(RunRow.setting_id, setting_ids),
        RunRow.status == "finished",
    )
    with store.reading() as session:
        return snapshots(store, session, session.exec(query.order_by(col(RunRow.number))).all())


def groups_scoring(store: Store, model_ids: Iterable[str]) -> list[Run]:
    """Returns the groups that hold or reuse an evaluation of these learn runs, newest first."""
    is_score = among(RunRow.model_input_run, model_ids), RunRow.type == "evaluate"
    holders = select(RunRow.outer_run).where(*is_score).correlate(None)
    scores = select(RunRow.id).where(*is_score).correlate(None)
    users = select(InputRow.run).where(col(InputRow.source_run).in_(scores))
    found: CompoundSelect[Any] = union(
        select(RunRow.number).where(col(RunRow.id).in_(holders)).correlate(None), users
    )
    query = select(RunRow).where(col(RunRow.number).in_(found), RunRow.type == "group")
    with store.reading() as session:
        return snapshots(store, session, session.exec(query.order_by(*NEWEST_FIRST)).all())
