"""Turns rows into `Run` snapshots, in a fixed number of queries per batch."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from sqlalchemy import ColumnElement, func
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow, CodeFileRow, InputRow, RunRow, SeriesRow, TagRow
from agentctl.store.errors import StoreError
from agentctl.store.measures import INFO_PREFIX, RESULT_RATES, SUCCESS_RATE
from agentctl.store.read.successes import failed_throughout, never_successful
from agentctl.store.records.secrets import withheld_columns
from agentctl.store.types import (
    COUNT_METRICS,
    OFFLINE_UPDATES,
    SCRIPT_METRICS,
    SUMMARY_METRICS,
    Checkpoint,
    Input,
    Run,
    short_id,
    stored_number,
)

_COPIED_FIELDS = {field.name for field in fields(Run)} & set(RunRow.model_fields) - {"status"}


def among(column: Any, values: Iterable[int | str]) -> ColumnElement[bool]:
    """`column IN values`, without SQLite's limit on the number of parameters."""
    table = func.json_each(json.dumps(list(values))).table_valued("value")
    is_among: ColumnElement[bool] = column.in_(select(table.c.value))
    return is_among


def run_row(session: Session, run_id: str) -> RunRow:
    row = session.exec(select(RunRow).where(RunRow.id == run_id)).first()
    if row is None:
        raise StoreError(f"Run {short_id(run_id)} is no longer in the store.")
    return row


def snapshots(
    store: Store,
    session: Session,
    rows: Sequence[RunRow],
    *,
    all_metrics: bool = False,
    more_metrics: Sequence[str] = (),
) -> list[Run]:
    """The rows as runs. Tables need only the summary metrics and the measures: far less to read."""
    if not rows:
        return []
    evaluation_ids = [row.evaluation_run for row in rows if row.evaluation_run]
    evaluation_rows = session.exec(select(RunRow).where(among(RunRow.id, evaluation_ids))).all()
    best_rows = best_evaluations(session, evaluation_rows)
    evaluation_rows = [*evaluation_rows, *best_rows.values()]
    ids = {row.number or 0: row.id for row in [*rows, *evaluation_rows]}

    tags: defaultdict[int | None, dict[str, str]] = defaultdict(dict)
    for tag in session.exec(select(TagRow).where(among(TagRow.run, ids))):
        tags[tag.run][tag.key] = tag.value

    metrics: defaultdict[int | None, dict[str, float]] = defaultdict(dict)
    last_values = select(SeriesRow.run, SeriesRow.key, SeriesRow.value)
    queries = [last_values.where(among(SeriesRow.run, ids))]
    if not all_metrics:
        # A query each, since with OR the index would not be used for the key.
        named = [*SUMMARY_METRICS, SUCCESS_RATE, *RESULT_RATES, OFFLINE_UPDATES, *SCRIPT_METRICS]
        named += more_metrics
        tests = col(SeriesRow.key).in_(named), _starts_with(INFO_PREFIX)
        queries = [queries[0].where(test) for test in tests]
    values = [found for query in queries for found in session.exec(query)]
    if games := [number for number, key, _ in values if key == RESULT_RATES[0]]:
        of_games = last_values.where(among(SeriesRow.run, games))
        for name in RESULT_RATES:
            values += session.exec(of_games.where(_starts_with(f"{name}/")))
    for number, key, value in values:
        is_count = key in COUNT_METRICS and stored_number(value).is_integer()
        metrics[number][key] = int(value or 0) if is_count else stored_number(value)
    for number in _without_success(session, [*rows, *evaluation_rows], metrics, more_metrics):
        metrics[number][SUCCESS_RATE] = 0.0

    checkpoints: defaultdict[int | None, list[Checkpoint]] = defaultdict(list)
    absent: defaultdict[int | None, list[Checkpoint]] = defaultdict(list)
    saved = select(CheckpointRow).where(among(CheckpointRow.run, ids))
    for checkpoint in session.exec(saved.order_by(col(CheckpointRow.step), CheckpointRow.name)):
        path = store.run_folder(ids[checkpoint.run]) / (checkpoint.folder or "")
        counts = checkpoint.training_step_count, checkpoint.training_episode_count
        (checkpoints if checkpoint.folder else absent)[checkpoint.run].append(
            Checkpoint(
                checkpoint.name,
                checkpoint.step,
                path,
                checkpoint.sha256,
                *counts,
                checkpoint.weights_sha256,
            )
        )

    code: defaultdict[int | None, dict[str, str]] = defaultdict(dict)
    files = select(CodeFileRow.run, CodeFileRow.path, CodeFileRow.sha256)
    for number, file, sha256 in session.exec(files.where(among(CodeFileRow.run, ids))):
        code[number][file] = sha256

    inputs: defaultdict[int | None, list[Input]] = defaultdict(list)
    for used in session.exec(select(InputRow).where(among(InputRow.run, ids))):
        inputs[used.run].append(Input(used.role, used.sha256, used.source_run))

    def snapshot(row: RunRow, evaluations: Mapping[str, Run]) -> Run:
        best = best_rows.get(row.id)
        is_lost = row.status == "running" and row.id in store.unmarked_lost_runs
        columns = {name: getattr(row, name) for name in _COPIED_FIELDS}
        columns |= withheld_columns(row, tags[row.number])
        return Run(
            notes=tuple(columns.pop("notes")),
            **columns,
            status="lost" if is_lost else row.status,
            metrics=metrics[row.number],
            checkpoints=tuple(checkpoints[row.number]),
            absent_checkpoints=tuple(absent[row.number]),
            code=code[row.number],
            inputs=tuple(inputs[row.number]),
            evaluation=evaluations.get(row.evaluation_run or ""),
            best_evaluation=evaluations.get(best.id) if best else None,
        )

    evaluations = {row.id: snapshot(row, {}) for row in evaluation_rows}
    return [snapshot(row, evaluations) for row in rows]


def best_evaluations(session: Session, finals: Sequence[RunRow]) -> dict[str, RunRow]:
    """By learn run, the newest evaluation inside it of `best`, on its final one's test env."""
    tested = {row.outer_run: row for row in finals if row.spec.get("env_role") == "test"}
    if not tested:
        return {}
    query = select(RunRow).where(
        among(RunRow.outer_run, filter(None, tested)),
        RunRow.model_input_run == RunRow.outer_run,
        RunRow.input_checkpoint == "best",
    )
    rows = session.exec(query.order_by(col(RunRow.created_at)))
    return {r.outer_run or "": r for r in rows if r.protocol_id == tested[r.outer_run].protocol_id}


def _without_success(
    session: Session,
    rows: Sequence[RunRow],
    metrics: Mapping[int | None, Mapping[str, float]],
    asked_for: Sequence[str],
) -> Iterable[int]:
    """The rows whose success rate is 0 and not stored, going by those that have one.

    If the rate is asked for by name, it goes by the whole store.
    """
    having = {row.number or 0 for row in rows if SUCCESS_RATE in metrics.get(row.number, ())}
    lacking = {row.number or 0 for row in rows} - having
    if lacking and SUCCESS_RATE in asked_for:
        return failed_throughout(session, among(RunRow.number, lacking), (row.env for row in rows))
    if not (having and lacking):
        return ()
    query = never_successful(among(RunRow.number, having))
    return session.exec(query.where(among(RunRow.number, lacking))).all()


def _starts_with(prefix: str) -> ColumnElement[bool]:
    """For a prefix that ends in a slash, after which 0 is the next character."""
    return (col(SeriesRow.key) > prefix) & (col(SeriesRow.key) < prefix.replace("/", "0"))
