"""Picks the runs that are exported with a run, and reads them out."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import exists, func, or_
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.secrets.scanner import flagged_lines
from agentctl.store.db.connection import Store
from agentctl.store.db.tables import ArtifactRow, CheckpointRow, InputRow, RunRow
from agentctl.store.errors import StoreError
from agentctl.store.read.code import read_content
from agentctl.store.read.lineage import reachable
from agentctl.store.read.rows import among, run_row, snapshots
from agentctl.store.records.bodies import (
    EPISODE_EXTRAS,
    closing_identifier,
    extras_query,
    is_intact,
    listed_inputs,
)
from agentctl.store.records.secrets import has_secret_in_models, shareable, withheld_columns
from agentctl.store.transfer.portable import Figures, PortableCheckpoint, PortableRun, RunExport
from agentctl.store.types import DISPENSABLE_FILE, STATE_FILE, Parts, short_id

_BATCH = 500
_UNRECORDED = {"name", "tags", "notes"}
_COPIED_FIELDS = set(PortableRun.model_fields) & set(RunRow.model_fields)


class Labels(NamedTuple):
    name: str | None
    tags: dict[str, str]


class Holding(NamedTuple):
    """As much about a run as tells whether another store has less of it."""

    # A group that is resumed ends again, later.
    ended_at: float
    checkpoint_count: int

    def adds_to(self, other: "Holding | None", *, weights: bool) -> bool:
        if other is None or self.ended_at > other.ended_at:
            return True
        return weights and self.checkpoint_count > other.checkpoint_count


def ids_to_export(store: Store, run_ids: Sequence[str]) -> tuple[list[str], list[str]]:
    """The ids of the runs, of those inside them, and of all that these refer to.

    The first list has those that have ended, and the second those that are running.
    """
    with store.reading() as session:
        inside = reachable(session, run_ids, "outer")
        found = select(RunRow.id).where(among(RunRow.id, inside)).cte(recursive=True)
        user, used = aliased(RunRow), aliased(RunRow)
        links = user.outer_run, user.model_input_run, user.evaluation_run
        sources = select(InputRow.source_run).where(InputRow.run == user.number).correlate(user)
        is_used = or_(*(col(used.id) == link for link in links), col(used.id).in_(sources))
        found = found.union(select(used.id).where(user.id == found.c.id, is_used))
        query = select(RunRow.id, RunRow.status).where(col(RunRow.id).in_(select(found.c.id)))
        rows = session.exec(query.order_by(col(RunRow.number))).all()
    return (
        [run_id for run_id, status in rows if status != "running"],
        [run_id for run_id, status in rows if status == "running"],
    )


def holdings(store: Store, run_ids: Sequence[str]) -> dict[str, Holding]:
    """What this store holds of each of the runs, if it has the run at all."""
    with store.reading() as session:
        return holdings_in(session, run_ids)


def holdings_in(session: Session, run_ids: Sequence[str]) -> dict[str, Holding]:
    saved = (
        select(func.count(col(CheckpointRow.folder)))
        .where(CheckpointRow.run == RunRow.number)
        .scalar_subquery()
    )
    query = select(RunRow.id, RunRow.ended_at, saved).where(among(RunRow.id, run_ids))
    # Nothing from elsewhere adds to a run that is running here.
    return {
        run_id: Holding(sys.float_info.max if ended_at is None else ended_at, count)
        for run_id, ended_at, count in session.exec(query)
    }


def labels_of(store: Store, run_ids: Sequence[str]) -> dict[str, Labels]:
    with store.reading() as session:
        rows = session.exec(select(RunRow).where(among(RunRow.id, run_ids))).all()
        return {run.id: Labels(run.name, dict(run.tags)) for run in snapshots(store, session, rows)}


def ids_with_state(store: Store, run_ids: Sequence[str]) -> list[str]:
    """Those of the runs that have what an exact resume needs."""
    is_state = col(ArtifactRow.path).endswith(STATE_FILE)
    query = select(RunRow.id).where(ArtifactRow.run == RunRow.number, is_state)
    with store.reading() as session:
        return list(session.exec(query.where(among(RunRow.id, run_ids)).distinct()))


def sendable_files(store: Store, run_id: str, parts: Parts) -> list[Path]:
    """The files of a run's checkpoints that may leave the store."""
    with store.reading() as session:
        files = _files(store, session, run_row(session, run_id), parts)
    return [store.run_folder(run_id) / path for path in files]


def export_runs(
    store: Store, run_ids: Sequence[str], parts: Parts, *, only_intact: bool = True
) -> Iterator[RunExport]:
    """Yields the ended runs, without their secrets.

    A run's figures can be read until the next is taken.
    """
    trainer = aliased(RunRow)
    is_final = exists().where(col(trainer.evaluation_run) == RunRow.id)
    for start in range(0, len(run_ids), _BATCH):
        batch = among(RunRow.id, run_ids[start : start + _BATCH])
        query = select(RunRow, is_final).where(batch, RunRow.status != "running")
        with store.reading() as session:
            for row, is_final_evaluation in session.exec(query.order_by("number")).all():
                try:
                    run = _portable(store, session, row, is_final_evaluation, parts)
                except ValidationError as error:
                    raise _damaged(
                        row, error.errors()[0]["msg"].removeprefix("Value error, ")
                    ) from None
                if only_intact and not is_intact(session, row):
                    raise _damaged(row, "it does not match its record, so no store would take it")
                folder = store.run_folder(row.id)
                files = {path: partial(_open, folder / path) for path in run.files}
                hashes = run.code.values() if parts.code else ()
                read = partial(_code, store, session, parts)
                contents = {sha256: partial(read, sha256) for sha256 in hashes}
                yield RunExport(run, partial(_figures, store, session, row.number), files, contents)


def _damaged(row: RunRow, why: str) -> StoreError:
    return StoreError(f"Run {short_id(row.id)} cannot be sent: {why}. See: agentctl doctor")


def _portable(
    store: Store, session: Session, row: RunRow, is_final_evaluation: bool, parts: Parts
) -> PortableRun:
    def rows(columns: str, table: str) -> Sequence[Any]:
        query = f"SELECT {columns} FROM {table} WHERE run = ? ORDER BY 1"
        return session.connection().exec_driver_sql(query, (row.number,)).all()

    saved = [checkpoint._asdict() for checkpoint in rows("name, *", "checkpoint")]
    has_weights = parts.weights and not has_secret_in_models(row)
    files, public = _files(store, session, row, parts), shareable(row)
    columns: dict[str, Any] = {name: getattr(public, name) for name in _COPIED_FIELDS}
    if public is not row:
        columns["record_id"] = closing_identifier(session, public)
    labels = withheld_columns(row, dict(rows("key, value", "tag")))
    columns |= json.loads(json.dumps({key: labels[key] for key in labels.keys() & _UNRECORDED}))
    columns["outer_run"] = row.outer_run or row.absent_outer_run
    columns["model_input_run"] = row.model_input_run or row.absent_model_input_run
    return PortableRun(
        **columns,
        is_final_evaluation=is_final_evaluation,
        checkpoints=[
            PortableCheckpoint(**checkpoint | ({} if has_weights else {"folder": None}))
            for checkpoint in saved
        ],
        files=files,
        code=dict(rows("path, sha256", "code_file")),
        inputs=[*listed_inputs(session, row.number)],
    )


def _files(store: Store, session: Session, row: RunRow, parts: Parts) -> dict[str, tuple[str, int]]:
    if not parts.weights or has_secret_in_models(row):
        return {}
    query = "SELECT path, sha256, size FROM artifact WHERE run = ? ORDER BY path"
    return {
        path: (sha256, size)
        for path, sha256, size in session.connection().exec_driver_sql(query, (row.number,))
        if parts.state or not path.endswith(STATE_FILE)
        # Users may delete a replay buffer to free space.
        if not path.endswith(DISPENSABLE_FILE) or (store.run_folder(row.id) / path).exists()
    }


def _code(store: Store, session: Session, parts: Parts, sha256: str) -> bytes | None:
    # The caller is outside the generator whose transaction would translate them.
    with store.translating_errors():
        content = read_content(session, sha256)
    return None if content and not parts.flagged_code and flagged_lines(content) else content


def _figures(store: Store, session: Session, run: int | None) -> Figures:
    def rows(query: str, key: int | None) -> list[Any]:
        # The caller is outside the generator whose transaction would translate them.
        with store.translating_errors():
            return list(map(tuple, session.connection().exec_driver_sql(query, (key,)).all()))

    series = rows("SELECT number, key, step, value FROM series WHERE run = ? ORDER BY key", run)
    points = {
        key: rows("SELECT step, value FROM point WHERE series = ? ORDER BY position", number)
        for number, key, *_ in series
    }
    episodes = rows(
        "SELECT periodic, position, step, reward, length, seed, ended_by FROM episode"
        " WHERE run = ? ORDER BY periodic, position",
        run,
    )
    infos, agents, seats = (rows(extras_query(column), run) for column in EPISODE_EXTRAS)
    return Figures(
        last={key: (step, value) for _, key, step, value in series},
        points={key: values for key, values in points.items() if values},
        episodes=episodes,
        infos=infos,
        agents=agents,
        seats=seats,
    )


def _open(file: Path) -> IO[bytes]:
    return file.open("rb")
