"""Looks for damage in the database and the files, and for space that could be freed."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import exists
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.store import staging
from agentctl.store.database import Store, read_json
from agentctl.store.errors import DamagedStoreError
from agentctl.store.liveness import LOCK_NAME, is_held
from agentctl.store.records import is_intact
from agentctl.store.tables import ArtifactRow, RunRow
from agentctl.store.values import DISPENSABLE_FILE

# A run's folder is made a moment before the run is listed, or by a worker ahead of its driver.
YOUNG_FOLDER_SECONDS = 600
# Half-written files; whole checkpoints that no run lists; replay buffers that have done their job.
SPARE_KINDS = ("leftover", "unlisted", "buffer")


@dataclass(frozen=True)
class Spare:
    kind: str
    path: Path
    size: int


@dataclass
class Examination:
    run_count: int = 0
    file_count: int = 0
    file_bytes: int = 0
    database_faults: list[str] = field(default_factory=list)
    # The ids of runs whose data no longer matches their record.
    altered_runs: list[str] = field(default_factory=list)
    # Each file with what is wrong with it.
    damaged_files: dict[Path, str] = field(default_factory=dict)
    spares: list[Spare] = field(default_factory=list)
    unused_database_bytes: int = 0

    @property
    def is_healthy(self) -> bool:
        return not (self.database_faults or self.altered_runs or self.damaged_files)


def examine(store: Store) -> Examination:
    found = Examination(database_faults=database_faults(store))
    if found.database_faults:
        return found
    with store.reading() as session:
        for row in session.exec(select(RunRow).execution_options(yield_per=500)):
            found.run_count += 1
            if row.status != "running" and not is_intact(session, row):
                found.altered_runs.append(row.id)
        # A running run replaces its checkpoints as we look.
        files = session.exec(
            select(RunRow.id, ArtifactRow.path, ArtifactRow.sha256, ArtifactRow.size).where(
                ArtifactRow.run == RunRow.number, RunRow.status != "running"
            )
        ).all()
        found.spares = spares(store, session)
        pragma = session.connection().exec_driver_sql
        free_pages = pragma("PRAGMA freelist_count").scalar_one()
        found.unused_database_bytes = free_pages * pragma("PRAGMA page_size").scalar_one()
    for run_id, path, sha256, size in files:
        file = store.run_folder(run_id) / path
        if file.name == DISPENSABLE_FILE and not file.exists():
            continue
        found.file_count += 1
        found.file_bytes += size
        if fault := _file_fault(file, sha256):
            found.damaged_files[file] = fault
    return found


def database_faults(store: Store) -> list[str]:
    try:
        with store.reading() as session:
            pragma = session.connection().exec_driver_sql
            faults = [line for (line,) in pragma("PRAGMA integrity_check(5)") if line != "ok"]
            orphaned = {row[0] for row in pragma("PRAGMA foreign_key_check")}
            # SQLite does not look inside text.
            columns = ("spec", "provenance", "notes", "timers", "source")
            for texts in pragma(f"SELECT {', '.join(columns)} FROM run"):
                for text in texts:
                    read_json(text)
    except DamagedStoreError as error:
        return [error.cause]
    return faults + [f"rows of {table} refer to rows that are gone" for table in sorted(orphaned)]


def spares(store: Store, session: Session) -> list[Spare]:
    statuses = dict(session.exec(select(RunRow.id, RunRow.status)).all())
    listed = {
        store.run_folder(run_id) / path.rpartition("/")[0]
        for run_id, path in session.exec(
            select(RunRow.id, ArtifactRow.path).where(ArtifactRow.run == RunRow.number)
        )
    }
    incoming = (store.folder / staging.FOLDER_NAME).glob("*")
    found = [("leftover", each) for each in incoming if not is_held(each)]
    is_quiet = "running" not in statuses.values()
    # The store may share its folder with a `runs` of the user's own.
    for folder in (store.folder / "runs").glob("[0-9a-f]" * 32):
        if folder.name not in statuses:
            is_settled = is_quiet or time.time() - folder.stat().st_mtime > YOUNG_FOLDER_SECONDS
            if is_settled and not is_held(folder):
                has_weights = any(folder.glob("checkpoints/*/*"))
                found.append(("unlisted" if has_weights else "leftover", folder))
        elif statuses[folder.name] != "running":
            found += [("leftover", each) for each in folder.glob(LOCK_NAME) if not is_held(folder)]
            found += [
                ("leftover" if each.name.endswith(".partial") else "unlisted", each)
                for each in folder.glob("checkpoints/*")
                if each not in listed and not is_held(folder)
            ]
    found += [("buffer", file) for file in _spent_buffers(store, session) if file.exists()]
    return [Spare(kind, path, _size(path)) for kind, path in found]


def _spent_buffers(store: Store, session: Session) -> Iterator[Path]:
    """Those of runs whose plan another run has finished."""
    heir = aliased(RunRow)
    is_resumed = exists().where(
        col(heir.model_input_run) == RunRow.id,
        col(heir.status) == "finished",
        col(heir.spec)["resume"].as_boolean(),
    )
    query = select(RunRow.id, ArtifactRow.path).where(
        ArtifactRow.run == RunRow.number,
        col(ArtifactRow.path).endswith(DISPENSABLE_FILE),
        is_resumed,
    )
    return (store.run_folder(run_id) / path for run_id, path in session.exec(query))


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.lstat().st_size for file in files if not file.is_dir())


def _file_fault(file: Path, sha256: str) -> str | None:
    try:
        with file.open("rb") as stream:
            is_same = hashlib.file_digest(stream, "sha256").hexdigest() == sha256
    except OSError as error:
        return "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
    return None if is_same else "has changed since it was saved"
