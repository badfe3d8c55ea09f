"""The centre of several seeds' curves, with their extremes and a bootstrap interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agentctl.analysis import estimates
from agentctl.analysis.figures.curves import Points


class Summary(NamedTuple):
    centre: Points
    extremes: tuple[Points, Points]
    interval: tuple[Points, Points]
    # The fewest seeds behind a stretch. A few points at the ends do not count.
    fewest: int


def summarise(seeds: Sequence[Points], statistic: str, *, needs_all: bool) -> Summary:
    """It has the places of the longest curve, each from the seeds that have data around it.

    If it `needs_all`, it has only those where every seed has data, provided there is one.
    """
    places = [place for place, _ in max(seeds, key=len)]
    grid = np.array(places, float)
    values = np.array([_values_at(grid, points) for points in seeds])
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    if needs_all and counts.max() == len(seeds):
        kept = np.flatnonzero(counts == len(seeds))
        places, values, counts = [places[index] for index in kept], values[:, kept], counts[kept]
    # Absent values sort last.
    values.sort(axis=0)
    figures = np.empty((5, len(places)))
    for count in np.unique(counts):
        present = values[:count, counts == count]
        centre, low, high = estimates.pointwise(present, is_trimmed=statistic == "iqm")
        figures[:, counts == count] = centre, present[0], present[-1], low, high
    centres, *edges = (list(zip(places, row, strict=True)) for row in figures.tolist())
    fewest = int(np.sort(counts)[len(counts) // 10])
    return Summary(centres, (edges[0], edges[1]), (edges[2], edges[3]), fewest)


def _values_at(grid: np.ndarray, points: Points) -> np.ndarray:
    table = np.array(points, float)
    places, values = table[table[:, 0].argsort(kind="stable")].T
    return np.asarray(np.interp(grid, places, values, left=np.nan, right=np.nan))
