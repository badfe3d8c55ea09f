"""A run as a content-addressed record, in the shape that AgentOS gives its runs.

A run has two. Its opening record holds what was fixed when it was created, and is what the runs
inside it refer to. Its closing record adds the results. A group can be opened again, so it has
only the first. Stored identifiers depend on every byte of these bodies: they can never change.
"""

import hashlib
import json
import math
from itertools import chain
from typing import Any

from sqlalchemy import func, or_
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, RunRow
from agentctl.store.records.hashes import agentos_hash, content_hash
from agentctl.store.records.secrets import shareable
from agentctl.store.types import Input, stored_number

REFERENCE_PREFIX = "spec:"
MLFLOW_STATUSES = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
    "lost": "KILLED",
}
# The metrics that a record holds. One more would change the record of every run that logged it.
RECORDED_METRICS = (
    *("episode_count", "step_count", "training_step_count", "training_episode_count"),
    *("mean_reward", "std_reward", "median_reward", "min_reward", "max_reward"),
)

# The columns that only some episodes fill.
EPISODE_EXTRAS = ("info", "agents", "seat")

Body = dict[str, Any]


def seal_opening(row: RunRow) -> None:
    row.opening_id = agentos_hash(_opening_body(row))


def seal_closing(session: Session, row: RunRow) -> None:
    row.figures_sha256 = figures_hash(session, row)
    row.record_id = closing_identifier(session, row)


def figures_hash(session: Session, row: RunRow) -> str:
    """The SHA-256 of every episode and every point, as one line of text each."""
    execute, digest = session.connection().exec_driver_sql, hashlib.sha256()
    episodes = execute(
        "SELECT periodic, position, step, reward, length, seed, ended_by FROM episode"
        " WHERE run = ? ORDER BY periodic, position",
        (row.number,),
    )
    # The driver's own rows, which cost half as much.
    while rows := episodes.cursor.fetchmany(10_000):
        text = "%s %s %s %s %s %s %s\n" * len(rows) % tuple(chain.from_iterable(rows))
        digest.update(text.encode())
    episodes.close()
    # Apart from the episodes' own lines, so that a run without any keeps its hash.
    for name in EPISODE_EXTRAS:
        for batch in execute(extras_query(name), (row.number,)).partitions(10_000):
            lines = [f"{name} {' '.join(map(str, extra))}\n" for extra in batch]
            digest.update("".join(lines).encode())
    series = execute(
        "SELECT number, key, step, value FROM series WHERE run = ? ORDER BY key", (row.number,)
    )
    for number, *last in series.all():
        digest.update(f"{json.dumps(last)}\n".encode())
        points = execute(
            "SELECT step, value FROM point WHERE series = ? ORDER BY position", (number,)
        )
        while batch := points.cursor.fetchmany(10_000):
            digest.update("".join([f"{step} {value}\n" for step, value in batch]).encode())
        points.close()
    return digest.hexdigest()


def extras_query(column: str) -> str:
    """The SQL for those of a run's episodes that fill one of EPISODE_EXTRAS."""
    return (
        f"SELECT periodic, position, {column} FROM episode WHERE run = ? AND {column} NOT NULL"
        " ORDER BY periodic, position"
    )


def is_intact(session: Session, row: RunRow) -> bool:
    """Whether an ended run's data is still what its record was made from."""
    try:
        is_same = closing_identifier(session, row) == row.record_id
    except (AttributeError, KeyError, OverflowError, TypeError):
        return False
    return is_same and figures_hash(session, row) == row.figures_sha256


def closing_identifier(session: Session, row: RunRow) -> str:
    return agentos_hash(_closing_body(session, row))


def find_record(store: Store, identifier: str, *, with_secrets: bool = False) -> Body | None:
    """A record's body. Without a secret that the record covers, it has another identifier."""
    with store.reading() as session:
        has_it = or_(col(RunRow.record_id) == identifier, col(RunRow.opening_id) == identifier)
        row = session.exec(select(RunRow).where(has_it)).first()
        if row is None:
            return None
        row = row if with_secrets else shareable(row)
        return _closing_body(session, row) if row.record_id == identifier else _opening_body(row)


def page_of_records(store: Store, offset: int, limit: int) -> tuple[int, list[tuple[str, Body]]]:
    """How many runs have ended, and the records of some of them, newest first."""
    has_ended = col(RunRow.record_id).is_not(None)
    newest = col(RunRow.created_at).desc(), col(RunRow.number).desc()
    with store.reading() as session:
        count = session.exec(select(func.count()).select_from(RunRow).where(has_ended)).one()
        query = select(RunRow).where(has_ended).order_by(*newest).offset(offset).limit(limit)
        rows = session.exec(query).all()
        return count, [
            (row.record_id or "", _closing_body(session, shareable(row))) for row in rows
        ]


def _opening_body(row: RunRow) -> Body:
    return row.source.get("record") or _sealed(_opening(row))


def _closing_body(session: Session, row: RunRow) -> Body:
    if "record" in row.source or row.type == "group":
        return _opening_body(row)
    body: Body = _opening(row) | {"type": "AgentRun"}
    body["info"] |= {
        "status": MLFLOW_STATUSES[row.status],
        "end_time": int((row.ended_at or 0) * 1000),
    }
    last_values = session.connection().exec_driver_sql(
        "SELECT key, value FROM series WHERE run = ? ORDER BY key", (row.number,)
    )
    summary = {key: stored_number(value) for key, value in last_values if key in RECORDED_METRICS}
    if summary:
        body["data"]["metrics"] = {
            key: value if math.isfinite(value) else json.dumps(value)
            for key, value in summary.items()
        }
    body["results"] = {
        "status": row.status,
        "error": row.error,
        "figures_sha256": row.figures_sha256,
    }
    if not row.source:
        saved = session.exec(select(CheckpointRow).where(CheckpointRow.run == row.number))
        body["results"]["checkpoints"] = {
            checkpoint.name: _checkpoint(checkpoint) for checkpoint in saved
        }
    # Only if there is any, so that the records of earlier runs stay as they are.
    if code := listed_code(session, row.number):
        body["results"]["code"] = code
    if inputs := listed_inputs(session, row.number):
        body["inputs"] = [used._asdict() for used in inputs]
    return _sealed(body)


def listed_code(session: Session, run: int | None) -> dict[str, str]:
    """The hash of each of a run's own source files, by path."""
    query = "SELECT path, sha256 FROM code_file WHERE run = ?"
    return {row.path: row.sha256 for row in session.connection().exec_driver_sql(query, (run,))}


def listed_inputs(session: Session, run: int | None) -> list[Input]:
    query = "SELECT role, sha256, source_run FROM input WHERE run = ? ORDER BY role, sha256"
    return [Input(*row) for row in session.connection().exec_driver_sql(query, (run,))]


def _checkpoint(row: CheckpointRow) -> Body:
    """What a record says of a checkpoint. A column that is added later stays out of it."""
    return {
        "step": row.step,
        "sha256": row.sha256,
        "weights_sha256": row.weights_sha256,
        "training_step_count": row.training_step_count,
        "training_episode_count": row.training_episode_count,
    }


def _facts(row: RunRow) -> Body:
    facts: Body = {
        "env": row.env,
        "algo": row.algo,
        "seed": row.seed,
        "replicate": row.replicate,
        "prior_step_count": row.prior_step_count,
        "prior_episode_count": row.prior_episode_count,
    }
    if not row.source:
        facts |= {
            "engine": row.engine,
            "setting_id": row.setting_id,
            "protocol_id": row.protocol_id,
            "input_sha256": row.input_sha256,
        }
    return facts


def _opening(row: RunRow) -> Body:
    user = row.provenance.get("user") or "unknown"
    tags = {
        "run_type": row.type,
        "pcs.is_run": "True",
        "pcs.is_agent_run": str(row.type != "group"),
        "mlflow.user": user,
        "mlflow.parentRunId": row.outer_run or row.absent_outer_run,
        "model_input_run_id": row.model_input_run or row.absent_model_input_run,
    }
    # The spec and the checkpoints of another tool's run are our translation, which can come later.
    if not row.source:
        tags |= {"agent_identifier": row.agent_id, "environment_identifier": row.environment_id}
    return {
        "type": "Output",
        "experiment_id": "0",
        "outer_run": row.outer_record and REFERENCE_PREFIX + row.outer_record,
        "model_input_run": row.model_input_record and REFERENCE_PREFIX + row.model_input_record,
        "info": {
            "run_id": row.id,
            "run_uuid": row.id,
            "experiment_id": "0",
            "user_id": user,
            "lifecycle_stage": "active",
            "start_time": int(row.created_at * 1000),
        },
        "data": {"tags": {key: value for key, value in tags.items() if value}},
        "facts": _facts(row),
        "settings": row.source or row.spec,
        "provenance": row.provenance,
    }


def _sealed(body: Body) -> Body:
    """The body with a SHA-256 of itself added.

    AgentOS's hash takes [64] for [64, 64], and this one tells them apart.
    """
    return {**_without_empties(body), "sha256": content_hash(body)}


def _without_empties(value: Any) -> Any:
    """The value with its empty lists and dicts as text.

    AgentOS would drop these, but `net_arch=[]` is a setting.
    """
    if isinstance(value, dict):
        return {key: _without_empties(item) for key, item in value.items()} or "{}"
    if isinstance(value, list | tuple):
        return [_without_empties(item) for item in value] or "[]"
    return value
