"""Picks the runs that are exported with a run, and reads them out."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import exists, func, or_
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, InputRow, RunRow
from agentctl.store.errors import StoreError
from agentctl.store.read.code import read_content
from agentctl.store.read.lineage import reachable
from agentctl.store.read.rows import among
from agentctl.store.records.bodies import EPISODE_EXTRAS, extras_query, is_intact, listed_inputs
from agentctl.store.transfer.portable import Figures, PortableCheckpoint, PortableRun, RunExport
from agentctl.store.types import DISPENSABLE_FILE, short_id

_BATCH = 500
_COPIED_FIELDS = set(PortableRun.model_fields) & set(RunRow.model_fields)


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


def export_runs(
    store: Store,
    run_ids: Sequence[str],
    *,
    weights: bool,
    code: bool = False,
    only_intact: bool = True,
) -> Iterator[RunExport]:
    """Yields the ended runs. A run's figures can be read until the next is taken."""
    trainer = aliased(RunRow)
    is_final = exists().where(col(trainer.evaluation_run) == RunRow.id)
    for start in range(0, len(run_ids), _BATCH):
        batch = among(RunRow.id, run_ids[start : start + _BATCH])
        query = select(RunRow, is_final).where(batch, RunRow.status != "running")
        with store.reading() as session:
            for row, is_final_evaluation in session.exec(query.order_by("number")).all():
                try:
                    run = _portable(store, session, row, is_final_evaluation, weights)
                except ValidationError as error:
                    raise _damaged(
                        row, error.errors()[0]["msg"].removeprefix("Value error, ")
                    ) from None
                if only_intact and not is_intact(session, row):
                    raise _damaged(row, "it does not match its record, so no store would take it")
                folder = store.run_folder(row.id)
                files = {path: partial(_open, folder / path) for path in run.files}
                hashes = run.code.values() if code else ()
                contents = {sha256: partial(_code, store, session, sha256) for sha256 in hashes}
                yield RunExport(run, partial(_figures, store, session, row.number), files, contents)


def _damaged(row: RunRow, why: str) -> StoreError:
    return StoreError(f"Run {short_id(row.id)} cannot be sent: {why}. See: agentctl doctor")


def _portable(
    store: Store, session: Session, row: RunRow, is_final_evaluation: bool, weights: bool
) -> PortableRun:
    def rows(columns: str, table: str) -> Sequence[Any]:
        query = f"SELECT {columns} FROM {table} WHERE run = ? ORDER BY 1"
        return session.connection().exec_driver_sql(query, (row.number,)).all()

    saved = [checkpoint._asdict() for checkpoint in rows("name, *", "checkpoint")]
    files = {
        path: (sha256, size)
        for path, sha256, size in (rows("path, sha256, size", "artifact") if weights else ())
        # Users may delete a replay buffer to free space.
        if not path.endswith(DISPENSABLE_FILE) or (store.run_folder(row.id) / path).exists()
    }
    columns: dict[str, Any] = {name: getattr(row, name) for name in _COPIED_FIELDS}
    columns["outer_run"] = row.outer_run or row.absent_outer_run
    columns["model_input_run"] = row.model_input_run or row.absent_model_input_run
    return PortableRun(
        **columns,
        is_final_evaluation=is_final_evaluation,
        tags=dict(rows("key, value", "tag")),
        checkpoints=[
            PortableCheckpoint(**checkpoint | ({} if weights else {"folder": None}))
            for checkpoint in saved
        ],
        files=files,
        code=dict(rows("path, sha256", "code_file")),
        inputs=[*listed_inputs(session, row.number)],
    )


def _code(store: Store, session: Session, sha256: str) -> bytes | None:
    # The caller is outside the generator whose transaction would translate them.
    with store.translating_errors():
        return read_content(session, sha256)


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
