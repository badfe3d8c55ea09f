"""The API's routes that move bundles, which `publish` and `pull` use."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from agentctl.exchange.exports import select_runs
from agentctl.exchange.formats import bundle
from agentctl.exchange.imports import import_bundle
from agentctl.exchange.interface import MAX_UNPACKED_BYTES, ImportContext
from agentctl.exchange.protocol import API, Delivered, Inventory, Selection, scratch_file
from agentctl.runs.references import find_run
from agentctl.store.db.connection import Store
from agentctl.store.read.code import ids_lacking_code
from agentctl.store.transfer.exports import export_runs, holdings, ids_with_state, labels_of
from agentctl.web.access import Access
from agentctl.web.routes.dependencies import RUN_HELP, TheRun, TheStore

# Room for the ids of 400,000 runs.
MAX_REQUEST_BYTES = 16 * 10**6
_CHUNK = 1 << 20
_UPLOADS = "/bundles/"

router = APIRouter()


def check_length(request: Request, access: Access) -> None:
    """Refuses too long a body before it is read. HTTP ends it at its stated length."""
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "A request has to state its Content-Length.")
    limit = access.max_upload if request.scope["path"] == API + _UPLOADS else MAX_REQUEST_BYTES
    if int(request.headers.get("content-length", 0)) > limit:
        raise HTTPException(413, f"That is more than {limit:,} bytes, the server's limit.")


def _may_write(request: Request) -> None:
    request.app.state.access.check_write(request)


@router.get("/runs/{run}/bundle/", response_class=StreamingResponse)
def run_bundle(
    request: Request,
    store: TheStore,
    found: TheRun,
    weights: Annotated[bool, Query(description="With the checkpoints' files.")] = True,
    code: Annotated[bool, Query(description="With the source files.")] = True,
) -> StreamingResponse:
    """The bundle that `export` would write for this run."""
    selection = Selection(runs=select_runs(store, [found])[0], weights=weights, code=code)
    return _download(request, store, selection, found.short_id)


@router.get("/inventory/")
def lineage(
    request: Request, store: TheStore, run: Annotated[str, Query(description=RUN_HELP)]
) -> Inventory:
    """The runs that travel with a run, so that a client can tell which it lacks."""
    run_ids, notes = select_runs(store, [find_run(store, run)])
    found = _inventory(request, store, run_ids, notes)
    sends_state = request.app.state.access.parts.state
    return found if sends_state else found.model_copy(update={"with_state": []})


@router.post("/exports/", response_class=StreamingResponse)
def export(request: Request, store: TheStore, selection: Selection) -> StreamingResponse:
    """A bundle of exactly the `runs` in the JSON body, less `weights` or `code` if false."""
    here = list(holdings(store, selection.runs))
    return _download(request, store, selection.model_copy(update={"runs": here}), "runs")


@router.post("/inventory/", dependencies=[Depends(_may_write)])
def inventory(request: Request, store: TheStore, selection: Selection) -> Inventory:
    """Which of the `runs` in the JSON body are here, ahead of an upload. It needs the token."""
    return _inventory(request, store, selection.runs, [])


@router.post(_UPLOADS, dependencies=[Depends(_may_write)])
async def upload(request: Request, store: TheStore) -> Delivered:
    """Imports the bundle that is the body, whole or not at all. It needs the token."""
    with scratch_file() as file:
        try:
            with file.open("wb") as stream:
                async for chunk in request.stream():
                    stream.write(chunk)
        except ClientDisconnect:
            raise HTTPException(400, "The upload was cut short.") from None
        context = ImportContext(
            max_size=max(request.app.state.access.max_upload, MAX_UNPACKED_BYTES)
        )
        return Delivered(**asdict(await run_in_threadpool(import_bundle, store, file, context)))


def _inventory(
    request: Request, store: Store, run_ids: Sequence[str], notes: list[str]
) -> Inventory:
    return Inventory(
        runs=holdings(store, run_ids),
        max_upload=request.app.state.access.max_upload,
        notes=notes,
        lacking_code=ids_lacking_code(store, run_ids),
        with_state=ids_with_state(store, run_ids),
        labels=labels_of(store, run_ids),
    )


def _download(request: Request, store: Store, selection: Selection, name: str) -> StreamingResponse:
    """A response with a bundle of these runs.

    It is packed first, so that a fault is a refusal and not a file that ends early.
    """
    parts = replace(request.app.state.access.parts, weights=selection.weights, code=selection.code)
    with ExitStack() as until_packed:
        stream = until_packed.enter_context(tempfile.TemporaryFile())
        bundle.pack(export_runs(store, selection.runs, parts), stream)
        until_packed.pop_all()
    headers = {
        "Content-Length": str(stream.tell()),
        "Content-Disposition": f'attachment; filename="{name}.zip"',
    }

    def chunks() -> Iterator[bytes]:
        with stream:
            stream.seek(0)
            while chunk := stream.read(_CHUNK):
                yield chunk

    return StreamingResponse(chunks(), headers=headers, media_type="application/zip")
