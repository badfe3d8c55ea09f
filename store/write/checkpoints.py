"""Keeps the list of a run's checkpoints, and says which folders are no longer needed."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sqlmodel import Session

from agentctl.store.db import disks
from agentctl.store.db.tables import RunRow
from agentctl.store.types import Artifact, Checkpoint


def sync_checkpoint(checkpoint: Checkpoint, artifacts: Sequence[Artifact]) -> None:
    """Waits until the disk has the files, so that a power cut leaves no row without them."""
    files = [file.path for file in artifacts]
    folders = dict.fromkeys([*(file.parent for file in files), checkpoint.path])
    for path in (*files, *folders, checkpoint.path.parent):
        # What someone has deleted meanwhile is reported when it is needed.
        with suppress(FileNotFoundError):
            disks.sync(path)


def register_checkpoint(
    session: Session,
    run: RunRow,
    run_folder: Path,
    checkpoint: Checkpoint,
    artifacts: Sequence[Artifact],
) -> Path | None:
    """Lists a checkpoint and its files, in the place of any of the same name.

    Returns the folder that this one replaces, to be removed once the change is committed.
    """
    # Plain SQL, since the ORM's 5 ms for each checkpoint show in a run of a second.
    execute, number = session.connection().exec_driver_sql, run.number
    replaced = _unlist(session, run, checkpoint.name)
    folder = checkpoint.path.relative_to(run_folder).as_posix()
    hashes = checkpoint.sha256, checkpoint.weights_sha256
    counts = checkpoint.training_step_count, checkpoint.training_episode_count
    execute(
        "INSERT INTO checkpoint (run, name, step, folder, sha256, weights_sha256,"
        " training_step_count, training_episode_count) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (number, checkpoint.name, checkpoint.step, folder, *hashes, *counts),
    )
    for path, sha256, size in artifacts:
        execute(
            "INSERT OR REPLACE INTO artifact (run, path, sha256, size) VALUES (?, ?, ?, ?)",
            (number, path.relative_to(run_folder).as_posix(), sha256, size),
        )
    return _unused(session, run, run_folder, replaced)


def unlist_all(session: Session, run: RunRow, run_folder: Path) -> list[Path | None]:
    """Takes all of a run's checkpoints off its list, and returns the folders to remove."""
    execute = session.connection().exec_driver_sql
    names = execute("SELECT name FROM checkpoint WHERE run = ?", (run.number,)).scalars().all()
    return [_unused(session, run, run_folder, _unlist(session, run, name)) for name in names]


def _unlist(session: Session, run: RunRow, name: str) -> str | None:
    """Frees a name, and returns the folder of the checkpoint that had it, if that is now gone."""
    execute = session.connection().exec_driver_sql
    key, is_it = (run.number, name), "WHERE run = ? AND name = ?"
    old = execute(f"SELECT step, sha256, folder FROM checkpoint {is_it}", key).first()
    if not old:
        return None
    loaded_it = "WHERE model_input_run = ? AND input_sha256 = ?"
    users = (
        f"SELECT 1 FROM run {loaded_it} UNION ALL "
        "SELECT 1 FROM input WHERE source_run = ? AND sha256 = ?"
    )
    if not execute(users, (run.id, old.sha256) * 2).first():
        execute(f"DELETE FROM checkpoint {is_it}", key)
        folder: str | None = old.folder
        return folder
    # Another run's reward traces back to these weights, so they stay, named by their step.
    new_name = f"{name}-{old.step}"
    execute(f"UPDATE checkpoint SET name = ? {is_it}", (new_name, *key))
    execute(
        f"UPDATE run SET input_checkpoint = ? {loaded_it} AND input_checkpoint = ?",
        (new_name, run.id, old.sha256, name),
    )
    return None


def _unused(session: Session, run: RunRow, run_folder: Path, folder: str | None) -> Path | None:
    """Forgets the files of a folder that no checkpoint has any more, and returns its path."""
    execute, number = session.connection().exec_driver_sql, run.number
    is_listed = "SELECT 1 FROM checkpoint WHERE run = ? AND folder = ?"
    if not folder or execute(is_listed, (number, folder)).first():
        return None
    execute("DELETE FROM artifact WHERE run = ? AND instr(path, ?) = 1", (number, f"{folder}/"))
    return run_folder / folder
