"""What the server and its client share: the API's prefix and messages, and two helpers."""

import ipaddress
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from agentctl.errors import InputError
from agentctl.store.transfer.exports import Holding, Labels
from agentctl.store.transfer.portable import RunId

API = "/api/v1"


class Selection(BaseModel):
    runs: list[RunId]
    weights: bool = True
    code: bool = True


class Inventory(BaseModel):
    """The runs that a server has, each with when it ended and how many checkpoints it holds."""

    runs: dict[RunId, Holding]
    max_upload: int
    notes: list[str] = []
    # Those of the runs that it has without their source files.
    lacking_code: list[RunId] = []
    # Those that it has with their state. To a client that pulls: if it also sends that.
    with_state: list[RunId] = []
    labels: dict[RunId, Labels] = {}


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


@contextmanager
def scratch_file() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="agentctl-") as folder:
            yield Path(folder, "bundle.zip")
    except OSError as error:
        raise InputError(f"Cannot hold the bundle in {tempfile.gettempdir()}: {error}.") from None
