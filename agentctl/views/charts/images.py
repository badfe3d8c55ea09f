"""Curves as PNG and SVG files."""

from collections.abc import Sequence
from pathlib import Path

from agentctl.agents.errors import missing_extra
from agentctl.analysis.curves import Curve, finite_points
from agentctl.errors import InputError
from agentctl.views import formats
from agentctl.views.charts.layout import legend, panels, thinned, title
from agentctl.views.terminal import visible

IMAGE_SUFFIXES = (".png", ".svg")
MAX_IMAGE_POINTS = 4000


def check_image_file(file: Path) -> None:
    if file.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"A picture is a .png or an .svg file, and {file} is neither.")


def save_image(curves: Sequence[Curve], file: Path) -> None:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
        from matplotlib.ticker import FuncFormatter
    except ImportError:
        raise missing_extra("--output", "plots") from None

    groups = panels(curves)
    run_ids = list(dict.fromkeys(curve.run.id for curve in curves))
    with rc_context(
        {
            # Otherwise a name with two dollar signs would be read as a formula.
            "text.parse_math": False,
            "svg.fonttype": "none",
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    ):
        figure = Figure(figsize=(8, 0.5 + 3 * len(groups)), dpi=150, layout="constrained")
        grid = figure.subplots(len(groups), squeeze=False, sharex=True)[:, 0]
        for axes, (key, panel) in zip(grid, groups, strict=True):
            for curve in panel:
                points = thinned(finite_points(curve.points), MAX_IMAGE_POINTS)
                axes.plot(
                    [step for step, _ in points],
                    [value for _, value in points],
                    marker="o" if len(points) <= 20 else "",
                    markersize=3,
                    color=f"C{run_ids.index(curve.run.id)}",
                    label=legend(curve),
                )
                if curve.band:
                    low, high = (thinned(edge, MAX_IMAGE_POINTS) for edge in curve.band)
                    axes.fill_between(
                        [step for step, _ in low],
                        [value for _, value in low],
                        [value for _, value in high],
                        color=f"C{run_ids.index(curve.run.id)}",
                        alpha=0.2,
                        linewidth=0,
                    )
            axes.set_title(visible(title(key)), loc="left", fontsize=10)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: formats.compact(step)))
            axes.grid(alpha=0.3)
            axes.legend(fontsize=8)
        grid[-1].set_xlabel("steps")
        try:
            figure.savefig(file)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.") from None
