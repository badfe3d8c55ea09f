"""Keeps the list of a run's checkpoints, and says which folders are no longer needed."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import delete, exists, update
from sqlmodel import Session, col, select

from agentctl.store.db.tables import ArtifactRow, CheckpointRow, RunRow
from agentctl.store.types import Artifact, Checkpoint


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
    number = run.number or 0
    replaced = session.get(CheckpointRow, (number, checkpoint.name))
    if replaced and _is_model_input(session, run, replaced):
        # Another run's reward traces back to these weights, so they stay, named by their step.
        replaced.name = f"{replaced.name}-{replaced.step}"
        users = update(RunRow).where(
            col(RunRow.model_input_run) == run.id,
            col(RunRow.input_sha256) == replaced.sha256,
            col(RunRow.input_checkpoint) == checkpoint.name,
        )
        session.exec(users.values(input_checkpoint=replaced.name))
        replaced = None
    elif replaced:
        session.delete(replaced)
    session.flush()

    session.add(
        CheckpointRow(
            run=number,
            name=checkpoint.name,
            step=checkpoint.step,
            folder=checkpoint.path.relative_to(run_folder).as_posix(),
            sha256=checkpoint.sha256,
            weights_sha256=checkpoint.weights_sha256,
            training_step_count=checkpoint.training_step_count,
            training_episode_count=checkpoint.training_episode_count,
        )
    )
    for path, sha256, size in artifacts:
        relative = path.relative_to(run_folder).as_posix()
        session.merge(ArtifactRow(run=number, path=relative, sha256=sha256, size=size))

    if not (replaced and replaced.folder) or _is_listed(session, number, replaced.folder):
        return None
    inside = col(ArtifactRow.path).startswith(f"{replaced.folder}/", autoescape=True)
    session.exec(delete(ArtifactRow).where(col(ArtifactRow.run) == number, inside))
    return run_folder / replaced.folder


def _is_model_input(session: Session, run: RunRow, checkpoint: CheckpointRow) -> bool:
    loaded_it = exists().where(
        col(RunRow.model_input_run) == run.id, col(RunRow.input_sha256) == checkpoint.sha256
    )
    return bool(session.exec(select(loaded_it)).one())


def _is_listed(session: Session, run: int, folder: str) -> bool:
    query = select(CheckpointRow).where(CheckpointRow.run == run, CheckpointRow.folder == folder)
    return session.exec(query).first() is not None
