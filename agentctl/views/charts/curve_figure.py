"""Curves as a figure in a file: a row for each metric, and in it a panel for each env."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agentctl.analysis.figures.curves import Curve, finite_points
from agentctl.analysis.figures.plots import TITLES, PlotOptions
from agentctl.views import formats
from agentctl.views.charts import images, layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_IMAGE_POINTS = 4000
MAX_COLUMNS = 4
# In inches. Two panels fill the width of a page.
PANEL_WIDTH, PANEL_HEIGHT, LONE_PANEL_WIDTH = 3.3, 2.4, 4.6


def save_curves(curves: Sequence[Curve], options: PlotOptions, file: Path) -> None:
    panels = layout.panels(curves)
    keys, envs = (list(dict.fromkeys(part)) for part in zip(*panels, strict=True))
    # One env's metrics stand side by side.
    places = [(key, env) for key in keys for env in envs]
    across = len(envs) if len(envs) > 1 else len(keys)
    columns = -(-across // -(-across // MAX_COLUMNS))
    padding = [None] * (-across % columns)
    cells = [
        cell
        for at in range(0, len(places), across)
        for cell in [*places[at : at + across], *padding]
    ]
    rows = len(cells) // columns
    width = PANEL_WIDTH * columns if columns > 1 else LONE_PANEL_WIDTH
    with images.drawing(file, width, PANEL_HEIGHT * rows) as figure:
        grid = figure.subplots(rows, columns, squeeze=False).flat
        first_of_env: dict[str | None, Axes] = {}
        for index, (axes, cell) in enumerate(zip(grid, cells, strict=True)):
            if cell is None or cell not in panels:
                axes.set_axis_off()
                if cell:
                    what = f"{cell[1] or 'The group'} has no {TITLES.get(cell[0], cell[0])}."
                    axes.text(0.5, 0.5, images.wrapped(what, 34), ha="center", color="#555555")
                continue
            key, env = cell
            if first_of_env.setdefault(env, axes) is not axes:
                axes.sharex(first_of_env[env])
            _draw(axes, panels[cell], options)
            if len(envs) == 1 or columns < across or first_of_env[env] is axes:
                axes.set_title(images.wrapped(env or "", 34))
            if (
                columns < across
                or index + columns >= len(cells)
                or cells[index + columns] not in panels
            ):
                axes.set_xlabel(layout.X_LABELS[options.x])
            if len(envs) == 1 or index % columns == 0 or cells[index - 1] not in panels:
                axes.set_ylabel(images.wrapped(TITLES.get(key, key), 32))
        figure.align_ylabels()
        # Of a setting's curves on several envs, one with a shortfall comes last, and so names it.
        ordered = sorted(curves, key=lambda curve: (curve.place, curve.shortfall))
        labels = {curve.place: layout.legend_text(curve) for curve in ordered}
        images.add_legend(figure, labels, layout.method_note(curves, options))


def _draw(axes: "Axes", panel: Sequence[Curve], options: PlotOptions) -> None:
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    for curve in panel:
        points = layout.thinned(finite_points(curve.points), MAX_IMAGE_POINTS)
        look = images.line_look(curve.place)
        if options.each_seed:
            look |= {"linewidth": 1, "alpha": 0.8}
        marker = "o" if len(points) <= 20 else ""
        axes.plot(
            [x for x, _ in points], [y for _, y in points], marker=marker, markersize=2.5, **look
        )
        if band := layout.band(curve, options):
            low, high = (layout.thinned(edge, MAX_IMAGE_POINTS) for edge in band)
            if len(low) == 1:
                axes.vlines(low[0][0], low[0][1], high[0][1], look["color"], alpha=0.5)
            axes.fill_between(
                [place for place, _ in low],
                [value for _, value in low],
                [value for _, value in high],
                color=look["color"],
                alpha=images.BAND_ALPHA,
                linewidth=0,
            )
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda place, _: formats.compact(place)))
