"""Writes a checkpoint folder atomically, and reads one back without unpickling anything."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import load_from_zip_file

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.plain_state import from_json, to_json
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.old_weights import under_todays_names
from agentctl.agents.sb3.replay_buffers import buffer_state
from agentctl.agents.sb3.spaces import describe_both
from agentctl.agents.sb3.vecnormalize import as_vecnormalize

FORMAT = 1
MANIFEST = "manifest.json"
MODEL = "model.zip"
CONNECTORS = "connectors.npz"
VECNORMALIZE = "vecnormalize.pkl"
METRICS = "metrics.json"
REPLAY_BUFFER = "replay_buffer.npz"
RESUME = "resume.json"
# `latest` holds the files of the `best` of its moment under this prefix, as hard links.
BEST_PREFIX = "best."

FileHashes = dict[str, tuple[str, int]]


def weights_digest(weights: Mapping[str, Any]) -> str:
    """SHA-256 of a policy's tensors, in their order."""
    digest = hashlib.sha256()
    for tensor in weights.values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def read_tensors(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A zip's state dicts by attribute name, and its lone tensors. SB3 uses `weights_only`."""
    try:
        with file.open("rb") as stream:
            _, state_dicts, variables = load_from_zip_file(stream, load_data=False, device="cpu")
    except Exception as error:
        # Torch's own message would advise loading the file unsafely.
        raise SpecError(f"{file} holds something other than plain tensors.") from error
    if "policy" not in state_dicts:
        raise SpecError(f"{file} holds no policy.")
    weights: Any = state_dicts["policy"]
    return {**state_dicts, "policy": under_todays_names(weights)}, variables or {}


def manifest_text(
    step: int, pipelines: Pipelines, attributes: Mapping[str, Any], hashes: Mapping[str, str]
) -> str:
    """The manifest as JSON. `attributes` are the SB3 model's, and `hashes` the other files'."""
    manifest = {
        "format": FORMAT,
        "step": step,
        "spaces": describe_both(pipelines.observation_space, pipelines.action_space),
        "counters": {name: attributes[name] for name in internals.COUNTERS if name in attributes},
        "files": hashes,
    }
    return json.dumps(manifest, indent=2)


def write_checkpoint(
    folder: Path,
    model: Any,
    pipelines: Pipelines,
    metrics_state: Mapping[str, Any],
    *,
    with_buffer: bool,
    resume_state: Mapping[str, Any] | None = None,
    best_folder: Path | None = None,
    same_model: Path | None = None,
) -> FileHashes:
    """Writes the folder, and returns each file's SHA-256 and size.

    The manifest's hash stands for the whole folder. The store waits for the disk before it lists
    the files, so that the training does not have to. `same_model` is a checkpoint whose model is
    this one, and is quicker to copy than to save again.
    """
    with _drafting(folder) as draft:
        # A worker on a cluster deletes what it has sent.
        if same_model and same_model.exists():
            shutil.copyfile(same_model / MODEL, draft / MODEL)
        else:
            with internals.optimizers_without_compiler():
                model.save(draft / MODEL)
        if connector_state := pipelines.state():
            np.savez(draft / CONNECTORS, allow_pickle=False, **connector_state)
        if vecnormalize := as_vecnormalize(pipelines):
            vecnormalize.save(str(draft / VECNORMALIZE))
        if with_buffer:
            np.savez(draft / REPLAY_BUFFER, allow_pickle=False, **buffer_state(model.replay_buffer))
        (draft / METRICS).write_text(json.dumps(metrics_state))
        if resume_state:
            (draft / RESUME).write_text(to_json(resume_state))
        for file in best_folder.iterdir() if best_folder else ():
            _link(file, draft / f"{BEST_PREFIX}{file.name}")
        files = {file.name: _hash_and_size(file) for file in sorted(draft.iterdir())}
        hashes = {name: sha256 for name, (sha256, _) in files.items()}
        (draft / MANIFEST).write_text(
            manifest_text(model.num_timesteps, pipelines, vars(model), hashes)
        )
        files[MANIFEST] = _hash_and_size(draft / MANIFEST)
    return files


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    """A folder to fill, which takes the name of `folder` once it is whole."""
    draft = folder.with_name(f".{folder.name}.partial")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.rename(folder)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


@dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint whose files were found to be those that were written."""

    folder: Path
    manifest: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Path, sha256: str) -> "SavedCheckpoint":
        _verify(folder / MANIFEST, sha256)
        manifest = json.loads((folder / MANIFEST).read_text())
        if manifest["format"] > FORMAT:
            raise SpecError(f"{folder} was written by a newer agentctl. Upgrade agentctl.")
        for name, file_sha256 in manifest["files"].items():
            if Path(name).name != name:
                raise SpecError(f"The checkpoint {folder} names a file outside itself: {name!r}.")
            # The buffer can be gigabytes, and only a resume needs it.
            if name != REPLAY_BUFFER:
                _verify(folder / name, file_sha256)
        return cls(folder, manifest)

    @cached_property
    def tensors(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return read_tensors(self.folder / MODEL)

    def connector_state(self) -> dict[str, np.ndarray]:
        if CONNECTORS not in self.manifest["files"]:
            return {}
        with np.load(self.folder / CONNECTORS, allow_pickle=False) as arrays:
            return dict(arrays)

    def metrics_state(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / METRICS).read_text()))

    @cached_property
    def resume_state(self) -> dict[str, Any] | None:
        """What an exact resume needs. Only `latest` has it, and not an early version's."""
        if RESUME not in self.manifest["files"]:
            return None
        try:
            return dict(from_json((self.folder / RESUME).read_bytes()))
        except (ValueError, TypeError, RecursionError):
            raise SpecError(f"{self.folder / RESUME} is not what agentctl writes.") from None

    def copy_best(self, folder: Path) -> FileHashes:
        """Writes the `best` that this checkpoint holds as a checkpoint of its own."""
        with _drafting(folder) as draft:
            for name in (MANIFEST, MODEL, METRICS, CONNECTORS, VECNORMALIZE):
                if BEST_PREFIX + name in self.manifest["files"]:
                    _link(self.folder / (BEST_PREFIX + name), draft / name)
            return {file.name: _hash_and_size(file) for file in sorted(draft.iterdir())}

    @property
    def has_replay_buffer(self) -> bool:
        return REPLAY_BUFFER in self.manifest["files"] and (self.folder / REPLAY_BUFFER).exists()

    def replay_buffer(self) -> np.lib.npyio.NpzFile | None:
        """The buffer's arrays, or None if it was not saved, or was since deleted to free space."""
        file = self.folder / REPLAY_BUFFER
        if not self.has_replay_buffer:
            return None
        _verify(file, self.manifest["files"][REPLAY_BUFFER])
        arrays: np.lib.npyio.NpzFile = np.load(file, allow_pickle=False)
        return arrays


def _verify(file: Path, sha256: str) -> None:
    fix = "Restore it from a copy, or pick another --checkpoint."
    try:
        with file.open("rb") as stream:
            found = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        problem = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
        raise SpecError(f"The checkpoint is damaged: {file} {problem}.\n{fix}") from None
    if found != sha256:
        raise SpecError(f"The checkpoint is damaged: {file} has changed since it was saved.\n{fix}")


def _hash_and_size(file: Path) -> tuple[str, int]:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest(), stream.tell()
