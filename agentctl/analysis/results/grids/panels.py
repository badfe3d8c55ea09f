"""A grid's scores against the values of one key, for the terminal, files and pages alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from agentctl.analysis import estimates
from agentctl.analysis.grouping.slots import CHECKPOINT
from agentctl.analysis.results.grids.selection import short_key
from agentctl.analysis.results.grids.tables import GridTable, as_number
from agentctl.analysis.results.scores import Cell

# Values that span so much are drawn on a log scale.
LOG_RATIO = 100
STEPS = "steps"


@dataclass(frozen=True)
class Trace:
    """One line: the mean over seeds at each place, and the two ends of its interval."""

    label: str
    place: int
    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]

    @property
    def has_band(self) -> bool:
        return self.low != self.high


@dataclass(frozen=True)
class Panel:
    # The values of the other keys.
    title: str
    axis: str
    # Where the values are no numbers, `x` counts from 0, and these are the values.
    names: list[str]
    is_log: bool
    traces: list[Trace]


def mean_interval(cell: Cell) -> tuple[float, float] | None:
    """Returns a bootstrap interval of the mean over seeds, as for a point of a learning curve."""
    if len(cell) < 2:
        return None
    values = np.sort([score.value for score in cell])[:, None]
    _, low, high = estimates.pointwise(values, is_trimmed=False)[:, 0]
    return float(low), float(high)


def described(keys: Sequence[str], values: Sequence[str]) -> str:
    """Returns a point of a grid in words, as `g=5, step 2048`."""
    return ", ".join(
        (f"step {text}" if text.isdecimal() else text)
        if key == CHECKPOINT
        else f"{short_key(key)}={text}"
        for key, text in zip(keys, values, strict=True)
    )


def panels_of(table: GridTable, axis: int) -> list[Panel]:
    """Returns a panel for each value of the other keys. With one setting, those are lines."""
    key, others = table.keys[axis], [n for n in range(len(table.keys)) if n != axis]
    texts = list(dict.fromkeys(point[axis] for point in table.points))
    places = {text: number for text in texts if (number := as_number(text)) is not None}
    # `best` has no one step, and so is only in the table.
    is_steps = key == CHECKPOINT and len(places) > 1
    names = [] if is_steps or (len(places) == len(texts) and key != "seed") else texts
    if names:
        places = {text: float(index) for index, text in enumerate(names)}
    columns: defaultdict[str, list[int]] = defaultdict(list)
    for index, point in enumerate(table.points):
        if point[axis] in places:
            title = described([table.keys[n] for n in others], [point[n] for n in others])
            columns[title].append(index)

    def trace(label: str, place: int, cells: Sequence[Cell], indices: Sequence[int]) -> Trace:
        scored = [index for index in indices if cells[index]]
        means = [fmean(score.value for score in cells[index]) for index in scored]
        ends = [mean_interval(cells[n]) or (y, y) for n, y in zip(scored, means, strict=True)]
        x = [places[table.points[index][axis]] for index in scored]
        return Trace(label, place, x, means, [low for low, _ in ends], [high for _, high in ends])

    if len(table.rows) == 1 and others:
        (row,) = table.rows
        lines = enumerate(columns.items())
        traces = {row.label: [trace(title, n, row.cells, own) for n, (title, own) in lines]}
    else:
        traces = {
            title: [trace(row.label, row.place, row.cells, own) for row in table.rows]
            for title, own in columns.items()
        }
    low, high = min(places.values()), max(places.values())
    is_log = not (names or is_steps) and low > 0 and high / low >= LOG_RATIO
    name = STEPS if is_steps else short_key(key)
    return [
        Panel(title, name, names, is_log, [trace for trace in own if trace.x])
        for title, own in traces.items()
    ]
