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
    key, is_it = (number, checkpoint.name), "WHERE run = ? AND name = ?"
    replaced = execute(f"SELECT step, sha256, folder FROM checkpoint {is_it}", key).first()
    loaded_it = "WHERE model_input_run = ? AND input_sha256 = ?"
    users = (
        f"SELECT 1 FROM run {loaded_it} UNION ALL "
        "SELECT 1 FROM input WHERE source_run = ? AND sha256 = ?"
    )
    if replaced and execute(users, (run.id, replaced.sha256) * 2).first():
        # Another run's reward traces back to these weights, so they stay, named by their step.
        name = f"{checkpoint.name}-{replaced.step}"
        execute(f"UPDATE checkpoint SET name = ? {is_it}", (name, *key))
        execute(
            f"UPDATE run SET input_checkpoint = ? {loaded_it} AND input_checkpoint = ?",
            (name, run.id, replaced.sha256, checkpoint.name),
        )
        replaced = None
    elif replaced:
        execute(f"DELETE FROM checkpoint {is_it}", key)

    folder = checkpoint.path.relative_to(run_folder).as_posix()
    hashes = checkpoint.sha256, checkpoint.weights_sha256
    counts = checkpoint.training_step_count, checkpoint.training_episode_count
    execute(
        "INSERT INTO checkpoint (run, name, step, folder, sha256, weights_sha256,"
        " training_step_count, training_episode_count) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*key, checkpoint.step, folder, *hashes, *counts),
    )
    for path, sha256, size in artifacts:
        execute(
            "INSERT OR REPLACE INTO artifact (run, path, sha256, size) VALUES (?, ?, ?, ?)",
            (number, path.relative_to(run_folder).as_posix(), sha256, size),
        )

    if not (replaced and replaced.folder):
        return None
    old: str = replaced.folder
    if execute("SELECT 1 FROM checkpoint WHERE run = ? AND folder = ?", (number, old)).first():
        return None
    execute("DELETE FROM artifact WHERE run = ? AND instr(path, ?) = 1", (number, f"{old}/"))
    return run_folder / old
