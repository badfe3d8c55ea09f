"""Creates, labels and deletes runs."""

import shutil
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

from sqlalchemy import ColumnElement, delete, update
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, InputRow, RunRow, TagRow
from agentctl.store.errors import StoreError
from agentctl.store.read.lineage import dependant_ids
from agentctl.store.read.rows import among, best_evaluations, run_row, snapshots
from agentctl.store.records.bodies import seal_opening
from agentctl.store.records.secrets import withhold_opening
from agentctl.store.types import OPPONENT, Input, Run, RunFacts, short_id
from agentctl.store.write.code import delete_unused_contents
from agentctl.store.write.summary import end_run

# In a new run's provenance: the ids of the runs that give up their name to it.
NAME_FROM = "name_from"


def new_run_id() -> str:
    return uuid.uuid4().hex


def replicate_of(learn_run_id: str, seed: int | None) -> str:
    return learn_run_id if seed is None else str(seed)


def insert_run(session: Session, run_id: str, facts: RunFacts) -> RunRow:
    """Adds a running run.

    Parents must exist first, which is why the relations can never form a cycle.
    """
    now = time.time()
    columns = {field.name: getattr(facts, field.name) for field in fields(facts)}
    tags, inputs = columns.pop("tags"), columns.pop("inputs")
    row = RunRow(**columns, id=run_id, status="running", created_at=now, heartbeat_at=now)
    if facts.outer_run:
        row.outer_record = run_row(session, facts.outer_run).opening_id
    if facts.model_input_run:
        trainer = run_row(session, facts.model_input_run)
        source = _input_checkpoint(session, trainer, facts.input_sha256)
        row.prior_step_count = source.training_step_count
        row.prior_episode_count = source.training_episode_count
        # A run that is still training has no closing record yet.
        row.model_input_record = trainer.record_id or trainer.opening_id
        row.replicate = trainer.replicate
    if facts.type == "learn":
        row.replicate = replicate_of(run_id, facts.seed)
    if former_bearers := facts.provenance.get(NAME_FROM):
        _drop_name(session, facts.name, among(RunRow.id, former_bearers))
    withhold_opening(row)
    seal_opening(row)
    session.add(row)
    session.flush()
    _set_tags(session, row, tags)
    for used in inputs:
        if used.role == OPPONENT:
            _input_checkpoint(session, run_row(session, used.source_run), used.sha256)
        session.add(InputRow(run=row.number or 0, **used._asdict()))
    return row


def create_group(store: Store, facts: RunFacts) -> str:
    """Adds a group, and returns its id. Nothing runs in it, so it is finished from the start."""
    with store.writing() as session:
        row = insert_run(session, new_run_id(), facts)
        end_run(session, row, "finished", row.created_at)
        return row.id


def add_inputs(store: Store, run_id: str, inputs: Sequence[Input]) -> None:
    """Lists what a script has read. Its outer run is a group, whose record leaves that out."""
    if inputs:
        with store.writing() as session:
            number = run_row(session, run_id).number
            session.connection().exec_driver_sql(
                "INSERT OR IGNORE INTO input (run, role, sha256, source_run) VALUES (?, ?, ?, ?)",
                [(number, *used) for used in inputs],
            )


def reopen_group(session: Session, run_id: str) -> RunRow:
    row = run_row(session, run_id)
    row.status, row.ended_at, row.error, row.heartbeat_at = "running", None, None, time.time()
    return row


def relabel(
    store: Store, run_id: str, tags: Mapping[str, str], removed: Iterable[str], name: str | None
) -> None:
    """Sets and removes tags. A name of None keeps the name, and an empty one clears it."""
    with store.writing() as session:
        row = run_row(session, run_id)
        for key in removed:
            tag = session.get(TagRow, (row.number, key))
            if tag is None:
                raise StoreError(f"Run {short_id(run_id)} has no tag {key!r} to remove.")
            session.delete(tag)
        session.flush()
        _set_tags(session, row, tags)
        if name is not None:
            row.name = name or None


def move_name(store: Store, name: str, run_id: str) -> None:
    """Makes this run the only one of that name."""
    with store.writing() as session:
        _drop_name(session, name, col(RunRow.id) != run_id)
        run_row(session, run_id).name = name


def delete_runs(
    store: Store, run_ids: Sequence[str], *, cascade: bool, dry_run: bool = False
) -> list[Run]:
    """Deletes runs with their final evaluations and their files.

    Returns the runs that went, or would go, oldest first.
    """
    with store.reading() if dry_run else store.writing() as session:
        run_ids = [*run_ids, *_final_evaluations(session, run_ids)]
        dependants = dependant_ids(session, run_ids)
        if dependants and not cascade:
            raise StoreError(_refusal(session, dependants))
        is_deleted = among(RunRow.id, [*run_ids, *dependants])
        rows = session.exec(select(RunRow).where(is_deleted).order_by("number")).all()
        runs = snapshots(store, session, rows)
        if running := [run.short_id for run in runs if run.status == "running"]:
            raise StoreError(f"Still running: {', '.join(running)}. Stop that first.")
        if dry_run:
            return runs
        session.exec(delete(RunRow).where(is_deleted).execution_options(synchronize_session=False))
        delete_unused_contents(session)
    # Files go last: a crash here leaves spare files, never a run without its weights.
    for run in runs:
        shutil.rmtree(store.run_folder(run.id), ignore_errors=True)
    return runs


def _final_evaluations(session: Session, run_ids: Sequence[str]) -> list[str]:
    """The evaluations that these trainings have made of themselves, and those that broke off."""
    own = select(RunRow.id).where(
        among(RunRow.outer_run, run_ids),
        RunRow.model_input_run == RunRow.outer_run,
        RunRow.type == "evaluate",
        RunRow.status != "finished",
    )
    ids = select(RunRow.evaluation_run).where(among(RunRow.id, run_ids))
    finals = session.exec(select(RunRow).where(col(RunRow.id).in_(ids))).all()
    of_best = best_evaluations(session, finals).values()
    return [*session.exec(own), *(row.id for row in [*finals, *of_best])]


def _refusal(session: Session, dependants: Sequence[str]) -> str:
    shown = session.exec(select(RunRow).where(among(RunRow.id, dependants[:10]))).all()
    names = ", ".join(f"{short_id(row.id)} ({row.type})" for row in shown)
    more = f" and {len(dependants) - len(shown):,} more" if len(dependants) > len(shown) else ""
    return (
        f"Other runs depend on this: {names}{more}.\n"
        "Add --cascade to delete them too, with --dry-run to see the list first."
    )


def _input_checkpoint(session: Session, trainer: RunRow, sha256: str | None) -> CheckpointRow:
    query = select(CheckpointRow).where(
        CheckpointRow.run == trainer.number, CheckpointRow.sha256 == sha256
    )
    checkpoint = session.exec(query).first()
    if checkpoint is None:
        name = short_id(trainer.id)
        raise StoreError(f"Run {name} has just replaced that checkpoint. Try again.")
    return checkpoint


def _drop_name(session: Session, name: str | None, which: ColumnElement[bool]) -> None:
    statement = update(RunRow).where(col(RunRow.name) == name, which).values(name=None)
    session.exec(statement.execution_options(synchronize_session=False))


def _set_tags(session: Session, row: RunRow, tags: Mapping[str, str]) -> None:
    for key, value in tags.items():
        session.merge(TagRow(run=row.number or 0, key=key, value=value))
