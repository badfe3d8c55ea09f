"""Publishes runs to another agentctl's server, and pulls them from one."""

import io
import ipaddress
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib import request
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, ValidationError

from agentctl.errors import InputError
from agentctl.exchange.formats import bundle
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.transfers import import_bundle
from agentctl.store.db.connection import Store
from agentctl.store.transfer.exports import Holding, holdings, parcels
from agentctl.store.transfer.imports import trust_runs
from agentctl.store.transfer.portable import RunId
from agentctl.store.types import ImportResult

API = "/api/v1"
CONNECT_SECONDS = 30
# The server packs or takes in a whole bundle before it answers.
TRANSFER_SECONDS = 1800
MAX_ANSWER_BYTES = 64 * 10**6
_CHUNK = 1 << 20

Answer = TypeVar("Answer", bound=BaseModel)


class Selection(BaseModel):
    runs: list[RunId]
    weights: bool = True


class Inventory(BaseModel):
    """For each run that the server has: when it ended, and how many checkpoints it holds."""

    runs: dict[RunId, Holding]
    max_upload: int
    notes: list[str] = []


class Delivered(BaseModel):
    imported: list[RunId]
    skipped: list[RunId]
    updated: list[RunId]
    notes: list[str]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Registry:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.port != 0 and url.isascii()
        except ValueError:
            is_valid = False
        if not is_valid or not parts.hostname or parts.username or parts.query or parts.fragment:
            raise InputError(f"Name the server as http://HOST:PORT, not as {url!r}.")
        self.url, self._token = url.rstrip("/").removesuffix(API), token
        # No handler follows redirects, which would take the token to a host that nobody named.
        self._opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler({} if is_loopback(parts.hostname) else None),
            request.HTTPHandler(),
            request.HTTPSHandler(),
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def publish(self, store: Store, run_ids: Sequence[str], *, weights: bool) -> ImportResult:
        theirs = self._ask(Inventory, "/inventory/", Selection(runs=list(run_ids)))
        lacking = _lacking(holdings(store, run_ids), theirs.runs, weights)
        receipt = ImportResult()
        if lacking:
            with scratch_file() as file, file.open("w+b") as stream:
                bundle.pack(parcels(store, lacking, weights=weights), stream)
                if (size := stream.tell()) > theirs.max_upload:
                    raise InputError(
                        f"These runs take {size:,} bytes, and the server's limit is "
                        f"{theirs.max_upload:,}. Add --no-weights, or raise its --max-size."
                    )
                stream.seek(0)
                receipt = ImportResult(**self._ask(Delivered, "/bundles/", stream).model_dump())
        receipt.skipped += sorted(set(run_ids) - set(lacking))
        return receipt

    def pull(
        self, store: Store, name: str, reading: ImportContext, *, weights: bool
    ) -> ImportResult:
        theirs = self._ask(Inventory, f"/inventory/?run={quote(name, errors='replace')}")
        reading.notes.extend(theirs.notes)
        lacking = _lacking(theirs.runs, holdings(store, list(theirs.runs)), weights)
        receipt = ImportResult(notes=reading.notes)
        if lacking:
            with scratch_file() as file:
                with file.open("wb") as stream:
                    selection = Selection(runs=lacking, weights=weights)
                    self._call("/exports/", selection, stream, reading.max_size)
                receipt = import_bundle(store, file, reading)
        receipt.skipped += sorted(theirs.runs.keys() - set(lacking))
        if reading.trust and receipt.skipped:
            with store.writing() as session:
                trust_runs(session, receipt.skipped)
        return receipt

    def _ask(
        self, kind: type[Answer], path: str, body: Selection | IO[bytes] | None = None
    ) -> Answer:
        answer = io.BytesIO()
        self._call(path, body, answer, MAX_ANSWER_BYTES)
        try:
            return kind.model_validate_json(answer.getvalue())
        except ValidationError:
            raise InputError(f"{self.url} does not answer as `agentctl serve` does.") from None

    def _call(
        self, path: str, body: Selection | IO[bytes] | None, answer: IO[bytes], limit: int
    ) -> None:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        data: Any = body
        if isinstance(body, Selection):
            data, headers["Content-Type"] = body.model_dump_json().encode(), "application/json"
        elif body:
            headers["Content-Type"] = "application/zip"
            headers["Content-Length"] = str(os.fstat(body.fileno()).st_size)
        seconds = CONNECT_SECONDS if path.startswith("/inventory") else TRANSFER_SECONDS
        call = request.Request(self.url + API + path, data, headers)
        try:
            with self._opener.open(call, timeout=seconds) as response:
                while (response.length or 0) + answer.tell() <= limit:
                    if not (chunk := response.read(_CHUNK)):
                        break
                    answer.write(chunk)
                else:
                    raise InputError(f"{self.url} sends more than {limit:,} bytes, the limit.")
                if response.length:
                    raise ConnectionError(f"{response.length:,} bytes did not arrive")
        except HTTPError as error:
            raise InputError(f"{self.url} refused: {_reason(error)}") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise InputError(
                f"The connection to {self.url} failed or was cut ({str(cause)[:200]}).\n"
                "It is safe to try again: a transfer counts whole or not at all."
            ) from None


def _lacking(have: dict[str, Holding], theirs: dict[str, Holding], weights: bool) -> list[str]:
    return [key for key, held in have.items() if held.adds_to(theirs.get(key), weights=weights)]


def _reason(error: HTTPError) -> str:
    if place := error.headers.get("Location"):
        return f"it redirects to {place}. Name that server, if you mean it."
    try:
        with error:
            return str(json.loads(error.read(10_000))["error"])
    except (OSError, HTTPException, LookupError, TypeError, ValueError):
        return f"{error.code} {error.reason}. Is that an agentctl server?"


@contextmanager
def scratch_file() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="agentctl-") as folder:
            yield Path(folder, "bundle.zip")
    except OSError as error:
        raise InputError(f"Cannot hold the bundle in {tempfile.gettempdir()}: {error}.") from None
