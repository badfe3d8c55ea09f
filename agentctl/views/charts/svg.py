"""Lays a curve out for an SVG image."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from agentctl.analysis.curves import Curve, finite_points
from agentctl.store.types import Series
from agentctl.views.charts import layout

WIDTH, HEIGHT = 480, 220
LEFT, RIGHT, TOP, BOTTOM = 56, 18, 10, 26
MAX_POINTS = 300


@dataclass(frozen=True)
class Line:
    curve: Curve
    # As SVG's `points` attribute has them.
    points: str
    band: str


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    # Each with its place and its label.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(title: str, curves: list[Curve]) -> Chart | None:
    def drawn(points: Series) -> Series:
        return layout.thinned(finite_points(points), MAX_POINTS)

    shapes = [(curve, drawn(curve.points), [*map(drawn, curve.band or ())]) for curve in curves]
    everything = [point for _, own, band in shapes for edge in (own, *band) for point in edge]
    if not everything:
        return None
    steps = [0.0, *(float(step) for step, _ in everything)]
    values = [value for _, value in everything]
    x, y = _scale(steps, LEFT, WIDTH - RIGHT), _scale(values, HEIGHT - BOTTOM, TOP)

    def spelled(points: Series) -> str:
        # A line of one point shows only if it goes from that point to itself.
        points = points * 2 if len(points) == 1 else points
        return " ".join(f"{x(step):.1f},{y(value):.1f}" for step, value in points)

    return Chart(
        title,
        [
            Line(curve, spelled(own), spelled(band[0] + band[1][::-1]) if band else "")
            for curve, own, band in shapes
        ],
        *(
            [(round(scale(at), 1), label) for at, label in zip(*layout.ticks(seen), strict=True)]
            for scale, seen in ((x, steps), (y, values))
        ),
    )


def _scale(values: list[float], start: float, end: float) -> Callable[[float], float]:
    low, high = min(values), max(values)
    if math.isclose(low, high):
        return lambda _: (start + end) / 2
    return lambda value: start + (value - low) / (high - low) * (end - start)
