"""Which charts a page has, and the points that its script asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query

from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.keys import EVALUATION_SUCCESS
from agentctl.analysis.figures import plots
from agentctl.analysis.figures.curves import Curve, finite_points, first_step
from agentctl.analysis.figures.lines import Line, find_lines
from agentctl.analysis.figures.plots import PlotOptions
from agentctl.analysis.grouping.states import SOUND, state_of
from agentctl.errors import InputError
from agentctl.runs.specs import is_resume
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.types import SCRIPT_REWARD, Run
from agentctl.views.charts import layout
from agentctl.views.charts.style import style_of
from agentctl.web.routes.dependencies import Document, TheRunNames, TheStore, remaining_runs

# A page says so when it has more.
MAX_SETTINGS = 200
MAX_POINTS = 1000
# A server takes an address of 64 kB.
MAX_KEYS_IN_LINK = 400
_ONLY_IN_OVERVIEW = plots.TITLES.keys() - {
    *plots.REWARD_KEYS,
    SCRIPT_REWARD,
    SUCCESS_RATE,
    EVALUATION_SUCCESS,
}

router = APIRouter()


@dataclass(frozen=True)
class View:
    """The options of `runs plot`."""

    metric: Annotated[
        list[str] | None, Query(description="A key, or a part of one. Repeatable.")
    ] = None
    x: Annotated[str, Query(description="steps or time.")] = "steps"
    statistic: Annotated[str, Query(description="mean or iqm.")] = "mean"
    band: Annotated[str, Query(include_in_schema=False)] = "interval"
    smooth: Annotated[float, Query(description="From 0 to below 1.")] = 0.0
    chain: Annotated[bool, Query(description="With the training behind each run.")] = False
    each_seed: Annotated[bool, Query(description="A curve for each seed.")] = False
    trials: Annotated[bool, Query(description="With a search's trials.")] = False
    log: Annotated[bool, Query(include_in_schema=False)] = False
    all_metrics: Annotated[bool, Query(include_in_schema=False)] = False

    @property
    def wanted(self) -> list[str]:
        return list(filter(None, (text.strip() for text in self.metric or ())))

    def options(self, *, exact: bool = False) -> PlotOptions:
        shared = self.x, self.statistic, self.band, self.smooth, self.chain, self.each_seed
        return PlotOptions(*shared, self.trials, exact=exact)


TheView = Annotated[View, Depends()]


def chart_section(
    store: Store, named: Sequence[Run], lines: Sequence[Line], view: View, *, is_overview: bool
) -> dict[str, Any]:
    """What the template of a page's charts needs. The script draws each when it comes into view.

    The overview of one run or group also has its trials, and metrics that are no scores.
    """
    shown = _first_settings(lines)
    known = plots.rewards_first(plots.known_keys(store, shown, chain=view.chain))
    own = plots.known_keys(store, list(filter(plots.has_own_keys, shown)), chain=False)
    keys = [key for key in (*layout.overview_keys(known), *known) if key in known]
    usual = set(layout.overview_keys(known)) - (set() if is_overview else _ONLY_IN_OVERVIEW)
    usual |= set(own)
    keys = [key for key in dict.fromkeys(keys) if view.all_metrics or key in usual]
    problem = ""
    try:
        view.options()
        keys = plots.chosen_keys(known, view.wanted, shown) if view.wanted and known else keys
    except (InputError, SpecError) as error:
        problem = str(error)
    envs = sorted({line.env or "" for line in shown})
    source = [*(("run", run.id) for run in named), ("trials", is_overview)]
    shared = [
        (name, getattr(view, name)) for name in ("x", "statistic", "smooth", "chain", "each_seed")
    ]
    return {
        "view": view,
        "problem": problem,
        "known": known,
        "titles": plots.TITLES,
        "keys": keys,
        "figures": [(key, plots.TITLES.get(key, key), env) for key in keys for env in envs],
        "source": source,
        "csv_query": [*source, *shared, *(("metric", key) for key in keys[:MAX_KEYS_IN_LINK])],
        "unshown": len({line.place for line in lines} - {line.place for line in shown}),
        "has_groups": any(run.type == "group" for run in named),
        "has_parents": any(_is_fine_tune(seed) for line in shown for seed in line.seeds),
    }


@router.get("/charts")
def chart_points(store: TheStore, names: TheRunNames, view: TheView, key: str) -> Document:
    """One metric's lines and their note, by env."""
    options = view.options()
    named, _ = remaining_runs(store, names)
    lines = _first_settings(find_lines(store, named, with_trials=view.trials, oldest_first=True))
    panels = by_step = layout.panels(plots.line_curves(store, lines, [key], options))
    if options.x == "time":
        by_step = layout.panels(plots.line_curves(store, lines, [key], replace(options, x="steps")))
    answer = {}
    for place, having in by_step.items():
        panel = panels.get(place, [])
        untimed = sorted({curve.label for curve in having} - {curve.label for curve in panel})
        notes = [layout.method_note(panel, options)]
        notes += [f"Left out, for lack of wall times: {'; '.join(untimed)}"] if untimed else []
        answer[place[1] or ""] = {
            "note": ". ".join(filter(None, notes)),
            "axis": layout.X_LABELS[options.x],
            "lines": [_line(curve, options) for curve in panel],
        }
    return Document(answer)


def _is_fine_tune(run: Run) -> bool:
    """Whether there is training behind it that its curve does not show anyway."""
    return run.prior_step_count > first_step(run) if is_resume(run) else bool(run.model_input_run)


def _first_settings(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.place < MAX_SETTINGS]


def _line(curve: Curve, options: PlotOptions) -> dict[str, Any]:
    points = layout.thinned(finite_points(curve.points), MAX_POINTS)
    edges = (layout.thinned(edge, MAX_POINTS) for edge in layout.band(curve, options) or ())
    seed = f"seed {curve.run.seed}"
    is_apart = curve.run.seed is not None and (options.each_seed or curve.run.status == "running")
    return {
        "run": curve.run.id,
        "label": curve.label,
        "legend": layout.legend_text(curve),
        "hover": f"{curve.label}, {seed}" if is_apart and seed not in curve.label else curve.label,
        "is_cut_short": not any(state_of(run) in SOUND for run in curve.seeds),
        **style_of(curve.place)._asdict(),
        "x": [place for place, _ in points],
        "y": [value for _, value in points],
        "band": [[value for _, value in edge] for edge in edges],
    }
