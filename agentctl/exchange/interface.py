"""What a module that imports a format offers. `formats/table.py` lists the modules."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from agentctl.errors import InputError
from agentctl.exchange.validation import faults_as_input_errors
from agentctl.store.transfer.portable import RunExport

MAX_UNPACKED_BYTES = 50 * 10**9
# What `--vecnormalize` takes in place of a file.
NO_STATISTICS = "none"


@dataclass(frozen=True)
class GivenSettings:
    """What the user says about a plain SB3 model, since its zip does not."""

    env: str | None = None
    # Those of a training, by their keys.
    settings: Mapping[str, Any] = field(default_factory=dict)
    vecnormalize: str | None = None
    # False if they are those of an evaluation, and so say nothing of the training.
    is_of_training: bool = True

    def __bool__(self) -> bool:
        return bool(self.env or self.settings or self.vecnormalize)


@dataclass(frozen=True)
class LeftOut:
    path: str
    reason: str


@dataclass(frozen=True)
class ImportContext:
    """One import, as a reader sees it."""

    trust: bool = False
    max_size: int = MAX_UNPACKED_BYTES
    # What the user should know.
    notes: list[str] = field(default_factory=list)
    # For what has to stay open until the runs have been imported.
    resources: ExitStack = field(default_factory=ExitStack)
    given: GivenSettings = field(default_factory=GivenSettings)
    left_out: list[LeftOut] = field(default_factory=list)

    @contextmanager
    def leaving_out(self, path: object) -> Iterator[None]:
        """Guards the reading of one run of many: if that fails, it is noted and skipped."""
        try:
            with faults_as_input_errors(path):
                yield
        except InputError as error:
            self.left_out.append(LeftOut(str(path), str(error)))

    def require_trust(self, names: Sequence[str]) -> None:
        if names and not self.trust:
            raise InputError(
                f"It needs {', '.join(names)}. If you trust that, import it again with --trust."
            )


class Reader(Protocol):
    """A module that imports runs. Every import loads it, so it imports heavy libraries late."""

    def recognises(self, path: Path) -> bool:
        """Whether the file or folder is of this format, and not merely a zip or a text.

        Every reader that says so gets to read it, since a folder can hold several formats.
        """

    def read(self, path: Path, context: ImportContext) -> list[RunExport]:
        """The runs at `path`. It changes nothing there, and runs nothing unless it is trusted."""


@runtime_checkable
class Diagnoser(Protocol):
    """What a reader may offer too, for a file that no reader recognises."""

    def diagnose(self, file: Path, context: ImportContext) -> None:
        """Raises InputError if it can tell what is wrong with the file, such as being cut short."""


def own_file(folder: Path, file: Path) -> Path:
    """Returns the file, if it is a plain file inside the folder.

    A link in a stranger's folder could draw the user's own files into the store.
    """
    homes = [folder.resolve()]
    # Hugging Face's cache keeps a snapshot's files as links to the blobs beside it.
    if homes[0].parent.name == "snapshots":
        homes.append(homes[0].parents[1] / "blobs")
    if not (any(map(file.resolve().is_relative_to, homes)) and file.is_file()):
        raise InputError(f"{file} is not a plain file inside {folder}. Put a copy in its place.")
    return file
