"""What differs between two runs, or between a run and the working folder."""

import difflib
import shlex
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.recipes import kernels_name
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.syntax import fingerprint
from agentctl.analysis.figures.lines import Line
from agentctl.analysis.grouping.settings import Settings, differing, env_inputs, flattened
from agentctl.analysis.reproduction import other_kernels
from agentctl.errors import InputError
from agentctl.runs.code import todays_code, todays_inputs
from agentctl.runs.specs import script_spec, spec_of
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.read.code import read_code
from agentctl.store.read.lineage import runs_inside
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
    # The hash or version of what else the env depends on, such as `file prices.csv`.
    inputs: Pairs
    code: list[FileChange]
    notes: list[str]


@dataclass(frozen=True)
class CodeVersion:
    """The lines that ran one version of the code, those that ran another, and the changes."""

    before: list[Line]
    after: list[Line]
    changes: list[FileChange]


def differences(workspace: Workspace, first: Run, second: Run | None) -> Differences:
    if second:
        first, second = (_one_seed(workspace.store, run) for run in (first, second))
    then, versions = read_code(workspace.store, first), first.provenance.get("versions", {})
    if second:
        hashes, now = second.code, read_code(workspace.store, second)
        settings = _differing(_settings(first), _settings(second))
        other_versions, inputs = second.provenance.get("versions", {}), env_inputs(second)
    else:
        now = todays_code(workspace, first, with_new=True)
        hashes, settings = {path: bytes_hash(content) for path, content in now.items()}, {}
        other_versions = library_versions(versions) if versions else {}
        inputs = todays_inputs(workspace, first)
    labels = first.short_id, second.short_id if second else "working folder"
    changes = _file_changes((first.code, hashes), (then, now), labels)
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
    second_id, inputs_then = second.id if second else None, env_inputs(first)
    changed = _differing(inputs_then, inputs)
    return Differences(first.id, second_id, settings, versions, changed, changes, notes)


def settings_by_env(lines: Sequence[Line]) -> dict[str | None, list[tuple[Line, Settings]]]:
    """For each env with several lines, those of each line's settings that not all share."""
    by_env: dict[str | None, list[Line]] = {}
    for line in (line for line in lines if line.seeds[0].type != "group"):
        by_env.setdefault(line.env, []).append(line)
    return {
        env: list(zip(own, differing([line.settings for line in own]), strict=True))
        for env, own in by_env.items()
        if len(own) > 1
    }


def code_versions(store: Store, lines: Sequence[Line]) -> list[CodeVersion]:
    """On each env, how each further version of the user's code differs from the first line's."""
    users: dict[str | None, dict[Hashable, list[Line]]] = {}
    for line in lines:
        # Another tool's run has no code to compare.
        if line.seeds[0].type != "group" and not line.seeds[0].source:
            version = frozenset(line.seeds[0].code.items())
            users.setdefault(line.env, {}).setdefault(version, []).append(line)
    found = []
    for first, *others in (list(versions.values()) for versions in users.values()):
        for other in others:
            runs = first[0].seeds[0], other[0].seeds[0]
            contents = read_code(store, runs[0]), read_code(store, runs[1])
            changes = _file_changes((runs[0].code, runs[1].code), contents, ("", ""))
            found.append(CodeVersion(first, other, changes))
    return found


def _one_seed(store: Store, run: Run) -> Run:
    """The run itself, or for a group of one setting's seeds, the lowest of them."""
    if run.type != "group" or script_spec(run):
        return run
    seeds = [inner for inner in runs_inside(store, run.id) if inner.type == "learn"]
    if len({seed.setting_id for seed in seeds}) != 1:
        return run
    return min(seeds, key=lambda seed: seed.seed or 0)


def _file_changes(
    hashes: tuple[Mapping[str, str], Mapping[str, str]],
    contents: tuple[Mapping[str, bytes], Mapping[str, bytes]],
    labels: tuple[str, str],
) -> list[FileChange]:
    (before, after), (then, now) = hashes, contents
    return [
        _file_change(path, (path in before, path in after), (then.get(path), now.get(path)), labels)
        for path in sorted({*before, *after})
        if before.get(path) != after.get(path)
    ]


def _settings(run: Run) -> dict[str, Any]:
    """A run's settings as one flat table."""
    spec = spec_of(run)
    if script := script_spec(run):
        return {"script": shlex.join(script.words), "engine": script.engine}
    if spec is None:
        if not run.source:
            raise InputError(f"Group {run.short_id} is not of one setting. Name a run inside it.")
        return flattened({"env": run.env, "algo": run.algo, **run.source.get("settings", {})})
    settings = {
        "env": spec.environment.id,
        **(settings_of(spec.agent) if spec.agent else {}),
        **settings_of(spec),
    }
    if not isinstance(spec, TrainSpec):
        settings |= {"stochastic": not spec.protocol.deterministic, "baseline": spec.baseline}
        settings["protocol_version"] = spec.protocol.version
    if source := spec.model_input:
        settings["from"] = f"{short_id(source.run)}@{source.checkpoint}"
    return flattened(settings)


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
