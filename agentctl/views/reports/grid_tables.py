"""The scores over a grid as text, as JSON and as rows of CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import numpy as np

from agentctl.agents.errors import listed
from agentctl.agents.specs.objectives import BY_REWARD
from agentctl.analysis import estimates
from agentctl.analysis.objectives import reducer_note
from agentctl.analysis.results.grids.findings import Grids
from agentctl.analysis.results.grids.panels import described, mean_interval
from agentctl.analysis.results.grids.tables import GridTable
from agentctl.analysis.results.scores import Cell
from agentctl.runs.specs import evaluation_spec
from agentctl.store.measures import is_rate
from agentctl.views import formats
from agentctl.views.reports.comparison_tables import LABEL, TextTable, over_seeds, score_name
from agentctl.views.tables import Column

# With more values than this, and fewer settings than values, each value gets a row.
MAX_VALUES_ACROSS = 4
CSV_COLUMNS = ("n", "mean", "std", "median", "iqm", "mean_low", "mean_high", "scores")


def heading(table: GridTable) -> tuple[str, str]:
    """Returns the env and how it was played, as far as that is the same at every value."""
    examples = list({run.protocol_id: run for run in table.examples}.values())
    envs = [spec.environment for spec in map(evaluation_spec, examples) if spec]
    title = " / ".join(dict.fromkeys(run.env or "" for run in examples))
    if envs:
        first = envs[0]
        args = {k: v for k, v in first.args.items() if f"env_args.{k}" not in table.keys}
        shared = replace(
            first,
            args={k: v for k, v in args.items() if all(env.args.get(k) == v for env in envs)},
            wrappers=tuple(w for w in first.wrappers if all(w in env.wrappers for env in envs)),
            calls=tuple(call for call in first.calls if all(call in env.calls for env in envs)),
        )
        title = formats.env_text(shared, title)
    order = "" if table.objective == BY_REWARD else f" {formats.ranked_by(table.objective)}"
    own, *others = (formats.protocol(run).split(", ") for run in examples)
    return title + order, ", ".join(part for part in own if all(part in more for more in others))


def text_table(table: GridTable, *, is_turned: bool = False) -> TextTable:
    """Returns the table of setting by value, the usual way round unless it `is_turned`.

    A cell says so if it lacks some of its setting's seeds.
    """
    cells = [cell for row in table.rows for cell in row.cells if cell]
    largest = max(abs(fmean(score.value for score in cell)) for cell in cells)

    def figure(value: float) -> str:
        if is_rate(table.objective.key):
            return formats.rate(value)
        return formats.reward(value, like=largest if largest >= 0.01 else None)

    def text(cell: Cell, seeds: int) -> str:
        if not cell:
            return formats.ABSENT
        values = [score.value for score in cell]
        figures = (f for f in (fmean(values), estimates.deviation(values)) if f is not None)
        return " ± ".join(map(figure, figures)) + f" ({len(cell)} of {seeds})" * (len(cell) < seeds)

    counts = [max(map(len, row.cells)) for row in table.rows]
    body = [[text(c, n) for c in row.cells] for row, n in zip(table.rows, counts, strict=True)]
    down = [row.label for row in table.rows]
    across = [described(table.keys, point) for point in table.points]
    first = LABEL
    if (len(table.points) > max(MAX_VALUES_ACROSS, len(table.rows))) != is_turned:
        down, across, body = across, down, [list(line) for line in zip(*body, strict=True)]
        first = replace(LABEL, header="value")
    columns = [
        Column(header, right=True, shrink_to=min(len(header), 16), fold=True, is_number=True)
        for header in across
    ]
    trained = {n for row, n in zip(table.rows, counts, strict=True) if _is_trained(row.cells)}
    over = over_seeds(trained) if trained else ""
    caption = f"Evaluation {score_name(table.objective)} by {' and '.join(table.keys)}{over}"
    rows = [[label, *line] for label, line in zip(down, body, strict=True)]
    return TextTable("grid", caption, [first, *columns], rows)


def notes(grids: Grids) -> list[str]:
    remarks = []
    rows = [row for table in grids.tables for row in table.rows]
    if labels := list(dict.fromkeys(row.label for row in rows if row.parents)):
        remarks.append(
            f"The seeds of {listed(labels, separator='; ')} started from the same weights, "
            "so their figures hold for that start alone."
        )
    if len(grids.tables) > 1:
        remarks.append("The grids differ in their keys, env or protocol, so they do not compare.")
    for table in grids.tables:
        shown = (score.evaluation for row in table.rows for cell in row.cells for score in cell)
        remarks += filter(None, [reducer_note(shown, table.objective)])
    if grids.outdated:
        groups = listed([group.name or group.short_id for group in grids.outdated])
        remarks.append(f"Not shown, since they played other protocols: {groups}.")
    if keys := grids.other_keys:
        remarks.append(f"There are scores by {listed(keys)} too: add --by {keys[0]}.")
    return remarks


def documents(grids: Grids) -> Iterator[dict[str, Any]]:
    """Yields an entry for each setting and value that has a score."""
    for number, table in enumerate(grids.tables, start=1):
        for row in table.rows:
            for point, cell in zip(table.points, row.cells, strict=True):
                if cell:
                    which = {"table": number, "run": row.run.id, "label": row.label}
                    values = {"values": dict(zip(table.keys, point, strict=True))}
                    yield which | values | {"metric": table.objective.key} | _cell(cell)


def csv_table(grids: Grids) -> tuple[list[str], list[dict[str, Any]]]:
    """Returns the columns, one for each key among them, and a row for each setting and value."""
    keys = dict.fromkeys(key for table in grids.tables for key in table.keys if key != "env")
    rows = [document | document["values"] for document in documents(grids)]
    return ["table", "run", "label", "algo", "env", *keys, "metric", *CSV_COLUMNS], rows


def _is_trained(cells: Sequence[Cell]) -> bool:
    return any(score.evaluation.input_sha256 for cell in cells for score in cell)


def _cell(cell: Cell) -> dict[str, Any]:
    first, scores = cell[0].evaluation, [score.value for score in cell]
    low, high = mean_interval(cell) or (None, None)
    return {
        "algo": first.algo,
        "env": first.env,
        "protocol_id": first.protocol_id,
        "n": len(cell),
        "seeds": [score.model.seed if score.model else None for score in cell],
        "scores": scores,
        "evaluations": [score.evaluation.id for score in cell],
        "mean": fmean(scores),
        "std": estimates.deviation(scores),
        "median": median(scores),
        "iqm": estimates.interquartile_mean([np.array(scores)]),
        "mean_low": low,
        "mean_high": high,
    }
