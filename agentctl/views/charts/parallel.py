"""Lays out a search's trials as parallel coordinates: an axis per setting, and a line per trial."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agentctl.experiments.grids import describe
from agentctl.experiments.search_spaces import Range, read_space
from agentctl.store.types import Run

GAP, HEIGHT = 150, 240


class Axis(NamedTuple):
    title: str
    x: int
    # Each label with its distance from the top.
    ticks: list[tuple[str, float]]


class Line(NamedTuple):
    run: Run
    points: str
    # From 0 for the worst trial to 1 for the best, by rank.
    standing: float
    title: str


def parallel_coordinates(
    space: Mapping[str, object], ranked: Sequence[tuple[Run, float | None]], score_name: str
) -> tuple[list[Axis], list[Line]]:
    """Returns the axes, the score's last, and the scored trials' lines with the best on top."""
    scored = [(run, value) for run, value in reversed(ranked) if value is not None]
    if len(scored) < 2:
        return [], []
    dimensions = read_space(space.items())
    values = [value for _, value in scored]
    scales = [*dimensions.values(), Range("uniform", min(values), max(values))]
    axes = [
        Axis(title, place * GAP, [(text, _height(scale, at)) for text, at in _ticks(scale)])
        for place, (title, scale) in enumerate(zip([*dimensions, score_name], scales, strict=True))
    ]
    lines = []
    for rank, (run, value) in enumerate(scored):
        chosen = [*(run.provenance["parameters"][key] for key in dimensions), value]
        heights = map(_height, scales, chosen)
        points = " ".join(f"{axis.x},{y:.1f}" for axis, y in zip(axes, heights, strict=True))
        title = f"trial {run.provenance['trial']}: {describe(run.provenance['variation'])}"
        lines.append(Line(run, points, rank / (len(scored) - 1), title))
    return axes, lines


def _ticks(scale: Range | list[str]) -> list[tuple[str, float | str]]:
    if isinstance(scale, Range):
        return [(f"{end:.4g}", end) for end in dict.fromkeys([scale.low, scale.high])]
    return [(text, text) for text in scale]


def _height(scale: Range | list[str], value: float | str) -> float:
    if isinstance(scale, Range):
        warp = math.log if scale.kind == "log" else float
        place, span = warp(float(value)) - warp(scale.low), warp(scale.high) - warp(scale.low)
    else:
        place, span = scale.index(str(value)), len(scale) - 1
    return HEIGHT * (1 - (place / span if span else 0.5))
