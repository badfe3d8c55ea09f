"""Publishes runs to another agentctl's server, and pulls them from one.

Only `publish` and `pull` import this module, so that nothing else waits for httpx.
"""

import io
import json
import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TypeVar
from urllib.parse import SplitResult, quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic import BaseModel, ValidationError

from agentctl.errors import InputError
from agentctl.exchange.formats import bundle
from agentctl.exchange.imports import import_bundle
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.omissions import notes_on_absences, notes_on_sending
from agentctl.exchange.protocol import (
    API,
    Delivered,
    Inventory,
    Selection,
    is_loopback,
    scratch_file,
)
from agentctl.store.db.connection import Store
from agentctl.store.read.code import ids_lacking_code, stored_paths
from agentctl.store.transfer.exports import (
    Holding,
    export_runs,
    holdings,
    ids_with_state,
    labels_of,
)
from agentctl.store.transfer.imports import trust_runs
from agentctl.store.transfer.notes import notes_on_labels
from agentctl.store.types import ImportResult, Parts

CONNECT_SECONDS = 30
# The server packs or takes in a whole bundle before it answers.
TRANSFER_SECONDS = 1800
MAX_ANSWER_BYTES = 64 * 10**6
MAX_REFUSAL_BYTES = 10_000
_NO_WEIGHTS = "Left out: the weights. The same command without --no-weights adds them."

Answer = TypeVar("Answer", bound=BaseModel)


class Registry:
    """The client of one `agentctl serve`."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.port != 0 and url.isascii()
        except ValueError:
            is_valid = False
        if not is_valid or not parts.hostname or parts.username or parts.query or parts.fragment:
            raise InputError(f"Name the server as http://HOST:PORT, not as {url!r}.")
        self.url, self._token = url.rstrip("/").removesuffix(API), token
        self._proxy = _proxy_for(parts)
        # The system's certificates, which hold a lab's own. httpx would bring a list of its own.
        self._ssl_context = ssl.create_default_context()

    def publish(
        self, store: Store, run_ids: Sequence[str], parts: Parts
    ) -> tuple[ImportResult, list[str]]:
        """Sends what the server lacks. Also returns the source files that went along."""
        theirs = self._ask(Inventory, "/inventory/", Selection(runs=list(run_ids)))
        lacking = _lacking(holdings(store, run_ids), theirs.runs, parts.weights)
        if parts.weights and parts.state:
            lacking += set(ids_with_state(store, run_ids)) - {*theirs.with_state, *lacking}
        if parts.code:
            ours = ids_lacking_code(store, run_ids)
            lacking = _with_code(lacking, theirs.lacking_code, ours, run_ids)
        result = ImportResult()
        if lacking:
            with scratch_file() as file, file.open("w+b") as stream:
                bundle.pack(export_runs(store, lacking, parts), stream)
                if (size := stream.tell()) > theirs.max_upload:
                    raise InputError(
                        f"These runs take {size:,} bytes, and the server's limit is "
                        f"{theirs.max_upload:,}. Add --no-weights, or raise its --max-size."
                    )
                stream.seek(0)
                result = ImportResult(**self._ask(Delivered, "/bundles/", stream).model_dump())
        unsent = sorted(set(run_ids) - set(lacking))
        result.skipped += unsent
        result.notes += notes_on_labels(labels_of(store, unsent), theirs.labels)
        result.notes += notes_on_sending(store, run_ids, parts)
        result.notes += notes_on_absences(store, lacking, parts)
        if result.imported and not parts.weights:
            result.notes.append(_NO_WEIGHTS)
        return result, stored_paths(store, lacking) if parts.code else []

    def pull(
        self, store: Store, name: str, context: ImportContext, *, weights: bool
    ) -> ImportResult:
        theirs = self._ask(Inventory, f"/inventory/?run={quote(name, errors='replace')}")
        context.notes.extend(theirs.notes)
        lacking = _lacking(theirs.runs, holdings(store, list(theirs.runs)), weights)
        if weights:
            lacking += set(theirs.with_state) - {
                *ids_with_state(store, theirs.with_state),
                *lacking,
            }
        ours = ids_lacking_code(store, theirs.runs)
        lacking = _with_code(lacking, ours, theirs.lacking_code, theirs.runs)
        result = ImportResult(notes=context.notes)
        if lacking:
            with scratch_file() as file:
                with file.open("wb") as stream:
                    selection = Selection(runs=lacking, weights=weights)
                    self._call("/exports/", selection, stream, context.max_size)
                result = import_bundle(store, file, context)
        unsent = sorted(theirs.runs.keys() - set(lacking))
        result.skipped += unsent
        result.notes += notes_on_labels(theirs.labels, labels_of(store, unsent))
        result.notes += notes_on_absences(store, list(theirs.runs), Parts(weights=weights))
        if result.imported and not weights:
            result.notes.append(_NO_WEIGHTS)
        if context.trust and result.skipped:
            with store.writing() as session:
                trust_runs(session, result.skipped)
        return result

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
        """Streams the answer to a GET, or to a POST of `body`, into `answer`."""
        try:
            with self._request(path, body) as response:
                if not response.is_success:
                    raise InputError(f"{self.url} refused: {_reason(response)}")
                if not _copy_within(response, answer, limit):
                    raise InputError(f"{self.url} sends more than {limit:,} bytes, the limit.")
        # The last two are for a proxy that httpx cannot use, and a host that it cannot encode.
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ImportError, ValueError) as error:
            cause = str(error)[:200] or type(error).__name__
            raise InputError(
                f"The connection to {self.url} failed or was cut ({cause}).\n"
                "It is safe to try again: a transfer counts whole or not at all."
            ) from None

    @contextmanager
    def _request(self, path: str, body: Selection | IO[bytes] | None) -> Iterator[httpx.Response]:
        """The response, with its body still to be read. A file is sent as it is read."""
        headers = {"Accept-Encoding": "identity"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        content = body.model_dump_json().encode() if isinstance(body, Selection) else body
        if body is not None:
            is_json = isinstance(body, Selection)
            headers["Content-Type"] = "application/json" if is_json else "application/zip"
        method, url = "GET" if body is None else "POST", self.url + API + path
        with (
            httpx.Client(
                # A redirect would take the token to a host that nobody named.
                follow_redirects=False,
                trust_env=False,
                proxy=self._proxy,
                verify=self._ssl_context,
                timeout=CONNECT_SECONDS if path.startswith("/inventory") else TRANSFER_SECONDS,
            ) as client,
            client.stream(method, url, content=content, headers=headers) as response,
        ):
            yield response


def _proxy_for(server: SplitResult) -> str | None:
    """The proxy that the system sets for this server. Loopback never goes through one.

    httpx's own choice would also take `ALL_PROXY`, and fail on a SOCKS one even if it is not used.
    """
    proxy = getproxies().get(server.scheme)
    if not proxy or is_loopback(server.hostname or "") or proxy_bypass(server.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _copy_within(response: httpx.Response, target: IO[bytes], limit: int) -> bool:
    """Copies the body, unless it has more than `limit` bytes. Returns whether it had no more.

    It is never decompressed: none was asked for, and a small chunk could unpack to gigabytes.
    """
    if int(response.headers.get("Content-Length", 0)) > limit:
        return False
    for chunk in response.iter_raw():
        if response.num_bytes_downloaded > limit:
            return False
        target.write(chunk)
    return True


def _lacking(have: dict[str, Holding], theirs: dict[str, Holding], weights: bool) -> list[str]:
    return [key for key, held in have.items() if held.adds_to(theirs.get(key), weights=weights)]


def _with_code(
    lacking: list[str],
    receiver_lacks: Iterable[str],
    sender_lacks: Iterable[str],
    offered: Iterable[str],
) -> list[str]:
    """Adds the offered runs whose source files only the sender has."""
    wanted = {*lacking, *(set(receiver_lacks) - set(sender_lacks))}
    return [run_id for run_id in offered if run_id in wanted]


def _reason(response: httpx.Response) -> str:
    """Why the server refused, in its own words if it is agentctl's."""
    if place := response.headers.get("Location"):
        return f"it redirects to {place}. Name that server, if you mean it."
    try:
        body = io.BytesIO()
        _copy_within(response, body, MAX_REFUSAL_BYTES)
        return str(json.loads(body.getvalue())["error"])
    except (httpx.HTTPError, LookupError, RecursionError, TypeError, ValueError):
        return f"{response.status_code} {response.reason_phrase}. Is that an agentctl server?"
