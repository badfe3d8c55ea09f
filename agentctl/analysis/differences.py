"""What differs between two runs, or between a run and the working folder."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.recipes import kernels_name
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.syntax import fingerprint
from agentctl.analysis.reproduction import other_kernels
from agentctl.errors import InputError
from agentctl.runs.code import todays_code
from agentctl.runs.specs import spec_of
from agentctl.runs.workspace import Workspace
from agentctl.store.read.code import read_code
from agentctl.store.records.hashes import bytes_hash
from agentctl.store.types import Run, short_id
from agentctl.system.provenance import library_versions

Pairs = Mapping[str, tuple[Any, Any]]


@dataclass(frozen=True)
class FileChange:
    path: str
    # `added`, `removed`, `changed`, or `reformatted` if what it does is the same.
    change: str
    # A unified diff. Empty if the file is not text, or a side came without its content.
    diff: str


@dataclass(frozen=True)
class Differences:
    """Each key has its value in `first` and in `second`, which is None for the working folder."""

    first: str
    second: str | None
    settings: Pairs
    versions: Pairs
    code: list[FileChange]
    notes: list[str]


def differences(workspace: Workspace, first: Run, second: Run | None) -> Differences:
    then, versions = read_code(workspace.store, first), first.provenance.get("versions", {})
    if second:
        hashes, now = second.code, read_code(workspace.store, second)
        settings = _differing(_settings(first), _settings(second))
        other_versions = second.provenance.get("versions", {})
    else:
        now = todays_code(workspace, first, with_new=True)
        hashes, settings = {path: bytes_hash(content) for path, content in now.items()}, {}
        other_versions = library_versions(versions) if versions else {}
    labels = first.short_id, second.short_id if second else "working folder"
    changes = [
        _file_change(
            path, (path in first.code, path in hashes), (then.get(path), now.get(path)), labels
        )
        for path in sorted({*first.code, *hashes})
        if first.code.get(path) != hashes.get(path)
    ]
    notes = [
        f"Run {run.short_id} came without the contents of its files."
        for run, contents in ((first, then), (second, now))
        if run and run.code.keys() - contents.keys()
    ]
    notes += [
        f"Run {run.short_id} has no stored code." for run in (first, second) if run and not run.code
    ]
    kernels = other_kernels(first, second) if second else {}
    if kernels:
        names = " and ".join(map(kernels_name, kernels["kernels"]))
        notes.append(f"They ran on {names}, which round differently.")
    versions = {**_differing(versions, other_versions), **kernels}
    return Differences(first.id, second.id if second else None, settings, versions, changes, notes)


def _settings(run: Run) -> dict[str, Any]:
    """A run's settings as one flat table."""
    spec = spec_of(run)
    if spec is None:
        if not run.source:
            raise InputError(f"Run {run.short_id} is a group. Name a run inside it.")
        return _flat({"env": run.env, "algo": run.algo, **run.source.get("settings", {})})
    settings = {
        "env": spec.environment.id,
        **(settings_of(spec.agent) if spec.agent else {}),
        **settings_of(spec),
    }
    if not isinstance(spec, TrainSpec):
        settings |= {"stochastic": not spec.protocol.deterministic, "baseline": spec.baseline}
    if source := spec.model_input:
        settings["from"] = f"{short_id(source.run)}@{source.checkpoint}"
    return _flat(settings)


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> Pairs:
    pairs = {key: (first.get(key), second.get(key)) for key in {**first, **second}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _file_change(
    path: str,
    is_listed: tuple[bool, bool],
    contents: tuple[bytes | None, bytes | None],
    labels: tuple[str, str],
) -> FileChange:
    change = "changed" if all(is_listed) else "removed" if is_listed[0] else "added"
    then, now = (
        content if listed else b"" for listed, content in zip(is_listed, contents, strict=True)
    )
    if then is None or now is None:
        return FileChange(path, change, "")
    if change == "changed" and fingerprint(path, then) == fingerprint(path, now):
        change = "reformatted"
    if b"\0" in then + now:
        return FileChange(path, change, "")
    before, after = (content.decode("utf-8-sig", "replace").splitlines() for content in (then, now))
    lines = difflib.unified_diff(before, after, path, path, *labels, lineterm="")
    return FileChange(path, change, "\n".join(lines))
