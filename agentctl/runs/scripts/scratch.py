"""A throwaway copy of a project as a script found it, in which a rerun can write as it likes."""

import os
import shutil
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from agentctl.agents.user_code.file_hashes import SETTLING_SECONDS
from agentctl.store.db.connection import DATABASE_NAME

# Of the files that the script was not heard to read, so many are looked at and copied.
MAX_ENTRIES = 5000
MAX_BYTES = 200 * 10**6
# What a folder holds that is a store or a Python installation.
_SIGNS_OF_NO_DATA = (DATABASE_NAME, "pyvenv.cfg", "conda-meta")


class Scratch:
    """A folder that stands for the whole file system, so that `../data` leads to a copy too."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._entries_left, self._bytes_left = MAX_ENTRIES, MAX_BYTES

    def place_of(self, path: Path) -> Path:
        return self.root.joinpath(*Path(os.path.abspath(path)).parts[1:])  # noqa: PTH100

    def copy_as_of(
        self, folder: Path, moment: float, target: Path, *, without: Collection[Path] = ()
    ) -> None:
        """Copies the folders, and the files that are older than `moment`, the nearest first.

        A simulator or a worker process can read a file unheard. Newer files are mostly the
        script's own output, from which it might go on if it found them.
        """
        pending = deque([(folder, target)])
        while pending and self._entries_left > 0:
            source, copy = pending.popleft()
            with suppress(OSError):
                copy.mkdir(parents=True, exist_ok=True)
                for entry in sorted(source.iterdir())[: self._entries_left]:
                    self._entries_left -= 1
                    if entry.is_dir() and entry not in without and _may_hold_data(entry):
                        pending.append((entry, copy / entry.name))
                    elif entry.is_file():
                        self._copy_if_older(entry, copy / entry.name, moment)

    def add_input(self, file: Path) -> None:
        """Copies a file that the script reads. A very large one is linked."""
        place = self.place_of(file)
        if file.is_file() and not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            if file.stat().st_size > MAX_BYTES:
                place.symlink_to(file)
            else:
                shutil.copy2(file, place)

    def write(self, folder: Path, files: Mapping[str, bytes]) -> None:
        """Writes files into a folder of the copy, in place of any that were copied."""
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).unlink(missing_ok=True)
            (folder / path).write_bytes(content)

    def _copy_if_older(self, file: Path, copy: Path, moment: float) -> None:
        with suppress(OSError):
            facts = file.stat()
            # The clock of files lags by some milliseconds.
            is_older = facts.st_mtime < moment - SETTLING_SECONDS
            if is_older and facts.st_size <= self._bytes_left and not copy.exists():
                self._bytes_left -= facts.st_size
                shutil.copy2(file, copy)


def _may_hold_data(folder: Path) -> bool:
    is_litter = folder.name.startswith(".") or folder.name in ("__pycache__", "node_modules")
    return not (is_litter or any(os.path.lexists(folder / sign) for sign in _SIGNS_OF_NO_DATA))
