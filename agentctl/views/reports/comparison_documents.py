"""A comparison as JSON and as rows of CSV."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from agentctl.agents.specs.literals import to_json_value
from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD
from agentctl.analysis import estimates
from agentctl.analysis.results.comparison import Comparison, ComparisonRow, ComparisonTable
from agentctl.experiments.grids import describe
from agentctl.runs.specs import group_spec
from agentctl.store.measures import SUCCESS_RATE
from agentctl.views import formats
from agentctl.views.documents import evaluation_env
from agentctl.views.reports.comparison import notes

CSV_COLUMNS = (
    *("table", "run", "name", "algo", "envs", "n", "mean", "median", "iqm", "ci_low", "ci_high"),
    *("beats_best", "training_step_count", "training_seconds", "settings", "scores"),
)
# In CSV, each of these has a column per env.
_PER_ENV_KEYS = ("mean", "std", "auc", "auc_std", "steps_to_threshold", "reached")


def comparison_document(comparison: Comparison) -> dict[str, Any]:
    return {
        "rows": [document for document, _ in _rows(comparison)],
        "per_env": [cell for _, cells in _rows(comparison) for cell in cells],
        "paired": list(_paired(comparison)),
        "left_out": [{"run": run, "reason": reason} for run, reason in comparison.left_out.items()],
        "notes": notes(comparison),
    }


def csv_table(comparison: Comparison) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns, with those last that only some rows have, and the rows."""
    rows, by_env = [], dict[str, Any]()
    for document, cells in _rows(comparison):
        own = {f"{cell['env']}/{key}": cell[key] for cell in cells for key in _PER_ENV_KEYS}
        by_env |= {name: value for name, value in own.items() if value is not None}
        rows.append(document | own)
    optional = [key for key in (SUCCESS_RATE, "metric", MEAN_REWARD) if any(key in r for r in rows)]
    parents = ["parents"] if any(row["parents"] for row in rows) else []
    return [*CSV_COLUMNS, *optional, "label", *by_env, "chance_to_beat_best", *parents], rows


def _rows(comparison: Comparison) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    for number, table in enumerate(comparison.tables, start=1):
        best = table.ranked[0]
        for row in table.rows:
            algo = row.cells[0][0].evaluation.algo
            which = {"table": number, "run": row.run.id, "label": row.label, "algo": algo}
            cells = [which | _cell(table, row, index) for index in range(len(row.cells))]
            yield which | _row(table, row, best), cells


def _paired(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for number, table in enumerate(comparison.tables, start=1):
        labels = {row.run.id: row.label for row in table.rows}
        for pairing in table.pairings:
            for run, paired in pairing.by_row.items():
                low, high = paired.interval or (None, None)
                yield {
                    "table": number,
                    "run": run,
                    "label": labels[run],
                    "baseline": pairing.baseline.run.id,
                    "baseline_label": pairing.baseline.label,
                    "env": pairing.env,
                    "n": paired.seeds,
                    "episodes": paired.episodes,
                    "difference": paired.difference,
                    "ci_low": low,
                    "ci_high": high,
                    "better_in": paired.wins,
                }


def _row(table: ComparisonTable, row: ComparisonRow, best: ComparisonRow) -> dict[str, Any]:
    return {
        "name": _name(row),
        "envs": [run.env for run in table.examples],
        "protocol_ids": [run.protocol_id for run in table.examples],
        "ranges": table.ranges,
        "n": len(row.scores),
        "scores": row.scores,
        "evaluations": [score.evaluation.id for cell in row.cells for score in cell],
        "mean": row.mean,
        "median": row.median,
        "iqm": row.iqm,
        "ci_low": row.interval[0] if row.interval else None,
        "ci_high": row.interval[1] if row.interval else None,
        "parents": row.parents,
        "beats": row.beats,
        "beats_best": row.beats.get(best.run.id),
        "chance_to_beat_best": row.chance_against(best),
        "settings": to_json_value(dict(row.settings)),
        "training_step_count": row.training_steps,
        "training_seconds": row.training_seconds,
        **_optional_keys(row, table),
    }


def _name(row: ComparisonRow) -> str | None:
    """The name of the run that stands for the row, unless that tells of only one of its envs."""
    if len(row.cells) == 1:
        return row.run.name
    if variation := group_spec(row.run).variation:
        return describe({key: text for key, text in variation.items() if key != "env"})
    return row.run.name if row.run.name == row.label else None


def _optional_keys(row: ComparisonRow, table: ComparisonTable) -> dict[str, Any]:
    success = {} if row.success_rate is None else {SUCCESS_RATE: row.success_rate}
    if table.objective == BY_REWARD:
        return success
    return success | {
        "metric": table.objective.key,
        "lower_is_better": table.objective.lower_is_better,
        MEAN_REWARD: row.mean_reward,
    }


def _cell(table: ComparisonTable, row: ComparisonRow, index: int) -> dict[str, Any]:
    cell, speed = row.cells[index], row.speeds[index]
    scores = [score.value for score in cell]
    return {
        "env": cell[0].evaluation.env,
        "evaluation_env": evaluation_env(cell[0].evaluation),
        "trained_on": formats.trained_on(cell[0].model, cell[0].evaluation) or None,
        "n": len(cell),
        "seeds": [score.model.seed if score.model else None for score in cell],
        "scores": scores,
        "mean": fmean(scores),
        "std": estimates.deviation(scores),
        "curve": table.curve,
        "auc": fmean(speed.areas) if speed.areas else None,
        "auc_std": estimates.deviation(speed.areas or []),
        "auc_by_seed": speed.areas,
        "auc_steps": speed.span,
        "threshold": speed.threshold,
        "steps_to_threshold": speed.median_steps,
        "steps_to_threshold_by_seed": speed.steps,
        "reached": sum(step is not None for step in speed.steps) if speed.steps else None,
    }
