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


class TerminalPlot:
    """Draws plots of characters, in which each place keeps its colour and its marker."""

    def __init__(self, places: Sequence[int]) -> None:
        console = self._console = stdout()
        self.width = min(console.width, shutil.get_terminal_size().columns, MAX_PLOT_WIDTH)
        has_colour = console.color_system is not None and not console.no_color
        self._looks = dict(zip(places, zip(cycle(_COLOURS), cycle(_MARKERS)), strict=False))
        self._is_fine = len(places) == 1 or (has_colour and len(places) <= len(_COLOURS))

    def draw(
        self,
        lines: Sequence[tuple[int, Points]],
        edges: Sequence[tuple[int, Points]],
        span: Sequence[float],
        x_ticks: tuple[list[float], list[str]],
        x_label: str = "",
        height: int = PLOT_HEIGHT,
    ) -> None:
        """Draws lines and the edges of their bands, each with its place, over a `span` of x."""
        import plotext

        if not (values := [value for _, line in (*lines, *edges) for _, value in line]):
            return
        plotext.clear_figure()
        plotext.theme("clear")
        plotext.limit_size(False, False)
        plotext.plot_size(self.width, height)
        for place, series in edges:
            colour = self._looks[place][0]
            plotext.plot(*zip(*series, strict=True), color=colour, marker=_BAND_MARKER)
        for place, series in lines:
            colour, marker = self._looks[place]
            if series:
                shape = "braille" if self._is_fine and len(series) > 1 else marker
                plotext.plot(*zip(*series, strict=True), color=colour, marker=shape)
        plotext.xlim(*span)
        plotext.xticks(*x_ticks)
        if x_label:
            plotext.xlabel(x_label)
        plotext.yticks(*ticks(values))
        if math.isclose(min(values), max(values)):
            # Left alone, plotext would stretch rounding errors over the whole height.
            margin = abs(values[0]) or 1
            plotext.ylim(values[0] - margin, values[0] + margin)
        for line in Text.from_ansi(plotext.build().rstrip("\n")).split():
            line.rstrip()
            self._console.print(line, soft_wrap=True)

    def add_legend(self, place: int, text: str) -> None:
        colour, marker = self._looks[place]
        sign = "⣿" if self._is_fine else marker
        self._console.print(Text.assemble("  ", (sign, colour), visible(f" {text}")))


def print_plots(curves: Sequence[Curve], options: PlotOptions) -> None:
    console, plot = stdout(), TerminalPlot(sorted({curve.place for curve in curves}))
    width = plot.width
    for (key, env), panel in panels(curves).items():
        # One range for an env's plots, so that what is above each other happened at the same time.
        ends = [end(c.points)[0] for c in curves if c.env == env for end in (min, max)]
        span = [min(ends), max(ends)] if min(ends) < max(ends) else [0, 2 * ends[0] or 1]
        console.print(Text(visible(": ".join(filter(None, [env, title(key)]))), "bold"))
        drawn = [(curve.place, thinned(finite_points(curve.points), 2 * width)) for curve in panel]
        edges = [(c.place, thinned(e, width // 2)) for c in panel for e in band(c, options) or ()]
        plot.draw(drawn, edges, span, ticks(span), "seconds" if options.x == "time" else "")
        for curve in panel:
            plot.add_legend(curve.place, f"{curve.run.short_id} {legend_text(curve)}")
        if note := method_note(panel, options):
            console.print(Text(f"  {note}.", "dim"))
        console.print()
