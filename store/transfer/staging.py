"""Holds the files of arriving runs aside, until the transaction that lists them."""

import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentctl.store.db import disks
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.read.files import ListedFile
from agentctl.store.records.hashes import copy_and_hash
from agentctl.store.transfer.portable import RunExport
from agentctl.store.types import short_id
from agentctl.store.write.liveness import folder_lock

FOLDER_NAME = "incoming"
_DISPLACED = "displaced"


class Staging:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self._placed: list[str] = []

    def copy(self, exports: list[RunExport]) -> None:
        needed = sum(size for export in exports for _, size in export.run.files.values())
        if needed > (free := max(disks.free_bytes(self._folder) - disks.NEARLY_FULL, 0)):
            raise StoreError(
                f"The checkpoints take {needed:,} bytes, and the disk of {self._store.folder} "
                f"has {free:,} free."
            )
        for export in exports:
            for path in export.run.files:
                self._copy_file(export, path)

    def restore(self, export: RunExport, listed: Collection[ListedFile]) -> bool:
        """Puts back the files that the store lists with the same hash, but lacks."""
        folder = self._store.run_folder(export.run.id)
        missing = [
            path
            for path, facts in export.run.files.items()
            if ListedFile(folder / path, *facts) in listed and not (folder / path).exists()
        ]
        for path in missing:
            self._copy_file(export, path)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._folder / export.run.id / path, folder / path)
        return bool(missing)

    def place(self, run_id: str) -> None:
        """Moves a run's staged files into its folder.

        Call it only under the write lock, so that no other import or cleanup is at the same folder.
        """
        target = self._store.run_folder(run_id) / "checkpoints"
        # The store lists no file of this run, but those here may be all that is left of it.
        if target.exists():
            target.rename(self._folder / run_id / _DISPLACED)
        target.parent.mkdir(parents=True, exist_ok=True)
        self._placed.append(run_id)
        (self._folder / run_id / "checkpoints").rename(target)

    @contextmanager
    def rolled_back_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.roll_back()
            raise

    def roll_back(self) -> None:
        while self._placed:
            run_id = self._placed.pop()
            folder, displaced = self._store.run_folder(run_id), self._folder / run_id / _DISPLACED
            if displaced.exists():
                shutil.rmtree(folder / "checkpoints", ignore_errors=True)
                displaced.rename(folder / "checkpoints")
            else:
                shutil.rmtree(folder, ignore_errors=True)

    def _copy_file(self, export: RunExport, path: str) -> None:
        file = self._folder / export.run.id / path
        file.parent.mkdir(parents=True, exist_ok=True)
        with export.files[path]() as source, file.open("wb") as target:
            sha256 = copy_and_hash(source, target)
            if (sha256, target.tell()) != export.run.files[path]:
                name = short_id(export.run.id)
                raise StoreError(f"{path} of run {name} is not the file that the run saved.")
        disks.sync(file)


@contextmanager
def staging(store: Store) -> Iterator[Staging]:
    store.create()
    folder = store.folder / FOLDER_NAME / uuid.uuid4().hex
    try:
        with store.translating_errors():
            folder.mkdir(parents=True)
            with folder_lock(folder):
                yield Staging(store, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
