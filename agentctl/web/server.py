"""Puts the routes together behind the access checks, and runs them."""

import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from agentctl import __version__
from agentctl.errors import BAD_INPUT, InputError, UnknownRunError
from agentctl.exchange.protocol import API
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreBusyError
from agentctl.system.signals import stop_on_signals
from agentctl.web.access import Access
from agentctl.web.routes import (
    bundles,
    charts,
    episodes,
    pages,
    rendering,
    results,
    run_pages,
    runs,
)
from agentctl.web.routes.dependencies import Document

SHUTDOWN_SECONDS = 5
_HEADERS = {
    "Content-Security-Policy": (
        # Plotly writes style sheets into the page.
        "default-src 'none'; script-src 'self'; connect-src 'self'; "
        "style-src 'self' 'unsafe-inline'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def make_app(store: Store, access: Access) -> FastAPI:
    app = FastAPI(
        title="agentctl",
        version=__version__,
        # FastAPI's own documentation pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.store, app.state.access = store, access
    for routes in (runs, results, bundles):
        app.include_router(routes.router, prefix=API)
    for routes in (pages, run_pages, charts, episodes, rendering):
        app.include_router(routes.router, include_in_schema=False)
    for kind in (HTTPException, RequestValidationError, *BAD_INPUT):
        app.add_exception_handler(kind, _refusal)

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            access.check_read(request)
            bundles.check_length(request, access)
        except HTTPException as error:
            response = _refusal(request, error)
        else:
            response = await go_on(request)
        response.headers.update(_HEADERS)
        return response

    return app


@contextmanager
def listening(access: Access, port: int) -> Iterator[tuple[socket.socket, str]]:
    """The socket, which takes connections from now on, and its URL."""
    is_v6 = ":" in access.host
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        listener = socket.create_server((access.host, port), family=family)
    except (OSError, TypeError, UnicodeError) as error:
        cause = (
            os.strerror(error.errno or 0)
            if isinstance(error, OSError) and (error.errno or 0) > 0
            else error
        )
        raise InputError(
            f"Cannot listen on {access.host}, port {port}: {cause}. Try another --port or --host."
        ) from None
    host = f"[{access.host}]" if is_v6 else access.host
    host = socket.gethostname() if access.host in ("0.0.0.0", "::") else host
    with listener:
        yield listener, f"http://{host}:{listener.getsockname()[1]}"


def serve(store: Store, access: Access, listener: socket.socket) -> int | None:
    """Serves until it is stopped. Returns the signal that stopped it."""
    config = uvicorn.Config(
        make_app(store, access),
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    # Uvicorn takes the signals over, and sends them again once it has stopped.
    with stop_on_signals(hang_up=False) as stop:
        uvicorn.Server(config).run([listener])
    return stop.signal


def _refusal(request: Request, error: Exception) -> Response:
    status, message, headers = 400, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 422, f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}."
    elif isinstance(error, UnknownRunError | StoreBusyError):
        status = 404 if isinstance(error, UnknownRunError) else 503
    # Where the store lies is nothing that a client needs to know.
    folder = str(request.app.state.store.folder)
    message = message.replace(f"store {folder} ", "store ").replace(folder, "the store")
    if request.scope["path"].startswith((API, "/charts")):
        return Document({"error": message}, status, headers)
    return rendering.render("error.html", status, headers, message=message)
