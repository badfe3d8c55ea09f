"""The scores over a grid as a figure of score against value, in the terminal or in a file."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from agentctl.analysis.results.grids.findings import Grids
from agentctl.analysis.results.grids.panels import STEPS, Panel, panels_of
from agentctl.analysis.results.grids.tables import GridTable
from agentctl.errors import InputError
from agentctl.views import formats
from agentctl.views.charts import images, layout, plots
from agentctl.views.charts.curve_figure import LONE_PANEL_WIDTH, PANEL_HEIGHT, PANEL_WIDTH
from agentctl.views.charts.style import style_of
from agentctl.views.reports.comparison_tables import score_name
from agentctl.views.reports.grid_tables import heading
from agentctl.views.terminal import stdout, visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PANELS, MAX_LINES, MAX_COLUMNS = 24, 28, 3
# Beyond these, the table is easier to read than a plot of characters.
MAX_TERMINAL_PANELS, MAX_TERMINAL_LINES, MIN_TERMINAL_POINTS = 3, 7, 3
# With at most so many values, each has a tick.
MAX_TICKS = 7
# The share of the space between two named values over which their lines stand side by side.
SPREAD = 0.5
_BANDS = "Mean over seeds, with a 95% bootstrap interval"


def print_figure(grids: Grids, table: GridTable) -> None:
    """Plots a table whose values are numbers, unless it has too many lines to tell apart."""
    panels = panels_of(table, grids.axis_of(table))
    for panel in panels if len(panels) <= MAX_TERMINAL_PANELS else ():
        values = _values(panel)
        if (
            panel.names
            or len(values) < MIN_TERMINAL_POINTS
            or len(panel.traces) > MAX_TERMINAL_LINES
        ):
            continue
        scale = math.log10 if panel.is_log else float
        lines = [
            (trace.place, list(zip(map(scale, trace.x), trace.y, strict=True)))
            for trace in panel.traces
        ]
        marks = values if panel.is_log or _ticks_each(panel) else layout.ticks(values)[0]
        title = f"Mean {score_name(table.objective)} against {panel.axis}"
        stdout().print(Text("\n" + visible(", ".join(filter(None, [title, panel.title]))), "bold"))
        plot = plots.TerminalPlot([trace.place for trace in panel.traces])
        ticks = list(map(scale, marks)), list(map(formats.compact, marks))
        plot.draw(lines, [], [scale(values[0]), scale(values[-1])], ticks)
        for trace in panel.traces:
            plot.add_legend(trace.place, trace.label)


def page_figures(grids: Grids) -> list[dict[str, Any]]:
    """Returns what a page's script draws: each panel, with the look of its lines."""
    return [
        asdict(panel)
        | {
            "title": title,
            "score": score_name(table.objective),
            "note": _BANDS if any(trace.has_band for trace in panel.traces) else "",
            "traces": [asdict(t) | style_of(t.place)._asdict() for t in panel.traces[:MAX_LINES]],
        }
        for table, title, panel in list(_titled_panels(grids))[:MAX_PANELS]
    ]


def save_figure(grids: Grids, file: Path) -> None:
    panels = list(_titled_panels(grids))
    traces = [trace for *_, panel in panels for trace in panel.traces]
    # A label keeps its colour from panel to panel.
    places = {label: place for place, label in enumerate(dict.fromkeys(t.label for t in traces))}
    if len(places) > MAX_LINES or len(panels) > MAX_PANELS:
        raise InputError(
            f"A figure holds {MAX_LINES} lines in {MAX_PANELS} panels, and these are "
            f"{len(places):,} in {len(panels):,}. Name the groups of those that matter."
        )
    rows = -(-len(panels) // MAX_COLUMNS)
    columns = -(-len(panels) // rows)
    width = PANEL_WIDTH * columns if columns > 1 else LONE_PANEL_WIDTH
    with images.drawing(file, width, PANEL_HEIGHT * rows) as figure:
        is_one_scale = len(grids.tables) == 1
        grid = list(figure.subplots(rows, columns, squeeze=False, sharey=is_one_scale).flat)
        for index, (table, title, panel) in enumerate(panels):
            _draw(grid[index], panel, places)
            grid[index].set_title(images.wrapped(title, 34))
            if index % columns == 0:
                name = f"evaluation {score_name(table.objective)}"
                grid[index].set_ylabel(images.wrapped(name, 32))
        for unused in grid[len(panels) :]:
            unused.set_axis_off()
        note = _BANDS if any(trace.has_band for trace in traces) else ""
        images.add_legend(figure, dict(enumerate(places)), note)


def _titled_panels(grids: Grids) -> Iterator[tuple[GridTable, str, Panel]]:
    for table in grids.tables:
        env = heading(table)[0]
        for panel in panels_of(table, grids.axis_of(table)):
            yield table, ", ".join(filter(None, [env, panel.title])), panel


def _values(panel: Panel) -> list[float]:
    return sorted({x for trace in panel.traces for x in trace.x})


def _ticks_each(panel: Panel) -> bool:
    """Whether each value gets a tick. Steps are no round numbers."""
    return len(_values(panel)) <= MAX_TICKS and panel.axis != STEPS


def _draw(axes: "Axes", panel: Panel, places: dict[str, int]) -> None:
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    for index, trace in enumerate(panel.traces):
        look = images.line_look(places[trace.label])
        x = trace.x
        if panel.names:
            x = [at + SPREAD * ((index + 0.5) / len(panel.traces) - 0.5) for at in x]
            look["linestyle"] = "none"
        axes.plot(x, trace.y, marker="o" if len(x) <= 20 else "", markersize=3.5, **look)
        if panel.names or len(x) == 1:
            axes.vlines(x, trace.low, trace.high, look["color"])
        else:
            fill = {"color": look["color"], "alpha": images.BAND_ALPHA, "linewidth": 0}
            axes.fill_between(x, trace.low, trace.high, **fill)
    axes.set_xlabel(images.wrapped(panel.axis))
    if panel.names:
        names = [images.wrapped(name, max(48 // len(panel.names), 8)) for name in panel.names]
        axes.set_xticks(range(len(names)), names)
        axes.set_xlim(-0.5, len(names) - 0.5)
        return
    if panel.is_log:
        axes.set_xscale("log")
    elif _ticks_each(panel):
        axes.set_xticks(_values(panel))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda place, _: formats.compact(place)))
