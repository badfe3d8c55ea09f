"""The files that the database lists, and whether they are still as they were saved."""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import ArtifactRow, CheckpointRow, RunRow
from agentctl.store.records.hashes import file_hash
from agentctl.store.types import DISPENSABLE_FILE


class ListedFile(NamedTuple):
    path: Path
    # None for a checkpoint's folder whose files the database has lost.
    sha256: str | None
    size: int

    def fault(self) -> str | None:
        if self.sha256 is None:
            return "has no files on record"
        try:
            is_same = file_hash(self.path) == self.sha256
        except OSError as error:
            return "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
        return None if is_same else "has changed since it was saved"


def listed_files(store: Store, session: Session, runs: ColumnElement[bool]) -> list[ListedFile]:
    """The files of these runs, less the replay buffers that were deleted to free space."""
    artifacts = select(RunRow.id, ArtifactRow.path, ArtifactRow.sha256, ArtifactRow.size)
    files = [
        ListedFile(store.run_folder(run_id) / path, sha256, size)
        for run_id, path, sha256, size in session.exec(
            artifacts.where(ArtifactRow.run == RunRow.number, runs)
        )
    ]
    bare = listed_folders(store, session, runs) - {file.path.parent for file in files}
    files += [ListedFile(folder, None, 0) for folder in sorted(bare)]
    return [file for file in files if file.path.name != DISPENSABLE_FILE or file.path.exists()]


def listed_folders(store: Store, session: Session, runs: ColumnElement[bool]) -> set[Path]:
    query = select(RunRow.id, col(CheckpointRow.folder)).where(CheckpointRow.run == RunRow.number)
    return {
        store.run_folder(run_id) / folder
        for run_id, folder in session.exec(query.where(runs))
        if folder
    }
