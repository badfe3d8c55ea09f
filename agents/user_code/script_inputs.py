"""Hears which files and environment variables a script reads, and which folders it makes."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from agentctl.agents.specs.stored import identifier
from agentctl.agents.user_code import audit
from agentctl.agents.user_code.file_hashes import files_hash
from agentctl.agents.user_code.inputs import (
    FILE,
    MISSING,
    VARIABLE,
    file_input,
    is_file,
    variable_input,
)

# A folder that the script has made, and so expects not to find.
NO_FOLDER = "no folder"
# The hash of what is not there.
ABSENT = identifier(None)
# A dataset of single images would otherwise be a row for each.
MAX_INPUTS = 1000


def input_hash(name: str, project: Path) -> str:
    """Returns today's hash of a script's input, such as `file prices.csv` or `variable SCALE`."""
    kind, _, subject = name.partition(" ")
    if kind == VARIABLE:
        return identifier(os.environ.get(subject))
    with suppress(OSError):
        if kind == FILE:
            return files_hash({"": project / subject})
    return ABSENT


def as_shown(inputs: Mapping[str, str]) -> dict[str, str]:
    """Returns the files and variables among a script's inputs, in the form of an env's."""
    return {
        name: MISSING if digest == ABSENT else digest
        for name, digest in inputs.items()
        if not name.startswith(NO_FOLDER)
    }


class ScriptInputs:
    """The hash of each input by its name, taken when the script first reads it."""

    def __init__(self, project: Path, store: Path, is_own: Callable[[str], bool]) -> None:
        self.found: dict[str, str] = {}
        self._project, self._store, self._is_own = project, store, is_own
        self._began = time.time()
        self._seen: set[tuple[str, str]] = set()
        self._made: list[Path] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        # SB3 makes folders for the script, in calls that pass through agentctl.
        with audit.listening(self._is_own, self._hear), audit.listening(bool, self._hear_folder):
            yield

    def _hear(self, kind: str, subject: str) -> None:
        # Whatever this raised would be raised in the script.
        with suppress(OSError, ValueError):
            if kind in (audit.READ, audit.DATABASE):
                self._hear_file(Path(os.path.abspath(subject)))  # noqa: PTH100
            elif kind in (audit.VARIABLE, audit.SET_VARIABLE) and self._is_new(VARIABLE, subject):
                # One that the script sets before it reads it is no input.
                is_read = kind == audit.VARIABLE
                if is_read and variable_input(subject):
                    self._add(f"{VARIABLE} {subject}")
                if all((VARIABLE, name) in self._seen for name in os.environ):
                    # A copy of all variables reads none in particular.
                    self.found = {k: v for k, v in self.found.items() if not k.startswith(VARIABLE)}

    def _hear_file(self, path: Path) -> None:
        if not (self._is_new(FILE, str(path)) and is_file(path) and file_input(path)):
            return
        if path.stat().st_mtime < self._began and not path.is_relative_to(self._store):
            self._add(f"{FILE} {self._name_of(path)}")

    def _hear_folder(self, kind: str, subject: str) -> None:
        with suppress(OSError, ValueError):
            if kind != audit.MAKE_FOLDER or os.path.lexists(subject):
                return
            path = Path(os.path.abspath(subject))  # noqa: PTH100
            is_in_project = path.is_relative_to(self._project) and path.name != "__pycache__"
            if is_in_project and not any(map(path.is_relative_to, [self._store, *self._made])):
                self._made.append(path)
                self._add(f"{NO_FOLDER} {self._name_of(path)}")

    def _is_new(self, kind: str, subject: str) -> bool:
        is_new = (kind, subject) not in self._seen and len(self.found) < MAX_INPUTS
        if is_new:
            self._seen.add((kind, subject))
        return is_new

    def _name_of(self, path: Path) -> str:
        is_inside = path.is_relative_to(self._project)
        return (path.relative_to(self._project) if is_inside else path).as_posix()

    def _add(self, name: str) -> None:
        if name.isprintable():
            self.found[name] = input_hash(name, self._project)


@contextmanager
def sparing_files_outside(*folders: Path) -> Iterator[None]:
    """A block in which Python code cannot change or delete a file of the user's elsewhere."""
    began = time.time()

    def spare(kind: str, subject: str) -> None:
        if kind not in (audit.WRITE, audit.MOVE):
            return
        path = Path(os.path.realpath(subject))
        is_elsewhere = is_file(path) and not any(map(path.is_relative_to, folders))
        if is_elsewhere and path.stat().st_mtime < began and file_input(path):
            raise PermissionError(f"A rerun changes no file of yours, and so not {path}.")

    with audit.listening(bool, spare):
        yield
