"""What a module that imports a format offers. `formats/table.py` lists the modules."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from agentctl.errors import InputError
from agentctl.store.transfer.portable import RunExport

MAX_UNPACKED_BYTES = 50 * 10**9


@dataclass(frozen=True)
class ImportContext:
    """One import, as a reader sees it."""

    trust: bool = False
    max_size: int = MAX_UNPACKED_BYTES
    # What the user should know.
    notes: list[str] = field(default_factory=list)
    # For what has to stay open until the runs have been imported.
    resources: ExitStack = field(default_factory=ExitStack)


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
    if not (file.resolve().is_relative_to(folder.resolve()) and file.is_file()):
        raise InputError(f"{file} is not a plain file inside {folder}. Put a copy in its place.")
    return file
