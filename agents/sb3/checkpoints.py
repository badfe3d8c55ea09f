"""Writes a checkpoint folder atomically, and reads one back without unpickling anything."""

import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.state.plain_state import from_json, to_json
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.old_weights import under_todays_names
from agentctl.agents.sb3.replay_buffers import buffer_state
from agentctl.agents.sb3.spaces import describe_both
from agentctl.agents.sb3.vecnormalize import as_vecnormalize
from agentctl.agents.specs.env_calls import CURRICULUM, curriculum_in
from agentctl.agents.specs.recipes import ModelInput
from agentctl.secrets.names import is_secret_name
from agentctl.secrets.placeholders import variables_in
from agentctl.secrets.withholding import withheld

# From format 2 on, a checkpoint of several policies has a folder for each.
FORMAT = 2
MANIFEST = "manifest.json"
MODEL = "model.zip"
_POLICY_ENTRY = "policy.pth"
CONNECTORS = "connectors.npz"
VECNORMALIZE = "vecnormalize.pkl"
METRICS = "metrics.json"
REPLAY_BUFFER = "replay_buffer.npz"
RESUME = "resume.json"
# `latest` holds the files of the `best` of its moment under this prefix, as hard links.
BEST_PREFIX = "best."
# A file in the checkpoint's folder, or in a policy's.
_FILE_PATH = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")

FileHashes = dict[str, tuple[str, int]]


class PolicyParts(NamedTuple):
    """A model with its connectors. With several agents, it has a name, and plays `agents`."""

    model: Any
    pipelines: Pipelines
    name: str = ""
    agents: tuple[str, ...] = ()


def weights_digest(*weights: Mapping[str, Any]) -> str:
    """SHA-256 of the tensors of some policies, in their order."""
    digest = hashlib.sha256()
    for tensor in (tensor for tensors in weights for tensor in tensors.values()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def read_tensors(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a zip's state dicts by attribute name, and its lone tensors."""
    # SB3 loads with `weights_only`.
    with _refusing_pickles(file), file.open("rb") as stream:
        _, state_dicts, variables = load_from_zip_file(stream, load_data=False, device="cpu")
    weights = _policy_weights(file, state_dicts.get("policy"))
    return {**state_dicts, "policy": weights}, variables or {}


def read_weights(file: Path) -> Mapping[str, Any]:
    """Returns the weights of a zip's policy. Its optimizers would take twice as long again."""
    weights = None
    with _refusing_pickles(file), zipfile.ZipFile(file) as archive:
        if _POLICY_ENTRY in archive.namelist():
            with archive.open(_POLICY_ENTRY) as stream:
                weights = torch.load(stream, map_location="cpu", weights_only=True)
    return _policy_weights(file, weights)


@contextmanager
def _refusing_pickles(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Torch's own message would advise loading the file unsafely.
        raise SpecError(f"{file} holds something other than plain tensors.") from error


def _policy_weights(file: Path, weights: Any) -> Mapping[str, Any]:
    if weights is None:
        raise SpecError(f"{file} holds no policy.")
    return under_todays_names(weights)


def manifest_text(
    step: int, pipelines: Pipelines, attributes: Mapping[str, Any], hashes: Mapping[str, str]
) -> str:
    """The manifest as JSON. `attributes` are the SB3 model's, and `hashes` the other files'."""
    return _manifest(step, _description(pipelines, attributes), hashes)


def _manifest(step: int, description: Mapping[str, Any], hashes: Mapping[str, str]) -> str:
    return json.dumps({"format": FORMAT, "step": step, **description, "files": hashes}, indent=2)


def _description(pipelines: Pipelines, attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "spaces": describe_both(pipelines.observation_space, pipelines.action_space),
        "counters": {name: attributes[name] for name in internals.COUNTERS if name in attributes},
    }


def _manifest_of(policies: Sequence[PolicyParts], hashes: Mapping[str, str]) -> str:
    first, step = policies[0], policies[0].model.num_timesteps
    if not first.name:
        return manifest_text(step, first.pipelines, vars(first.model), hashes)
    described = {
        name: {"agents": agents, **_description(pipelines, vars(model))}
        for model, pipelines, name, agents in policies
    }
    return _manifest(step, {"policies": described}, hashes)


def write_checkpoint(
    folder: Path,
    policies: Sequence[PolicyParts],
    metrics_state: Mapping[str, Any],
    *,
    with_buffer: bool,
    resume_state: Mapping[str, Any] | None = None,
    best_folder: Path | None = None,
    same_model: Path | None = None,
    curriculum: Sequence[str] = (),
) -> FileHashes:
    """Writes the folder, and returns each file's SHA-256 and size.

    The manifest's hash stands for the whole folder. The store waits for the disk before it lists
    the files, so that the training does not have to. `same_model` is a checkpoint whose model is
    this one, and is quicker to copy than to save again.
    """
    with _drafting(folder) as draft:
        for policy in policies:
            copy_from = same_model and same_model / policy.name
            _write_policy(draft / policy.name, policy, copy_from, with_buffer=with_buffer)
        (draft / METRICS).write_text(json.dumps(metrics_state))
        if curriculum:
            (draft / CURRICULUM).write_text(json.dumps(list(curriculum)))
        if resume_state:
            (draft / RESUME).write_text(to_json(resume_state))
        if best_folder:
            for name in _files_in(best_folder):
                _link(best_folder / name, draft / f"{BEST_PREFIX}{name}")
        files = _hashes_in(draft)
        hashes = {name: sha256 for name, (sha256, _) in files.items()}
        (draft / MANIFEST).write_text(_manifest_of(policies, hashes))
        files[MANIFEST] = _hash_and_size(draft / MANIFEST)
    return files


def _write_policy(
    folder: Path, policy: PolicyParts, same_model: Path | None, *, with_buffer: bool
) -> None:
    model, pipelines = policy.model, policy.pipelines
    folder.mkdir(exist_ok=True)
    # A worker on a cluster deletes what it has sent.
    if same_model and same_model.exists():
        shutil.copyfile(same_model / MODEL, folder / MODEL)
    else:
        save_model(model, folder / MODEL)
    if connector_state := pipelines.state():
        np.savez(folder / CONNECTORS, allow_pickle=False, **connector_state)
    if vecnormalize := as_vecnormalize(pipelines):
        vecnormalize.save(str(folder / VECNORMALIZE))
    if with_buffer:
        np.savez(folder / REPLAY_BUFFER, allow_pickle=False, **buffer_state(model.replay_buffer))


def save_model(model: Any, target: Path | IO[bytes]) -> None:
    """Saves SB3's zip, with placeholders for the secrets among the model's settings."""
    attributes = vars(model)
    settings = {
        name: value
        for name, value in attributes.items()
        if name.endswith("_kwargs") or is_secret_name(name)
    }
    public = withheld({"hyperparameters": settings})["hyperparameters"]
    attributes.update({name: value for name, value in public.items() if variables_in(value)})
    try:
        with internals.optimizers_without_compiler():
            model.save(target)
    finally:
        attributes.update(settings)


def _files_in(folder: Path) -> list[str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return [file.relative_to(folder).as_posix() for file in files]


def _hashes_in(folder: Path) -> FileHashes:
    return {name: _hash_and_size(folder / name) for name in _files_in(folder)}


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
    target.parent.mkdir(exist_ok=True)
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
            if not _FILE_PATH.fullmatch(name):
                raise SpecError(f"The checkpoint {folder} names a file outside itself: {name!r}.")
            is_left_behind = name.endswith(RESUME) and not (folder / name).exists()
            # The buffer can be gigabytes, and only a resume needs it.
            if Path(name).name != REPLAY_BUFFER and not is_left_behind:
                _verify(folder / name, file_sha256)
        return cls(folder, manifest)

    @classmethod
    def of_input(cls, source: ModelInput | None, folder: Path | None) -> "SavedCheckpoint | None":
        """A job's model input, if it has one."""
        return cls.open(folder, source.sha256) if source and folder else None

    def policies(self) -> dict[str, "SavedCheckpoint"]:
        """Each policy by name, as a checkpoint of its own. A lone model counts as one."""
        if "policies" not in self.manifest:
            return {"model": self}
        found = {}
        for name, described in self.manifest["policies"].items():
            files = {
                path.removeprefix(f"{name}/"): sha256
                for path, sha256 in self.manifest["files"].items()
                if path.startswith(f"{name}/")
            }
            if MODEL not in files:
                raise SpecError(f"The checkpoint {self.folder} lacks its policy {name!r}.")
            manifest = {**described, "step": self.manifest["step"], "files": files}
            found[name] = SavedCheckpoint(self.folder / name, manifest)
        return found

    @property
    def spaces(self) -> dict[str, str]:
        self._require_one_model()
        return dict(self.manifest["spaces"])

    def _require_one_model(self) -> None:
        if "policies" in self.manifest:
            raise SpecError("That model was trained on several agents, and needs a PettingZoo env.")

    @cached_property
    def tensors(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self._require_one_model()
        return read_tensors(self.folder / MODEL)

    @cached_property
    def weights(self) -> Mapping[str, Any]:
        """The policy's weights, which are all that acting needs of `tensors`."""
        self._require_one_model()
        return read_weights(self.folder / MODEL)

    def connector_state(self) -> dict[str, np.ndarray]:
        if CONNECTORS not in self.manifest["files"]:
            return {}
        with np.load(self.folder / CONNECTORS, allow_pickle=False) as arrays:
            return dict(arrays)

    def metrics_state(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / METRICS).read_text()))

    def curriculum(self) -> tuple[str, ...]:
        """Returns the calls that make of the run's env the task that callbacks had come to."""
        return curriculum_in(self.folder) if CURRICULUM in self.manifest["files"] else ()

    @cached_property
    def resume_state(self) -> dict[str, Any] | None:
        """What an exact resume needs. Only `latest` has it, and it travels only if asked."""
        if RESUME not in self.manifest["files"] or not (self.folder / RESUME).exists():
            return None
        try:
            return dict(from_json((self.folder / RESUME).read_bytes()))
        except (ValueError, TypeError, RecursionError):
            raise SpecError(f"{self.folder / RESUME} is not what agentctl writes.") from None

    def copy_best(self, folder: Path) -> FileHashes:
        """Writes the `best` that this checkpoint holds as a checkpoint of its own."""
        with _drafting(folder) as draft:
            for name in self.manifest["files"]:
                own = name.removeprefix(BEST_PREFIX)
                if own != name and _FILE_PATH.fullmatch(own):
                    _link(self.folder / name, draft / own)
            return _hashes_in(draft)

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
