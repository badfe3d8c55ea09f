"""Curves in the terminal, as sparklines and as plots."""

import math
import shutil
from collections.abc import Sequence
from itertools import cycle

from rich.text import Text

from agentctl.agents.metrics.keys import AGENT_RETURNS, PERIODIC, POLICY_RETURNS
from agentctl.analysis.figures.curves import Curve, Points, finite_points
from agentctl.analysis.figures.plots import TITLES, PlotOptions
from agentctl.store.measures import is_rate
from agentctl.views import formats
from agentctl.views.charts.layout import (
    band,
    legend_text,
    method_note,
    panels,
    thinned,
    ticks,
    title,
)
from agentctl.views.terminal import stdout, visible

PLOT_HEIGHT = 16
MAX_PLOT_WIDTH = 140
MAX_TITLE_LENGTH = 24
_BLOCKS = "▁▂▃▄▅▆▇█"
_COLOURS = ("cyan", "magenta", "green", "red", "blue", "white")
# Without colour, only the marker tells curves apart.
_BAND_MARKER = "·"
_MARKERS = "•x+o*#@"


def sparkline(points: Points, width: int) -> str:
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
    short = f"eval {key.removeprefix(PERIODIC)}" if key.startswith(PERIODIC) else key
    for name, word in ((AGENT_RETURNS, "agent"), (POLICY_RETURNS, "policy")):
        short = short.replace(f"env_runners/{name}/", f"{word} ")
    label = Text(TITLES.get(key) or short)
    label.truncate(MAX_TITLE_LENGTH, overflow="ellipsis")
    return label.plain


def _end_value(curve: Curve, end: int) -> str:
    value = curve.points[end][1]
    is_share = is_rate(curve.key.removeprefix(PERIODIC))
    return formats.rate(value) if is_share else formats.number(value)


def print_plots(curves: Sequence[Curve], options: PlotOptions) -> None:
    import plotext

    console = stdout()
    width = min(console.width, shutil.get_terminal_size().columns, MAX_PLOT_WIDTH)
    has_colour = console.color_system is not None and not console.no_color
    places = sorted({curve.place for curve in curves})
    looks = dict(zip(places, zip(cycle(_COLOURS), cycle(_MARKERS)), strict=False))
    is_fine = len(places) == 1 or (has_colour and len(places) <= len(_COLOURS))

    for (key, env), panel in panels(curves).items():
        # One range for an env's plots, so that what is above each other happened at the same time.
        ends = [end(c.points)[0] for c in curves if c.env == env for end in (min, max)]
        span = [min(ends), max(ends)] if min(ends) < max(ends) else [0, 2 * ends[0] or 1]
        console.print(Text(visible(": ".join(filter(None, [env, title(key)]))), "bold"))
        drawn = [(curve.place, thinned(finite_points(curve.points), 2 * width)) for curve in panel]
        edges = [(c.place, thinned(e, width // 2)) for c in panel for e in band(c, options) or ()]
        if points := [point for _, line in drawn + edges for point in line]:
            plotext.clear_figure()
            plotext.theme("clear")
            plotext.limit_size(False, False)
            plotext.plot_size(width, PLOT_HEIGHT)
            for place, series in edges:
                plotext.plot(*zip(*series, strict=True), color=looks[place][0], marker=_BAND_MARKER)
            for place, series in drawn:
                colour, marker = looks[place]
                if series:
                    shape = "braille" if is_fine and len(series) > 1 else marker
                    plotext.plot(*zip(*series, strict=True), color=colour, marker=shape)
            values = [value for _, value in points]
            plotext.xlim(*span)
            plotext.xticks(*ticks(span))
            if options.x == "time":
                plotext.xlabel("seconds")
            plotext.yticks(*ticks(values))
            if math.isclose(min(values), max(values)):
                # Left alone, plotext would stretch rounding errors over the whole height.
                margin = abs(values[0]) or 1
                plotext.ylim(values[0] - margin, values[0] + margin)
            for line in Text.from_ansi(plotext.build().rstrip("\n")).split():
                line.rstrip()
                console.print(line, soft_wrap=True)
        for curve in panel:
            colour, marker = looks[curve.place]
            name = visible(f" {curve.run.short_id} {legend_text(curve)}")
            console.print(Text.assemble("  ", ("⣿" if is_fine else marker, colour), name))
        if note := method_note(panel, options):
            console.print(Text(f"  {note}.", "dim"))
        console.print()
