"""Follows the relations between runs. Nothing here recurses: chains can be very deep."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, func
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import InputRow, RunRow
from agentctl.store.read.queries import get_runs
from agentctl.store.read.relations import ids_from
from agentctl.store.read.rows import among, snapshots
from agentctl.store.read.selection import NEWEST_FIRST
from agentctl.store.types import DATASET, Node, Run


def parent_ids(run: Run, by: str | None = None) -> list[str]:
    """Where a tree may hang a run, the first choice first: `by` one relation, or by any."""
    if by:
        parents = [run.outer_run if by == "outer" else run.model_input_run]
    else:
        sources = (used.source_run for used in run.inputs if used.role == DATASET)
        parents = [run.outer_run, run.model_input_run, *sources]
    return list(filter(None, parents))


def run_forest(
    store: Store,
    *,
    root_id: str | None = None,
    by: str | None = None,
    limit: int | None = None,
    all_metrics: bool = False,
) -> list[Node]:
    """The tree under one run, or under each of the newest `limit` roots. Oldest first."""
    is_root = col(RunRow.id) == root_id if root_id else _has_no_parent(by)
    with store.reading() as session:
        newest = select(RunRow.id).where(is_root).order_by(*NEWEST_FIRST).limit(limit)
        root_ids = set(session.exec(newest))
        wanted = among(RunRow.id, reachable(session, list(root_ids), by or "default"))
        query = select(RunRow).where(wanted).order_by(col(RunRow.created_at), col(RunRow.number))
        runs = snapshots(store, session, session.exec(query).all(), all_metrics=all_metrics)
    nodes = {run.id: Node(run) for run in runs}
    for run in runs:
        if run.id not in root_ids:
            parent = next(parent for parent in parent_ids(run, by) if parent in nodes)
            nodes[parent].children.append(nodes[run.id])
    return [nodes[run.id] for run in runs if run.id in root_ids]


def tree_below(store: Store, root: Run, limit: int) -> tuple[Node, int]:
    """The oldest `limit` runs that are inside this one or use its weights, and how many more.

    One that is in a group elsewhere hangs by its model input, which `run_forest` would not follow.
    """
    with store.reading() as session:
        below = dependant_ids(session, [root.id])
        oldest = select(RunRow.number).where(among(RunRow.id, below)).order_by(col(RunRow.number))
        query = select(RunRow).where(col(RunRow.number).in_(oldest.limit(limit)))
        runs = snapshots(store, session, session.exec(query.order_by(col(RunRow.number))).all())
    nodes = {root.id: Node(root)}
    for run in runs:
        parents = map(nodes.get, parent_ids(run))
        nodes[run.id] = Node(run)
        (next(filter(None, parents), None) or nodes[root.id]).children.append(nodes[run.id])
    return nodes[root.id], len(below) - len(runs)


def outer_runs(store: Store, runs: Iterable[Run]) -> dict[str, Run]:
    """Every run that one of these is nested in, however deeply, by id."""
    found: dict[str, Run] = {}
    while ids := {run.outer_run for run in runs if run.outer_run} - found.keys():
        level = get_runs(store, ids)
        found |= level
        runs = level.values()
    return found


def runs_inside(store: Store, run_id: str) -> list[Run]:
    """All that is nested in a run, however deeply. Oldest first."""
    with store.reading() as session:
        inside = [reached for reached in reachable(session, [run_id], "outer") if reached != run_id]
        query = select(RunRow).where(among(RunRow.id, inside)).order_by(col(RunRow.number))
        return snapshots(store, session, session.exec(query).all())


def count_roots(store: Store, by: str | None) -> int:
    with store.reading() as session:
        query = select(func.count()).select_from(RunRow).where(_has_no_parent(by))
        return session.exec(query).one()


def dependant_ids(session: Session, run_ids: Sequence[str]) -> list[str]:
    """Every other run that is inside these or uses their weights, however indirectly."""
    named = set(run_ids)
    return [reached for reached in reachable(session, run_ids, "either") if reached not in named]


def model_chain(store: Store, run_id: str) -> list[Run]:
    """The learn runs behind a run's weights, first to last, ending with the run itself."""
    chain = select(RunRow.id, RunRow.model_input_run).where(RunRow.id == run_id).cte(recursive=True)
    parent = aliased(RunRow)
    chain = chain.union(
        select(parent.id, parent.model_input_run).where(parent.id == chain.c.model_input_run)
    )
    with store.reading() as session:
        rows = session.exec(select(RunRow).where(col(RunRow.id).in_(select(chain.c.id)))).all()
        runs = {run.id: run for run in snapshots(store, session, rows)}
    ordered = [runs[run_id]]
    while source := ordered[-1].model_input_run:
        ordered.append(runs[source])
    return ordered[::-1]


def resumption(store: Store, run: Run) -> Run | None:
    """The run that last took up this one's plan, however often that was stopped in between."""
    if run.type != "learn" or run.status == "finished":
        return None
    is_resume = col(RunRow.spec)["resume"].as_boolean()
    newest = select(RunRow).where(is_resume).order_by(*NEWEST_FIRST).limit(1)
    resumed, run_id = None, run.id
    with store.reading() as session:
        while row := session.exec(newest.where(RunRow.model_input_run == run_id)).first():
            resumed, run_id = row, row.id
        return snapshots(store, session, [resumed])[0] if resumed else None


def _has_no_parent(by: str | None) -> ColumnElement[bool]:
    no_outer, no_model = col(RunRow.outer_run).is_(None), col(RunRow.model_input_run).is_(None)
    source = aliased(RunRow)
    with_data = select(InputRow.run).where(
        InputRow.role == DATASET, InputRow.source_run == source.id
    )
    no_data = col(RunRow.number).not_in(with_data)
    return {"outer": no_outer, "model": no_model, None: no_outer & no_model & no_data}[by]


def reachable(session: Session, run_ids: Sequence[str], relation: str) -> list[str]:
    return list(session.exec(ids_from(among(RunRow.id, run_ids), relation)))
