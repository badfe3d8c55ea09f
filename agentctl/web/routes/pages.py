"""The pages: the leaderboard, the list of runs, one run, and the API's description."""

from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from agentctl.analysis.leaderboard import rank_settings
from agentctl.analysis.objectives import read_objective
from agentctl.analysis.plots import overview_curves
from agentctl.exchange.protocol import API
from agentctl.store.db.connection import Store
from agentctl.store.measures import measure_keys
from agentctl.store.read import queries
from agentctl.store.read.lineage import parent_id, run_forest
from agentctl.store.read.series import read_episodes
from agentctl.store.types import RUN_TYPES, STATUSES, Node, Run
from agentctl.views import formats
from agentctl.views.charts import layout, svg
from agentctl.views.documents import timestamp
from agentctl.views.reports import leaderboard
from agentctl.views.runs import listings, report
from agentctl.web.routes.dependencies import PAGE_SIZE, TheListing, ThePage, TheRun, TheStore

BOARD_ROWS = 10
ANCESTORS_SHOWN = 4
TREE_ROWS = 60
MAX_INDENT = 8
EPISODE_ROWS = 10
MAX_CHARTS = 8
MAX_LINES = 8

router = APIRouter(default_response_class=HTMLResponse)
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("agentctl.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_templates.globals |= {"formats": formats, "timestamp": timestamp, "frame": svg, "API": API}


def render(
    name: str, status: int = 200, headers: Mapping[str, str] | None = None, /, **values: Any
) -> HTMLResponse:
    text = _templates.get_template(name).render(page=name, **values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status, headers)


@router.get("/")
def leaderboard_page(store: TheStore, env: str = "", metric: str = "") -> HTMLResponse:
    objective = read_objective(store, metric or None)
    rankings = rank_settings(store, env or None, PAGE_SIZE if env else BOARD_ROWS, objective)
    measures = measure_keys(entry.metrics for ranking in rankings for entry in ranking.entries)
    return render(
        "leaderboard.html",
        rankings=rankings,
        view=leaderboard,
        env=env,
        metric=metric,
        objective=objective,
        measures=measures,
    )


@router.get("/runs")
def runs_page(request: Request, listing: TheListing, paging: ThePage) -> HTMLResponse:
    choices = {
        "env": sorted(queries.known_values(listing.store, "env")),
        "algo": sorted(queries.known_values(listing.store, "algo")),
        "type": RUN_TYPES,
        "status": STATUSES,
    }
    runs = listing.runs(paging.offset, PAGE_SIZE)
    return render(
        "runs.html",
        runs=runs,
        measures=measure_keys(run.scored_run.metrics for run in runs if run.scored_run),
        links=paging.links(listing.count()),
        listing=listing,
        choices=choices,
        query=request.url.query,
    )


@router.get("/runs/{run}")
def run_page(store: TheStore, found: TheRun) -> HTMLResponse:
    scored = found.evaluation or found
    (root,) = run_forest(store, root_id=found.id)
    tree = list(_rows(_with_ancestors(store, root)))
    episodes = read_episodes(store, scored.id, last=EPISODE_ROWS)
    return render(
        "run.html",
        run=found,
        rewards=[
            shown for shown in (found.evaluation, found) if shown and "mean_reward" in shown.metrics
        ],
        charts=_charts(store, found),
        tree=tree[:TREE_ROWS],
        unshown=len(tree[TREE_ROWS:]),
        scored=scored,
        measures=measure_keys([found.metrics, scored.metrics]),
        episodes=episodes,
        info_keys=listings.info_keys(episodes),
        details=report.details(found),
        files={
            saved.name: {file.name for file in saved.path.glob("*")} for saved in found.checkpoints
        },
    )


@router.get("/docs")
def openapi_page(request: Request) -> HTMLResponse:
    return render("openapi.html", schema=request.app.openapi())


@router.get("/style.css")
def style() -> Response:
    sheet = resources.files("agentctl.web").joinpath("templates", "style.css").read_bytes()
    return Response(sheet, media_type="text/css")


def _charts(store: Store, run: Run) -> list[svg.Chart]:
    by_key = overview_curves(store, run, layout.overview_keys(run), MAX_CHARTS, MAX_LINES)
    charts = (svg.chart(layout.TITLES.get(key, key), curves) for key, curves in by_key.items())
    return [chart for chart in charts if chart]


def _with_ancestors(store: Store, node: Node) -> Node:
    for _ in range(ANCESTORS_SHOWN):
        if above := parent_id(node.run, None):
            node = Node(queries.get_run(store, above), [node])
    return node


def _rows(root: Node) -> Iterator[tuple[int, bool, Run]]:
    """Each run with its depth, and whether it hangs by its model input."""
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        yield min(depth, MAX_INDENT), not node.run.outer_run, node.run
        pending += [(child, depth + 1) for child in reversed(node.children)]
