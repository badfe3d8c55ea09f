"""What a driver and its workers say to each other. Only the driver touches the store."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agentctl.agents.events import Event
from agentctl.agents.processes import Died
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import Spec
from agentctl.agents.user_code.snapshots import Snapshot
from agentctl.config import settings


@dataclass(frozen=True)
class Pool:
    """Where the workers are, and until when. Without `jobs`, there is one for each core."""

    jobs: int | None = None
    ray: str | None = None
    # On the clock of `time.monotonic`.
    deadline: float = math.inf

    @classmethod
    def from_flags(cls, jobs: str | int | None, ray: str | None, deadline: float) -> "Pool":
        given = settings.flag_layer({"jobs": jobs}, settings.POOL).values
        return cls(given.get("jobs"), ray, deadline)


@dataclass(frozen=True)
class Assignment:
    """A job for a worker. `checkpoint` is its model input's folder, and `folder` its own."""

    run_id: str
    spec: Spec
    checkpoint: Path | None
    # The folders of its further inputs, by their hashes.
    inputs: Mapping[str, Path]
    folder: Path
    # The user's code as it was when the experiment began.
    code: Snapshot


@dataclass(frozen=True)
class Ready:
    """The worker can take an assignment."""


@dataclass(frozen=True)
class Started:
    placement: Placement
    provenance: Mapping[str, object]


@dataclass(frozen=True)
class Ended:
    status: str
    error: str | None = None


Message = Ready | Started | Event | Ended | Died


class Worker(Protocol):
    def assign(self, assignment: Assignment) -> None: ...

    def ask_to_stop(self, run_id: str) -> None: ...


class Executor(Protocol):
    @property
    def size(self) -> int:
        """The most workers to have at once."""

    @property
    def attempts(self) -> int:
        """How often to start a job whose worker dies."""

    def start_worker(self) -> Worker: ...

    def receive(self, seconds: float) -> list[tuple[Worker, Message]]:
        """Whatever has arrived, waiting at most `seconds` for the first of it."""

    def close(self) -> None:
        """Ends all workers, busy or not."""
