"""Curves: as sparklines, as plots in the terminal, and as pictures."""

import math
import shutil
from collections.abc import Sequence
from itertools import cycle, groupby, pairwise
from pathlib import Path
from statistics import fmean

from rich.text import Text

from agentctl.agents.errors import missing_extra
from agentctl.agents.metrics import keys
from agentctl.curves import Curve, finite_points
from agentctl.errors import InputError
from agentctl.store.series import Series
from agentctl.views import formats
from agentctl.views.terminal import stdout, visible

TITLES = {
    keys.TRAINING_RETURN: "training reward",
    keys.EVALUATION_RETURN: "eval reward",
    "env_runners/episode_len_mean": "episode length",
    "train/loss": "loss",
    "train/critic_loss": "critic loss",
    keys.THROUGHPUT: "steps/s",
}
PICTURE_SUFFIXES = (".png", ".svg")
PLOT_HEIGHT = 16
WIDEST_PLOT = 140
PICTURE_POINTS = 4000
TICKS = 6
LONGEST_NAME = 32
_BLOCKS = "▁▂▃▄▅▆▇█"
_COLOURS = ("cyan", "magenta", "green", "red", "blue", "white")
# Without colour, only the marker tells curves apart.
_BAND_MARKER = "·"
_MARKERS = "•x+o*#@"


def sparkline(points: Series, width: int) -> str:
    values = [value for _, value in thinned(finite_points(points), width)]
    low, high = min(values, default=0), max(values, default=0)
    if math.isclose(low, high):
        return _BLOCKS[3] * len(values)
    return "".join(_BLOCKS[round((v - low) / (high - low) * (len(_BLOCKS) - 1))] for v in values)


def sparkline_facts(curves: Sequence[Curve]) -> list[tuple[str, str]]:
    """For each curve of more than one point: its title, its shape, and where it began and ended."""
    return [
        (
            TITLES[curve.key],
            f"{sparkline(curve.points, 32):32}  "
            + " → ".join(formats.number(curve.points[end][1]) for end in (0, -1)),
        )
        for curve in curves
        if len(curve.points) > 1
    ]


def curve_document(curve: Curve) -> dict[str, object]:
    band = (
        {"n": curve.seed_count, "low": curve.band[0], "high": curve.band[1]} if curve.band else {}
    )
    return {"run": curve.run.id, "key": curve.key, "points": curve.points, **band}


def print_plots(curves: Sequence[Curve]) -> None:
    import plotext

    console = stdout()
    width = min(console.width, shutil.get_terminal_size().columns, WIDEST_PLOT)
    has_colour = console.color_system is not None and not console.no_color
    run_ids = list(dict.fromkeys(curve.run.id for curve in curves))
    looks = dict(zip(run_ids, zip(cycle(_COLOURS), cycle(_MARKERS)), strict=False))
    is_fine = len(run_ids) == 1 or (has_colour and len(run_ids) <= len(_COLOURS))
    # One range of steps for all, so that what is above each other happened at the same time.
    steps = [end(curve.points)[0] for curve in curves for end in (min, max)]
    span = [min(steps), max(steps)] if min(steps) < max(steps) else [0, 2 * steps[0] or 1]

    for key, panel in _panels(curves):
        console.print(Text(visible(_title(key)), "bold"))
        drawn = [(each.run.id, thinned(finite_points(each.points), 2 * width)) for each in panel]
        edges = [(c.run.id, thinned(edge, width // 2)) for c in panel for edge in c.band or ()]
        if points := [point for _, each in drawn + edges for point in each]:
            plotext.clear_figure()
            plotext.theme("clear")
            plotext.limit_size(False, False)
            plotext.plot_size(width, PLOT_HEIGHT)
            for run_id, each in edges:
                plotext.plot(*zip(*each, strict=True), color=looks[run_id][0], marker=_BAND_MARKER)
            for run_id, each in drawn:
                colour, marker = looks[run_id]
                if each:
                    shape = "braille" if is_fine and len(each) > 1 else marker
                    plotext.plot(*zip(*each, strict=True), color=colour, marker=shape)
            values = [value for _, value in points]
            plotext.xlim(*span)
            plotext.xticks(*ticks(span))
            plotext.yticks(*ticks(values))
            if math.isclose(min(values), max(values)):
                # Left alone, plotext would stretch rounding errors over the whole height.
                margin = abs(values[0]) or 1
                plotext.ylim(values[0] - margin, values[0] + margin)
            for line in Text.from_ansi(plotext.build().rstrip("\n")).split():
                line.rstrip()
                console.print(line, soft_wrap=True)
        for curve in panel:
            colour, marker = looks[curve.run.id]
            console.print(
                Text.assemble("  ", ("⣿" if is_fine else marker, colour), " ", _label(curve))
            )
        console.print()


def check_picture(file: Path) -> None:
    if file.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"A picture is a .png or an .svg file, and {file} is neither.")


def save_picture(curves: Sequence[Curve], file: Path) -> None:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
        from matplotlib.ticker import FuncFormatter
    except ImportError:
        raise missing_extra("--output", "plots") from None

    panels = _panels(curves)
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
        figure = Figure(figsize=(8, 0.5 + 3 * len(panels)), dpi=150, layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, sharex=True)[:, 0]
        for axes, (key, panel) in zip(grid, panels, strict=True):
            for curve in panel:
                points = thinned(finite_points(curve.points), PICTURE_POINTS)
                axes.plot(
                    [step for step, _ in points],
                    [value for _, value in points],
                    marker="o" if len(points) <= 20 else "",
                    markersize=3,
                    color=f"C{run_ids.index(curve.run.id)}",
                    label=_label(curve),
                )
                if curve.band:
                    low, high = (thinned(edge, PICTURE_POINTS) for edge in curve.band)
                    axes.fill_between(
                        [step for step, _ in low],
                        [value for _, value in low],
                        [value for _, value in high],
                        color=f"C{run_ids.index(curve.run.id)}",
                        alpha=0.2,
                        linewidth=0,
                    )
            axes.set_title(visible(_title(key)), loc="left", fontsize=10)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: formats.compact(step)))
            axes.grid(alpha=0.3)
            axes.legend(fontsize=8)
        grid[-1].set_xlabel("steps")
        try:
            figure.savefig(file)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def _panels(curves: Sequence[Curve]) -> list[tuple[str, list[Curve]]]:
    order = list(dict.fromkeys(curve.key for curve in curves))
    by_key = sorted(curves, key=lambda curve: order.index(curve.key))
    return [(key, list(panel)) for key, panel in groupby(by_key, lambda curve: curve.key)]


def _title(key: str) -> str:
    return f"{TITLES[key]} ({key})" if key in TITLES else key


def _label(curve: Curve) -> str:
    run = curve.run
    skipped = len(curve.points) - len(finite_points(curve.points))
    note = skipped and f"({formats.counted(skipped, 'non-finite point')} left out)"
    name = Text(visible(run.name or " ".join(filter(None, [run.algo, run.env]))))
    # A legend that is wider than its plot would squeeze the curves out of the picture.
    name.truncate(LONGEST_NAME, overflow="ellipsis")
    band = curve.band and f"(mean and range of {curve.seed_count} seeds)"
    return " ".join(str(part) for part in (run.short_id, name.plain, band, note) if part)


def thinned(points: Series, most: int) -> Series:
    """Means of equal stretches, when there are more points than could be told apart."""
    if len(points) <= most:
        return points
    edges = [len(points) * index // most for index in range(most + 1)]
    return [
        (points[end - 1][0], fmean(value for _, value in points[start:end]))
        for start, end in pairwise(edges)
    ]


def ticks(values: Sequence[float]) -> tuple[list[float], list[str]]:
    """Round numbers within the range."""
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-9):
        return [low], [formats.compact(low)]
    rough = (high - low) / TICKS
    power = 10 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= rough)
    places = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return places, [formats.compact(place) for place in places]
