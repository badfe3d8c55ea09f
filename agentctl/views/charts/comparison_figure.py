"""A comparison as a figure: interval estimates above performance profiles, after Agarwal et al."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agentctl.analysis.results.comparison import Comparison, ComparisonTable
from agentctl.analysis.results.profiles import Profile, profiles
from agentctl.errors import InputError
from agentctl.views import formats
from agentctl.views.charts import images
from agentctl.views.reports.comparison import parents_note
from agentctl.views.reports.comparison_tables import score_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

MAX_ROWS = 28
MAX_TABLES = 6
# In inches.
WIDTH, ROW_HEIGHT, AXIS_HEIGHT, PROFILE_HEIGHT = 6.6, 0.3, 0.85, 2.3
_TITLES = {"median": "Median", "iqm": "IQM", "mean": "Mean"}


def save_comparison(comparison: Comparison, file: Path) -> None:
    tables = comparison.tables
    rows = sorted((row for table in tables for row in table.rows), key=lambda row: row.place)
    labels = dict.fromkeys(row.label for row in rows)
    if len(labels) > MAX_ROWS or len(tables) > MAX_TABLES:
        raise InputError(
            f"A figure holds {MAX_ROWS} settings in {MAX_TABLES} tables, and these are "
            f"{len(labels):,} in {len(tables):,}. Name the groups of those that matter."
        )
    places = {label: place for place, label in enumerate(labels)}
    heights = [h for t in tables for h in (AXIS_HEIGHT + ROW_HEIGHT * len(t.rows), PROFILE_HEIGHT)]
    with images.drawing(file, WIDTH, sum(heights)) as figure:
        parts = iter(figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat)
        for table in tables:
            found = profiles(table, table.ranked)
            _draw_intervals(next(parts), table, found, places)
            _draw_profiles(next(parts).subplots(), table, found, places)
        has_seeds = any(row.interval for table in tables for row in table.rows)
        note = "Bars and bands are 95% bootstrap intervals over seeds" if has_seeds else ""
        if any(row.parents for row in rows):
            note += f". {parents_note(comparison)}".removesuffix(".")
        images.add_legend(figure, dict(enumerate(labels)), note)


def _axis_name(table: ComparisonTable) -> str:
    if table.ranges:
        return f"scaled evaluation {score_name(table.objective)} on {len(table.ranges)} envs"
    return f"evaluation {score_name(table.objective)} on {formats.env_recipe(table.examples[0])}"


def _draw_intervals(
    part: "SubFigure", table: ComparisonTable, found: Sequence[Profile], places: Mapping[str, int]
) -> None:
    from matplotlib.ticker import MaxNLocator

    row_of_axes = part.subplots(1, len(_TITLES), sharey=True, sharex=True)
    for axes, (name, title) in zip(row_of_axes, _TITLES.items(), strict=True):
        for height, profile in enumerate(found):
            value, interval = profile.estimates[name]
            colour = images.line_look(places[profile.row.label])["color"]
            if interval:
                low, high = interval
                axes.barh(height, high - low, 0.6, low, color=colour, alpha=0.85)
            axes.vlines(value, height - 0.3, height + 0.3, "black" if interval else colour)
        axes.set_title(title)
        axes.use_sticky_edges = False
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.grid(False, axis="y")
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
    names = [images.wrapped(profile.row.label, 32) for profile in found]
    row_of_axes[0].set_yticks(range(len(found)), names)
    row_of_axes[0].set_ylim(len(found) - 0.4, -0.6)
    row_of_axes[1].set_xlabel(images.wrapped(_axis_name(table), 64))


def _draw_profiles(
    axes: "Axes", table: ComparisonTable, found: Sequence[Profile], places: Mapping[str, int]
) -> None:
    for profile in found:
        shares, low, high = profile.shares
        look = images.line_look(places[profile.row.label])
        axes.step(profile.thresholds, shares, where="post", **look)
        if profile.row.interval:
            fill = {"color": look["color"], "alpha": images.BAND_ALPHA, "linewidth": 0}
            axes.fill_between(profile.thresholds, low, high, step="post", **fill)
    side = "below" if table.objective.lower_is_better else "above"
    axes.set(ylim=(-0.03, 1.03), ylabel=f"share of runs {side} τ")
    axes.set_xlabel(images.wrapped(f"τ: {_axis_name(table)}", 90))
    axes.margins(x=0)
