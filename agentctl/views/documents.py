"""JSON and CSV for programs."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import IO, TYPE_CHECKING, Any

from agentctl.agents.specs.literals import to_json_value
from agentctl.runs.specs import evaluation_spec
from agentctl.store.measures import SUCCESS_RATE
from agentctl.views.terminal import discard_output

if TYPE_CHECKING:
    from agentctl.agents.checks.findings import Finding
    from agentctl.store.types import Node, Run

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def print_json(document: Any) -> None:
    try:
        print(
            json.dumps(json_safe(document), indent=2 if sys.stdout.isatty() else None), flush=True
        )
    except BrokenPipeError:
        discard_output(sys.stdout)


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    # Under PYTHONUNBUFFERED, each row would be a call to the system.
    write_csv(text := io.StringIO(), columns, rows)
    sys.stdout.write(text.getvalue())


def write_csv(stream: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)


def print_forest_json(roots: Sequence["Node"]) -> None:
    """Prints trees of runs as JSON, one node at a time.

    `json` recurses, and a chain can be thousands deep.
    """
    pending: list[Node | str] = ["]\n", *_separated(roots), "["]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            sys.stdout.write(item)
        else:
            fields = json.dumps(json_safe(run_document(item.run, brief=True)))
            pending += ["]}", *_separated(item.children), f'{fields[:-1]}, "children": [']


def run_document(
    run: "Run", *, brief: bool = False, findings: Sequence["Finding"] | None = None
) -> dict[str, Any]:
    plain = (
        "id name type status env algo seed engine outer_run model_input_run input_checkpoint "
        "input_sha256 absent_outer_run absent_model_input_run agent_id environment_id setting_id "
        "protocol_id record_id reward error"
    )
    document = {name: getattr(run, name) for name in plain.split()} | {
        **plainly_named_scores(run),
        "env_engine": run.env_engine,
        "created_at": timestamp(run.created_at),
        "ended_at": None if run.ended_at is None else timestamp(run.ended_at),
        "tags": dict(run.tags),
        "metrics": dict(run.metrics),
        "notes": list(run.notes),
        "inputs": [used._asdict() for used in run.inputs],
        "evaluation": run.evaluation and run_document(run.evaluation, brief=brief),
        "evaluation_env": evaluation_env(run),
    }
    if run.best_evaluation:
        document["best_evaluation"] = run_document(run.best_evaluation, brief=brief)
    if findings is not None:
        document["findings"] = [finding.as_dict() for finding in findings]
    if brief:
        return document
    checkpoints = [vars(saved) | {"path": str(saved.path)} for saved in run.checkpoints]
    return document | {
        "spec": run.spec,
        "provenance": run.provenance,
        "source": run.source or None,
        "checkpoints": checkpoints,
        "code": dict(run.code),
    }


def evaluation_env(run: "Run") -> dict[str, Any] | None:
    """The env that a run's reward is of, and what that env is to the training."""
    if (spec := evaluation_spec(run.evaluation or run)) is None:
        return None
    return dict(to_json_value(spec.environment.as_named.as_dict()), role=spec.env_role or None)


def plainly_named_scores(run: "Run") -> dict[str, float | None]:
    """The two rewards and success rates, under names that mean the same in JSON and in CSV."""
    scores = {"evaluation_reward": run.reward, "training_reward": run.training_reward}
    for side, own in (("evaluation", run.scored_run), ("training", run.type == "learn" and run)):
        if own and SUCCESS_RATE in own.metrics:
            scores[f"{side}_{SUCCESS_RATE}"] = own.metrics[SUCCESS_RATE]
    return scores


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def _separated(nodes: Sequence["Node"]) -> "list[Node | str]":
    """The nodes in reverse, for a stack, with commas in between."""
    items: list[Node | str] = []
    for node in reversed(nodes):
        items += [node, ", "]
    return items[:-1]


def json_safe(value: Any) -> Any:
    if isinstance(value, float):
        # json.dumps spells these NaN, Infinity and -Infinity, but without the quotes JSON needs.
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    return [json_safe(item) for item in value] if isinstance(value, list | tuple) else value


def _csv_cell(value: Any) -> Any:
    # A table can have millions of cells, and nearly all are of these kinds.
    if value is None or type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, dict | list):
        return json.dumps(json_safe(value), ensure_ascii=False)
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return json_safe(value)
