"""Curves as JSON and as rows of CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from agentctl.analysis.figures.curves import Curve
from agentctl.analysis.figures.plots import PlotOptions

_X_COLUMNS = {"steps": "step", "time": "seconds"}


def curve_document(curve: Curve, options: PlotOptions) -> dict[str, Any]:
    document = _identity(curve) | {"x": _X_COLUMNS[options.x], "points": curve.points}
    if not (curve.extremes and curve.interval):
        return document
    edges = zip(("low", "high", "ci_low", "ci_high"), curve.extremes + curve.interval, strict=True)
    return document | {"n": len(curve.seeds), "statistic": options.statistic, **dict(edges)}


def csv_table(
    curves: Sequence[Curve], options: PlotOptions
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """The columns, and a row for each point."""
    x = _X_COLUMNS[options.x]

    def rows() -> Iterator[dict[str, Any]]:
        for curve in curves:
            identity = _identity(curve)
            for index, (place, value) in enumerate(curve.points):
                edges = zip(("ci_low", "ci_high"), curve.interval or (), strict=False)
                ends = {name: edge[index][1] for name, edge in edges}
                yield identity | {x: place, "value": value} | ends

    more = ["env", "algo", "seed", "seeds", "label", "ci_low", "ci_high"]
    return ["run", "key", x, "value", *more], rows()


def _identity(curve: Curve) -> dict[str, Any]:
    seeds = [run.seed for run in curve.seeds]
    return {
        "run": curve.run.id,
        "key": curve.key,
        "label": curve.label,
        "env": curve.env,
        "algo": curve.seeds[0].algo,
        "seed": seeds[0] if len(seeds) == 1 else None,
        "seeds": seeds,
    }
