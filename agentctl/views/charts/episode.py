"""One episode over its steps: in the terminal, as a figure, and as JSON and CSV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from agentctl.analysis.episode_plots import EpisodePlot, Policy
from agentctl.analysis.figures.curves import Points, finite_points
from agentctl.runs.replays import Replay
from agentctl.views import formats
from agentctl.views.charts import images
from agentctl.views.charts.layout import ticks
from agentctl.views.charts.plots import TerminalPlot
from agentctl.views.terminal import stdout, visible

CSV_COLUMNS = ("run", "label", "episode", "key", "step", "value")
TERMINAL_HEIGHT = 9
# In inches.
PANEL_WIDTH, PANEL_HEIGHT = 6.6, 1.05
MAX_ROWS = 10


def title(plot: EpisodePlot) -> str:
    envs = dict.fromkeys(formats.env_recipe(policy.evaluation) for policy, _ in plot.played)
    return f"Episode {plot.index} of {'; '.join(envs)}"


def legend(policy: Policy, found: Replay) -> str:
    """Names a policy with its reward, and with the recorded one if that is another."""
    now = f"{policy.label}: {_result(found.reward, found.length)}"
    then = _result(found.recorded.reward, found.recorded.length)
    return f"{now}, as recorded" if found.matches else f"{now}, but recorded as {then}"


def notes(plot: EpisodePlot) -> list[str]:
    warnings = [
        f"Run {policy.evaluation.short_id} played this episode otherwise: its reward was "
        f"{found.recorded.reward:.9g}, and is now {found.reward:.9g}. "
        "Either its code or data is another, or the seed does not fix its episodes."
        for policy, found in plot.played
        if not found.matches
    ]
    return [*plot.notes, *warnings]


def print_episode(plot: EpisodePlot) -> None:
    console, drawing = stdout(), TerminalPlot([policy.place for policy, _ in plot.played])
    span = [0, max(1, *(found.length - 1 for _, found in plot.played))]
    console.print(Text(visible(title(plot)), "bold"), end="\n\n")
    for name in plot.panels:
        console.print(Text(visible(name), "bold"))
        lines = [(place, extremes(own, 2 * drawing.width)) for place, own in _lines(plot, name)]
        drawing.draw(lines, (), span, ticks(span), height=TERMINAL_HEIGHT)
    for policy, found in plot.played:
        run_id, text = policy.evaluation.short_id, legend(policy, found)
        drawing.add_legend(policy.place, text if run_id in text else f"{run_id} {text}")


def save_episode(plot: EpisodePlot, file: Path) -> None:
    """Saves the panels above each other, so that a vertical line meets the same step in all."""
    count = len(plot.panels)
    columns = -(-count // MAX_ROWS)
    rows = -(-count // columns)
    width = PANEL_WIDTH if columns == 1 else 0.7 * PANEL_WIDTH * columns
    with images.drawing(file, width, 0.6 + PANEL_HEIGHT * rows) as figure:
        grid = figure.subplots(rows, columns, sharex=True, squeeze=False).T.ravel()
        for index, (axes, name) in enumerate(zip(grid, plot.panels, strict=False)):
            for later, (place, points) in zip(
                reversed(range(len(plot.played))), _lines(plot, name), strict=True
            ):
                axes.plot(
                    [step for step, _ in points],
                    [value for _, value in points],
                    # An action holds until the next one.
                    drawstyle="steps-post" if name.startswith("action") else "default",
                    marker="o" if len(points) <= 20 else "",
                    markersize=2.5,
                    # Policies meet the same prices and starts, where one would hide the other.
                    linewidth=1.1 + 1.2 * later / max(len(plot.played) - 1, 1),
                    **images.line_look(place),
                )
            axes.set_title(images.wrapped(name, 60), loc="left", fontsize=9, pad=3)
            if index % rows == rows - 1 or index == count - 1:
                axes.set_xlabel("step")
                axes.tick_params(labelbottom=True)
        for axes in grid[count:]:
            axes.set_axis_off()
        figure.suptitle(images.wrapped(title(plot), 80))
        images.add_legend(figure, {p.place: legend(p, found) for p, found in plot.played}, "")


def episode_document(plot: EpisodePlot, *, with_all: bool) -> dict[str, Any]:
    """Returns the episode as JSON, with all of its series or else those of the panels."""
    return {
        "episode": plot.index,
        "title": title(plot),
        "panels": plot.panels,
        "policies": [
            {
                "run": policy.evaluation.id,
                "label": policy.label,
                "legend": legend(policy, found),
                "seed": found.recorded.seed,
                "reward": found.reward,
                "length": found.length,
                "recorded_reward": found.recorded.reward,
                "recorded_length": found.recorded.length,
                "matches": found.matches,
                "series": {k: v for k, v in found.series.items() if with_all or k in plot.panels},
            }
            for policy, found in plot.played
        ],
        "notes": notes(plot),
    }


def csv_rows(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for policy in document["policies"]:
        which = {"run": policy["run"], "label": policy["label"], "episode": document["episode"]}
        for key, points in policy["series"].items():
            yield from (which | {"key": key, "step": at, "value": value} for at, value in points)


def extremes(points: Points, limit: int) -> Points:
    """Returns the lowest and the highest point of equal stretches, if there are too many.

    Means would hide a spike, and make up actions between two choices.
    """
    if len(points) <= limit:
        return points
    size = -(-2 * len(points) // limit)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    return [
        point
        for stretch in stretches
        for point in sorted({end(stretch, key=lambda point: point[1]) for end in (min, max)})
    ]


def _lines(plot: EpisodePlot, name: str) -> list[tuple[int, Points]]:
    return [(p.place, finite_points(found.series.get(name, []))) for p, found in plot.played]


def _result(reward: float, length: int) -> str:
    return f"{formats.reward(reward)} in {formats.counted(length, 'step')}"
