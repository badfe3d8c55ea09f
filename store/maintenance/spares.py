"""Finds files that could go. Only names that agentctl itself gives are looked at."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy import exists, true
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.store.db.connection import OWN_FOLDERS, Store
from agentctl.store.db.tables import ArtifactRow, RunRow
from agentctl.store.read.files import listed_files, listed_folders
from agentctl.store.read.rows import run_row
from agentctl.store.records.bodies import is_intact
from agentctl.store.transfer import staging
from agentctl.store.types import DISPENSABLE_FILE
from agentctl.store.write.liveness import LOCK_NAME, is_held

# A run's folder is made a moment before the run is listed, or by a worker ahead of its driver.
YOUNG_FOLDER_SECONDS = 600
_CHECKPOINT = re.compile(r"(best|final|latest|step)-\d+")
_DRAFT = re.compile(rf"\.{_CHECKPOINT.pattern}\.partial")

# Half-written files; an intact run's surplus checkpoints; replay buffers that have done their job;
# and weights that may be all that is left of a run.
Kind = Literal["leftover", "unlisted", "buffer", "unknown"]


@dataclass(frozen=True)
class Spare:
    kind: Kind
    path: Path
    size: int


def spares(store: Store, session: Session) -> list[Spare]:
    statuses = dict(session.exec(select(RunRow.id, RunRow.status)).all())
    listed = listed_folders(store, session, true())
    incoming = (store.folder / staging.FOLDER_NAME).glob(OWN_FOLDERS)
    found: list[tuple[Kind, Path]] = [
        ("leftover", entry) for entry in incoming if not is_held(entry)
    ]
    is_quiet = "running" not in statuses.values()
    for folder in (store.folder / "runs").glob(OWN_FOLDERS):
        if statuses.get(folder.name) == "running" or is_held(folder):
            continue
        if folder.name in statuses:
            found += _in_ended_run(store, session, folder, listed)
        elif is_quiet or time.time() - folder.stat().st_mtime > YOUNG_FOLDER_SECONDS:
            has_content = any(file.name != LOCK_NAME for file in _files(folder))
            found.append(("unknown" if has_content else "leftover", folder))
    found += [("buffer", file) for file in _spent_buffers(store, session) if file.exists()]
    return [
        Spare(kind, path, sum(file.lstat().st_size for file in _files(path)))
        for kind, path in found
    ]


def _in_ended_run(
    store: Store, session: Session, folder: Path, listed: set[Path]
) -> Iterator[tuple[Kind, Path]]:
    others = [entry for entry in folder.glob("checkpoints/*") if entry not in listed]
    for entry in (*folder.glob(LOCK_NAME), *others):
        if entry.name == LOCK_NAME or _DRAFT.fullmatch(entry.name):
            yield "leftover", entry
    if whole := [entry for entry in others if _CHECKPOINT.fullmatch(entry.name)]:
        files = listed_files(store, session, col(RunRow.id) == folder.name)
        has_intact_weights = files and not any(file.fault() for file in files)
        is_healthy = has_intact_weights and is_intact(session, run_row(session, folder.name))
        for entry in whole:
            # A database from an older backup knows a run only as far as it had got.
            is_surplus = is_healthy and not entry.name.startswith("final-")
            yield "unlisted" if is_surplus else "unknown", entry


def _spent_buffers(store: Store, session: Session) -> Iterator[Path]:
    """The replay buffers of runs whose plan another run has finished."""
    resumer = aliased(RunRow)
    is_resumed = exists().where(
        col(resumer.model_input_run) == RunRow.id,
        col(resumer.status) == "finished",
        col(resumer.spec)["resume"].as_boolean(),
    )
    query = select(RunRow.id, ArtifactRow.path).where(
        ArtifactRow.run == RunRow.number,
        col(ArtifactRow.path).endswith(DISPENSABLE_FILE),
        is_resumed,
    )
    return (store.run_folder(run_id) / path for run_id, path in session.exec(query))


def _files(path: Path) -> list[Path]:
    return [entry for entry in (path.rglob("*") if path.is_dir() else [path]) if not entry.is_dir()]
