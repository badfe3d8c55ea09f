"""The pages that look into runs: one run or group, and a comparison of several."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from agentctl.agents.errors import SpecError
from agentctl.analysis import progress
from agentctl.analysis.checks.recorded import recorded_findings
from agentctl.analysis.columns import enclosing
from agentctl.analysis.differences import code_versions, settings_by_env
from agentctl.analysis.figures.lines import find_lines
from agentctl.analysis.grouping.resumes import latest_part
from agentctl.analysis.grouping.settings import differing_inputs
from agentctl.analysis.grouping.states import deciding_part, state_of
from agentctl.analysis.results.comparison_options import read_options
from agentctl.analysis.results.effects import setting_effects
from agentctl.analysis.results.experiment import experiment_results
from agentctl.analysis.results.grids.findings import Findings, compare_runs
from agentctl.errors import InputError
from agentctl.exchange.omissions import flagged_files
from agentctl.experiments.importance import importance_of
from agentctl.runs.specs import group_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import is_result, measure_keys
from agentctl.store.read import queries
from agentctl.store.read.lineage import model_chain, outer_runs, parent_ids, resumption, tree_below
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Node, Run
from agentctl.system.files import files_in
from agentctl.views.charts.grid_figure import page_figures
from agentctl.views.charts.parallel import parallel_coordinates
from agentctl.views.reports import comparison, comparison_tables, experiment, findings, grid_tables
from agentctl.views.runs import agents, listings, origins, report
from agentctl.web.routes.charts import TheView, chart_section
from agentctl.web.routes.dependencies import TheRun, TheRunNames, TheStore, remaining_runs
from agentctl.web.routes.pages import IDLE_REFRESH_SECONDS, REFRESH_SECONDS
from agentctl.web.routes.rendering import render

ANCESTORS_SHOWN = 4
TREE_ROWS = 60
MAX_INDENT = 8
EPISODE_ROWS = 10
TRIAL_ROWS = 100
_DOWNLOAD = re.compile(r"([^./]+/)?(model\.zip|vecnormalize\.pkl)")
_VIEWS = {"tables": comparison_tables, "notes": comparison.notes}

router = APIRouter(default_response_class=HTMLResponse)


@router.get("/runs/{run}")
def run_page(request: Request, store: TheStore, found: TheRun, view: TheView) -> HTMLResponse:
    scored = found.evaluation or found
    root, unshown = tree_below(store, found, TREE_ROWS)
    episodes = read_episodes(store, scored.id, last=EPISODE_ROWS)
    drawn = [] if found.type == "evaluate" else [found]
    lines = find_lines(store, drawn, with_trials=True, oldest_first=True)
    resumed_as = resumption(store, found)
    return render(
        "run.html",
        request=request,
        run=found,
        resumed_as=resumed_as,
        problem=report.problem(found),
        findings=recorded_findings(store, found),
        error=deciding_part(found).error,
        origin=origins.origin(found),
        owners=list(enclosing(found, outer_runs(store, [found])))[::-1],
        rewards=[
            (label, shown)
            for label, shown in report.labelled_scores(found)
            if shown.type != "group" and "mean_reward" in shown.metrics
        ],
        envs=report.env_facts(found),
        charts=chart_section(store, [found], lines, view, is_overview=True),
        tree=list(_rows(_with_ancestors(store, root))),
        unshown=unshown,
        scored=scored,
        measures=[
            key for key in measure_keys([found.metrics, scored.metrics]) if not is_result(key)
        ],
        agent_tables=agents.tables(found),
        agent_names=listings.agent_names(episodes),
        episodes=episodes,
        info_keys=listings.info_keys(episodes),
        facts=report.run_facts(found, model_chain(store, found.id), resumed_as),
        download_note=origins.download_note(found),
        downloads={
            saved.name: [file for file in files_in(saved.path) if _DOWNLOAD.fullmatch(file)]
            for saved in found.checkpoints
        },
        results=_results(store, found) if found.type == "group" else None,
        **_activity(store, [found]),
        **_VIEWS,
    )


@router.get("/compare")
def compare_page(
    request: Request,
    store: TheStore,
    names: TheRunNames,
    view: TheView,
    score: str = "",
    threshold: str = "",
    curve: str = "training",
    by: str = "",
) -> HTMLResponse:
    """A field that cannot be read comes back in its form, above all that does not depend on it."""
    named, gone = remaining_runs(store, names)
    # Ticking a whole page ticks each training twice: once by its final evaluation.
    finals = {run.evaluation.id for run in named if run.evaluation}
    named = [run for run in named if run.id not in finals]
    problem = ""
    try:
        options = read_options(store, score.strip() or None, (), threshold.split(), curve)
        found = compare_runs(store, named, options, by)
    except (InputError, SpecError) as error:
        problem, found = str(error), None
    # An evaluation stands for the training that it scored.
    scored = [r.model_input_run or "" for r in named if r.type == "evaluate"]
    models = queries.get_runs(store, scored)
    drawn = [*(run for run in named if run.type != "evaluate"), *models.values()]
    lines = find_lines(store, drawn, oldest_first=True)
    code, examples = code_versions(store, lines), [line.seeds[0] for line in lines]
    is_withheld = code and not request.app.state.access.parts.flagged_code
    return render(
        "compare.html",
        400 if problem else 200,
        request=request,
        named=named,
        latest={run.id: latest_part(store, run) for run in named},
        gone=gone,
        problem_of=report.problem,
        form={"score": score, "threshold": threshold, "curve": curve, "by": by},
        problem=problem,
        comparison=found and found.comparison,
        grids=_grids(found),
        api_query=[
            *(("run", run.id) for run in named),
            *(("metric", score.strip()), ("curve", curve), ("by", by)),
            *(("threshold", text) for text in threshold.split()),
        ],
        charts=chart_section(store, drawn, lines, view, is_overview=False),
        settings=settings_by_env(lines),
        foreign=[line.label for line in lines if line.seeds[0].source],
        code=code,
        flagged=flagged_files(store, [run.id for run in examples]) if is_withheld else {},
        inputs=differing_inputs(examples),
        **_activity(store, named, may_change=bool(problem)),
        **_VIEWS,
    )


def _activity(store: Store, named: Sequence[Run], *, may_change: bool = False) -> dict[str, Any]:
    found = progress.activity(store, named)
    # A stopped run can be resumed, and a group of the user's can gain runs at any time.
    may_go_on = any(
        state_of(run) != "finished" or (run.type == "group" and not run.spec) for run in named
    )
    idle_seconds = IDLE_REFRESH_SECONDS if may_go_on or may_change else 0
    outers = outer_runs(store, (work.run for work in found.underway))
    return {
        "underway": [(work, outers.get(work.run.outer_run or "")) for work in found.underway],
        "refresh_seconds": REFRESH_SECONDS if found.is_live else idle_seconds,
    }


def _results(store: Store, group: Run) -> dict[str, Any]:
    results = experiment_results(store, group)
    trials = experiment.ranked_trials(results.trials, results.objective)
    effects = [
        asdict(effect) | {"score": comparison_tables.score_name(results.objective)}
        for effect in setting_effects(results)
    ]
    of_search: dict[str, Any] = {}
    if group_spec(group).experiment == "tune" and trials:
        score = comparison_tables.score_name(results.objective)
        of_search["importance"] = importance_of(group, results)
        of_search["parallel"] = parallel_coordinates(group.spec["space"], trials, score)
    return {
        "importance": None,
        **of_search,
        "comparison": results.comparison,
        "grids": _grids(Findings(results.grids, results.comparison)),
        "objective": results.objective,
        "trials": trials[:TRIAL_ROWS],
        "trial_count": len(trials),
        "failures": [(run, text) for run, _ in results.unscored if (text := report.problem(run))],
        "winner": results.winner,
        "config": results.winner and group_spec(results.winner).config,
        "is_sweep": group_spec(group).experiment == "sweep",
        "effects": effects if group_spec(group).experiment in ("sweep", "tune") else [],
    }


def _grids(found: Findings | None) -> dict[str, Any]:
    """Returns the tables and the figures of any grids, and the keys that a form can offer."""
    if found is None:
        return {"tables": [], "figures": [], "notes": [], "keys": []}
    grids = found.grids
    shown = [key for table in grids.tables for key in table.keys]
    return {
        "tables": [(grid_tables.heading(own), grid_tables.text_table(own)) for own in grids.tables],
        "figures": page_figures(grids),
        "notes": findings.grid_notes(found),
        "keys": list(dict.fromkeys([*shown, *grids.other_keys])),
    }


def _with_ancestors(store: Store, node: Node) -> Node:
    for _ in range(ANCESTORS_SHOWN):
        wanted = parent_ids(node.run)
        found = queries.get_runs(store, wanted, all_metrics=True)
        if above := next(filter(None, map(found.get, wanted)), None):
            node = Node(above, [node])
    return node


def _rows(root: Node) -> Iterator[tuple[int, bool, Run]]:
    """Each run with its depth, and whether it hangs inside the run above it."""
    pending = [(root, 0, True)]
    while pending:
        node, depth, is_inside = pending.pop()
        yield min(depth, MAX_INDENT), is_inside, node.run
        for child in reversed(node.children):
            pending.append((child, depth + 1, child.run.outer_run == node.run.id))
