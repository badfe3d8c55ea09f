"""The API's routes that read records and runs."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse

from agentctl.analysis.checks.recorded import recorded_findings
from agentctl.analysis.columns import chosen_columns
from agentctl.analysis.objectives import read_objective
from agentctl.analysis.results.leaderboard import rank_settings
from agentctl.store.read.series import read_episodes, read_series
from agentctl.store.records.bodies import REFERENCE_PREFIX, Body, find_record, page_of_records
from agentctl.store.records.hashes import agentos_hash
from agentctl.store.transfer.exports import sendable_files
from agentctl.system.files import files_in
from agentctl.views import documents
from agentctl.views.reports import leaderboard
from agentctl.views.runs import listings
from agentctl.web.routes.dependencies import (
    PAGE_SIZE,
    Document,
    TheListing,
    ThePage,
    TheRun,
    TheStore,
)
from agentctl.web.routes.results import csv_response

router = APIRouter(default_response_class=Document)


@router.get("/components/")
def components(request: Request, store: TheStore, paging: ThePage) -> Document:
    """The records of ended runs, newest first, as AgentOS lists its components."""
    count, records = page_of_records(store, paging.offset, PAGE_SIZE)
    results = [_component(request, *record) for record in records]
    return Document(paging.links(count) | {"results": results})


@router.get("/components/{identifier}/")
def component(request: Request, store: TheStore, identifier: str) -> Document:
    """One record. A `spec:` reference to any run in the store resolves here."""
    identifier = identifier.removeprefix(REFERENCE_PREFIX)
    if (body := find_record(store, identifier)) is None:
        raise HTTPException(404, "No record has that identifier.")
    return Document(_component(request, identifier, body))


@router.get("/runs/")
def runs(listing: TheListing, paging: ThePage) -> Document:
    """Runs, as `runs list --json` gives them, a page at a time."""
    found, count = listing.page(paging.offset, all_metrics=True)
    chosen = chosen_columns(listing.store, found, [listing.columns], is_page=count > len(found))
    results = listings.run_documents(found, chosen)
    return Document(paging.links(count) | {"results": results})


@router.get("/runs.csv", response_class=Response)
def runs_as_csv(listing: TheListing) -> Response:
    """All runs that pass the filters, as `runs list --csv` gives them."""
    found = listing.runs()
    chosen = chosen_columns(listing.store, found, [listing.columns])
    return csv_response(*listings.run_csv_table(found, chosen))


@router.get("/runs/{run}/")
def run(request: Request, store: TheStore, found: TheRun) -> Document:
    """One run, as `runs show --json` gives it. A checkpoint has a `url` in place of its `path`."""
    document = documents.run_document(found, findings=recorded_findings(store, found))
    for saved in document["checkpoints"]:
        del saved["path"]
        names = {"run": found.id, "sha256": saved["sha256"], "file": "model.zip"}
        saved["url"] = str(request.url_for("checkpoint_file", **names))
    return Document(document)


@router.get("/runs/{run}/series/")
def series(
    store: TheStore,
    found: TheRun,
    key: Annotated[list[str] | None, Query(description="Only this metric. Repeatable.")] = None,
) -> Document:
    """Each metric's `[step, value]` points."""
    return Document(read_series(store, found.id, key))


@router.get("/runs/{run}/episodes/")
def episodes(
    store: TheStore,
    found: TheRun,
    periodic: Annotated[bool, Query(description="Those of periodic evaluations.")] = False,
) -> Document:
    """The run's episodes, oldest first."""
    return Document(
        [vars(episode) for episode in read_episodes(store, found.id, periodic=periodic)]
    )


@router.get("/runs/{run}/checkpoints/{sha256}/{file:path}", response_class=FileResponse)
def checkpoint_file(
    request: Request, store: TheStore, found: TheRun, sha256: str, file: str
) -> FileResponse:
    """A file of a checkpoint, such as `model.zip`. A name such as `latest` can replace its hash."""
    folders = [saved.path for saved in found.checkpoints if sha256 in (saved.sha256, saved.name)]
    paths = [folder / file for folder in folders if file in files_in(folder)]
    if not paths:
        raise HTTPException(404, "The run has no such checkpoint or file.")
    if paths[0] not in sendable_files(store, found.id, request.app.state.access.parts):
        raise HTTPException(403, "That file can hold secrets, so it stays on the server.")
    name = f"{found.short_id}-{folders[0].name}-{file.replace('/', '-')}"
    return FileResponse(
        paths[0],
        media_type="application/octet-stream",
        filename=name,
        headers={"Cache-Control": "no-cache"},
    )


@router.get("/leaderboard/")
def ranking(
    store: TheStore,
    env: Annotated[str, Query(description="Only this env.")] = "",
    metric: Annotated[str, Query(description="Rank by it, as success_rate or info/cost:min.")] = "",
) -> Document:
    """The first page of each board, as `leaderboard --json` gives it."""
    objective = read_objective(store, metric or None)
    return Document(leaderboard.board_rows(rank_settings(store, env or None, PAGE_SIZE, objective)))


def _component(request: Request, identifier: str, body: Body) -> dict[str, Any]:
    link = request.url_for("component", identifier=identifier)
    # A record that is served without a secret that it covers is another record.
    return {"identifier": agentos_hash(body), "identifier_link": str(link), "body": body}
