"""Curves in the terminal, as sparklines and as plots."""

import math
import shutil
from collections.abc import Sequence
from itertools import cycle

from rich.text import Text

from agentctl.agents.metrics.keys import EVALUATION_SUCCESS, PERIODIC
from agentctl.analysis.curves import Curve, finite_points
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.types import Series
from agentctl.views import formats
from agentctl.views.charts.layout import TITLES, legend, panels, thinned, ticks, title
from agentctl.views.terminal import stdout, visible

PLOT_HEIGHT = 16
MAX_PLOT_WIDTH = 140
MAX_TITLE_LENGTH = 24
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
            _short_title(curve.key),
            f"{sparkline(curve.points, 32):32}  "
            + " → ".join(_end_value(curve, end) for end in (0, -1)),
        )
        for curve in curves
        if len(curve.points) > 1
    ]


def _short_title(key: str) -> str:
    label = Text(TITLES.get(key) or key.replace(PERIODIC, "eval ", key.startswith(PERIODIC)))
    label.truncate(MAX_TITLE_LENGTH, overflow="ellipsis")
    return label.plain


def _end_value(curve: Curve, end: int) -> str:
    value = curve.points[end][1]
    is_rate = curve.key in (SUCCESS_RATE, EVALUATION_SUCCESS)
    return formats.rate(value) if is_rate else formats.number(value)


def print_plots(curves: Sequence[Curve]) -> None:
    import plotext

    console = stdout()
    width = min(console.width, shutil.get_terminal_size().columns, MAX_PLOT_WIDTH)
    has_colour = console.color_system is not None and not console.no_color
    run_ids = list(dict.fromkeys(curve.run.id for curve in curves))
    looks = dict(zip(run_ids, zip(cycle(_COLOURS), cycle(_MARKERS)), strict=False))
    is_fine = len(run_ids) == 1 or (has_colour and len(run_ids) <= len(_COLOURS))
    # One range of steps for all, so that what is above each other happened at the same time.
    steps = [end(curve.points)[0] for curve in curves for end in (min, max)]
    span = [min(steps), max(steps)] if min(steps) < max(steps) else [0, 2 * steps[0] or 1]

    for key, panel in panels(curves):
        console.print(Text(visible(title(key)), "bold"))
        drawn = [(curve.run.id, thinned(finite_points(curve.points), 2 * width)) for curve in panel]
        edges = [(c.run.id, thinned(edge, width // 2)) for c in panel for edge in c.band or ()]
        if points := [point for _, line in drawn + edges for point in line]:
            plotext.clear_figure()
            plotext.theme("clear")
            plotext.limit_size(False, False)
            plotext.plot_size(width, PLOT_HEIGHT)
            for run_id, series in edges:
                plotext.plot(
                    *zip(*series, strict=True), color=looks[run_id][0], marker=_BAND_MARKER
                )
            for run_id, series in drawn:
                colour, marker = looks[run_id]
                if series:
                    shape = "braille" if is_fine and len(series) > 1 else marker
                    plotext.plot(*zip(*series, strict=True), color=colour, marker=shape)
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
                Text.assemble("  ", ("⣿" if is_fine else marker, colour), " ", legend(curve))
            )
        console.print()
