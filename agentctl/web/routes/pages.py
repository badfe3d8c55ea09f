"""The pages that list: the leaderboard, the runs, and the API's description."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.objectives import BY_REWARD
from agentctl.analysis.columns import chosen_columns, enclosing
from agentctl.analysis.objectives import read_objective
from agentctl.analysis.results.leaderboard import rank_settings
from agentctl.errors import InputError
from agentctl.runs.filters import TEXT_KEYS
from agentctl.store.db.folding import folded
from agentctl.store.measures import RESULT_RATES, is_result, measure_keys
from agentctl.store.read import queries
from agentctl.store.read.lineage import outer_runs
from agentctl.store.types import RUN_TYPES, STATUSES, Run
from agentctl.views.reports import leaderboard
from agentctl.views.runs import listings
from agentctl.web.routes.dependencies import PAGE_SIZE, Listing, TheListing, TheStore
from agentctl.web.routes.rendering import render

BOARD_ROWS = 10
MAX_MEASURE_COLUMNS = 3
# A list looks for new runs this often, and more often while one of its own is running.
IDLE_REFRESH_SECONDS, REFRESH_SECONDS = 5, 2

router = APIRouter(default_response_class=HTMLResponse)


@router.get("/")
def leaderboard_page(store: TheStore, env: str = "", metric: str = "") -> HTMLResponse:
    env, metric, problem = env.strip(), metric.strip(), ""
    try:
        objective = read_objective(store, metric or None)
    except InputError as error:
        objective, problem = BY_REWARD, str(error)
    rankings = rank_settings(store, env or None, PAGE_SIZE if env else BOARD_ROWS, objective)
    measures = measure_keys(entry.metrics for ranking in rankings for entry in ranking.entries)
    return render(
        "leaderboard.html",
        400 if problem else 200,
        problem=problem,
        rankings=rankings,
        view=leaderboard,
        env=env,
        metric=metric,
        objective=objective,
        measures=measures,
        refresh_seconds=IDLE_REFRESH_SECONDS,
    )


@router.get("/runs")
def runs_page(
    request: Request,
    typed: TheListing,
    page: str = "",
    run: Annotated[list[str] | None, Query()] = None,
) -> HTMLResponse:
    """`run` has the ticked runs. A filter that cannot be read comes back in its form."""
    listing = _trimmed(typed)
    choices = {
        "env": sorted(queries.known_values(listing.store, "env"), key=folded),
        "type": RUN_TYPES,
        "status": STATUSES,
    }
    form = {"request": request, "listing": listing, "choices": choices, "ticked": run or []}
    form["algos"] = queries.recent_algorithms(listing.store)
    try:
        rows = _rows(listing, page.strip())
    except (InputError, SpecError) as error:
        # A run may yet come to have the metric or the name.
        form["refresh_seconds"] = IDLE_REFRESH_SECONDS
        return render("runs.html", 400, problem=str(error), runs=[], measures=[], **form)
    is_live = any(listed.status == "running" for listed in rows["runs"])
    seconds = REFRESH_SECONDS if is_live else IDLE_REFRESH_SECONDS
    return render("runs.html", problem="", refresh_seconds=seconds, **form, **rows)


@router.get("/docs")
def openapi_page(request: Request) -> HTMLResponse:
    return render("openapi.html", schema=request.app.openapi())


def _trimmed(listing: Listing) -> Listing:
    """The filters without the spaces that a phone's keyboard or a paste leaves around them.

    A tag that really ends in a space is found by its own link.
    """
    texts = {key: text.strip() for key, text in vars(listing).items() if isinstance(text, str)}
    tidy = replace(listing, **texts)  # type: ignore[arg-type]
    lists = {key: getattr(listing, key) or [] for key in ("tag", "group_tag")}
    if all(tag == _trimmed_tag(tag) for tags in lists.values() for tag in tags):
        return tidy
    stripped: Any = {key: list(map(_trimmed_tag, tags)) for key, tags in lists.items()}
    try:
        return tidy if tidy.count() else replace(tidy, **stripped)
    except (InputError, SpecError):
        return replace(tidy, **stripped)


def _trimmed_tag(tag: str) -> str:
    return "=".join(part.strip() for part in tag.split("=", 1))


def _rows(listing: Listing, page: str) -> dict[str, Any]:
    if page and not (page.isascii() and page.isdigit() and len(page) < 10):
        raise InputError(f"A page is a whole number, not {page!r}.")
    number = max(int(page or 1), 1)
    runs, count = listing.page((number - 1) * PAGE_SIZE, all_metrics=bool(listing.columns))
    page_count = max(-(-count // PAGE_SIZE), 1)
    if number > page_count:
        return _rows(listing, str(page_count))
    outers = outer_runs(listing.store, runs)
    chosen = chosen_columns(listing.store, runs, [listing.columns], is_page=page_count > 1)
    measures = measure_keys(run.scored_run.metrics for run in runs if run.scored_run)
    return {
        "runs": runs,
        "count": count,
        "number": number,
        "page_count": page_count,
        "owners": {run.id: _owners(run, outers) for run in runs},
        "chosen": {name: list(map(listings.chosen_cell, own)) for name, own in chosen.items()},
        "measures": measures,
        "shown_measures": _shown_measures(measures, listing.sort),
        "text_keys": TEXT_KEYS,
    }


def _shown_measures(measures: list[str], sort: str) -> list[str]:
    """Those that get a column. A game alone has nine rates, of which the wins stand for all."""
    main = [key for key in measures if key == RESULT_RATES[0] or not is_result(key)]
    return [key for key in measures if key in main[:MAX_MEASURE_COLUMNS] or key == sort]


def _owners(run: Run, outers: dict[str, Run]) -> list[Run]:
    return list(enclosing(run, outers))[::-1]
