"""Chooses between the code that a run has stored and today's, and says how the two differ."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agentctl.agents.errors import SpecError, listed, unknown_choice
from agentctl.agents.specs.training import (
    Spec,
    TrainSpec,
    all_inputs,
    files_of_envs,
    inputs_of_envs,
)
from agentctl.agents.user_code.imports import import_module
from agentctl.agents.user_code.inputs import changed_inputs, on_disk
from agentctl.agents.user_code.locations import SCRIPT, module_name
from agentctl.agents.user_code.scope import Scope
from agentctl.agents.user_code.script_inputs import as_shown, input_hash
from agentctl.agents.user_code.snapshots import CodeRules, Snapshot, todays_files, write_files
from agentctl.agents.user_code.syntax import SCRIPT_PATH, fingerprint, registers
from agentctl.errors import InputError
from agentctl.runs.specs import script_inputs, spec_of
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.read.code import read_code
from agentctl.store.records.hashes import bytes_hash
from agentctl.store.types import Run

STORED, CURRENT = "stored", "current"
_USING_STORED = "Using its stored code; --code current uses today's."
_USING_CURRENT = "Using today's code; --code stored uses the run's."


def checked_choice(choice: str | None, default: str) -> str:
    if choice not in (None, STORED, CURRENT):
        raise unknown_choice("--code", choice or "", (STORED, CURRENT))
    return choice or default


def default_for_resume(run: Run) -> str:
    """Stored code, unless the run has failed: its owner has then just fixed that."""
    return CURRENT if run.status == "failed" else STORED


@contextmanager
def using_code(
    workspace: Workspace, run: Run, choice: str, *, repeats: bool = False
) -> Iterator[list[str]]:
    """Makes the workspace use a run's stored code or today's. Yields what to tell the user.

    A command that `repeats` the run, or goes on with it, needs its inputs for its stored code.
    """
    stored, today = read_code(workspace.store, run), todays_code(workspace, run)
    changed = changed_files(run.code, stored, today)
    since = _changes_in_words(run, changed, today)
    uses_stored = choice == STORED and bool(run.code)
    workspace.use_code(_snapshot(workspace, run, stored, today) if uses_stored else None)
    other_inputs = inputs_changed_since(workspace, run)
    if repeats and choice == STORED:
        refuse_changed_inputs(run, other_inputs)
    what = _reader_of(spec, other_inputs) if other_inputs and (spec := spec_of(run)) else ""
    on_inputs = [f"{_since(run, other_inputs)} That makes it another {what}."] * bool(other_inputs)
    for text in on_inputs:
        workspace.warn(text)
    if uses_stored:
        remark = f"{since} {_USING_STORED}"
    else:
        remark = f"{since} {_USING_CURRENT}"
        if changed:
            workspace.warn(f"{since} Today's code is used.")
    try:
        if run.is_trusted or workspace.trust:
            _register_env(run, stored if uses_stored else today)
        yield [remark, *on_inputs] if changed else on_inputs
    except SpecError as error:
        if uses_stored and isinstance(error.__cause__, ModuleNotFoundError):
            hint = "If that is a module which [code] exclude kept out, put a copy in this folder."
        elif not uses_stored and stored.keys() - today.keys():
            hint = "To use the code that is stored with the run, add --code stored."
        else:
            raise
        raise InputError(f"{error}\n{hint}") from None


def script_code(workspace: Workspace, run: Run, choice: str) -> tuple[dict[str, bytes], list[str]]:
    """Returns the files with which to repeat a script, stored or today's, and remarks on them."""
    stored, today = read_code(workspace.store, run), todays_code(workspace, run, with_new=True)
    changed = changed_files(run.code, stored, today)
    since = _changes_in_words(run, changed, today)
    if choice == STORED:
        files = dict(_snapshot(workspace, run, stored, today).files)
        return files, [f"{since} {_USING_STORED}"] * bool(changed)
    if SCRIPT_PATH in run.code.keys() - today.keys():
        raise InputError(f"The script of run {run.short_id} is not here. Drop --code current.")
    return today, [f"{since} {_USING_CURRENT}"] * bool(changed)


def todays_inputs(workspace: Workspace, run: Run) -> Mapping[str, str]:
    """Returns today's hashes of a run's inputs, but not of a stranger's, which names any."""
    spec, of_script = spec_of(run), script_inputs(run)
    inputs = all_inputs(spec) if spec else as_shown(of_script)
    if not (run.is_trusted or workspace.trust):
        return inputs
    if of_script:
        return as_shown({name: input_hash(name, workspace.config.code.project) for name in inputs})
    return on_disk(inputs, _rules_for(workspace, run))


def inputs_changed_since(workspace: Workspace, run: Run) -> list[str]:
    spec = spec_of(run)
    return changed_inputs(all_inputs(spec), todays_inputs(workspace, run)) if spec else []


def refuse_changed_inputs(run: Run, names: Sequence[str]) -> None:
    """Raises if there are any: only their hashes are stored, so no copy can stand in for them."""
    if names:
        raise InputError(
            f"{_since(run, names)} Put that back, or add --code current to go by today's."
        )


def _reader_of(spec: Spec, inputs: Sequence[str]) -> str:
    """Says what these inputs belong to. Those of a training's envs can differ from its test's."""
    if inputs_of_envs(spec).keys().isdisjoint(inputs):
        return "baseline"
    if not isinstance(spec, TrainSpec):
        return "env"
    others = spec.other_envs
    envs = {"training": spec.environment, "validation": others.validation, "test": others.test}
    roles = [role for role, env in envs.items() if env and not env.inputs.keys().isdisjoint(inputs)]
    return "env" if len(roles) == len(spec.envs) else f"{' and '.join(roles)} env"


def _since(run: Run, names: Sequence[str]) -> str:
    return f"Changed since run {run.short_id}: {listed(names)}."


def _register_env(run: Run, files: Mapping[str, bytes]) -> None:
    """Imports what registers a bare id, as the program that made the run had."""
    for path, source in files.items():
        name = module_name(path)
        if run.env and name and name != SCRIPT and registers(run.env, source):
            import_module(name)


def _changes_in_words(run: Run, changed: Sequence[str], today: Mapping[str, bytes]) -> str:
    # A script is stored under the name of its module, which its author never gave it.
    names = {SCRIPT_PATH: run.provenance.get("code_roots", {}).get(SCRIPT, SCRIPT_PATH)}
    edited = [names.get(path, path) for path in changed if path in today]
    missing = [names.get(path, path) for path in changed if path not in today]
    sentences = [_since(run, edited)] if edited else []
    if missing:
        sentences.append(f"Used by run {run.short_id}, and not found here: {listed(missing)}.")
    return " ".join(sentences)


def unknown_code_remarks(run: Run, spec: Spec) -> list[str]:
    """Says so if a run uses the user's own code, and is from before that was stored."""
    before = spec_of(run)
    if run.code or not before or before.environment.id != spec.environment.id:
        return []
    has_own_env = spec.environment.code and spec.environment.wrappers == before.environment.wrappers
    if has_own_env or (spec.agent and spec.agent.code and spec.RUN_TYPE == "evaluate"):
        return [f"Run {run.short_id} has no stored code, so today's counts as other code."]
    return []


def files_changed_since(workspace: Workspace, run: Run) -> list[str]:
    return changed_files(run.code, read_code(workspace.store, run), todays_code(workspace, run))


def todays_code(workspace: Workspace, run: Run, *, with_new: bool = False) -> dict[str, bytes]:
    """Today's contents of a run's files, and `with_new` of the modules that they now import too."""
    workspace.add_user_folders()
    scope = Scope(workspace.config.code)
    files = todays_files(run.code, _rules_for(workspace, run))
    contents = {path: scope.read(path, file) for path, file in files.items()}
    if with_new:
        scope.closure(filter(None, map(module_name, files)))
    return scope.files if with_new else contents


def check_out(store: Store, run: Run, folder: Path) -> list[str]:
    """Writes a run's files, unless one would replace another. Returns their paths."""
    files = read_code(store, run)
    if not run.code:
        raise InputError(f"Run {run.short_id} has no stored code.")
    if len(files) < len(run.code):
        raise InputError(f"Run {run.short_id} came without its code. Import it again, with that.")
    try:
        new = {
            path: content for path, content in files.items() if not _holds(folder / path, content)
        }
        if in_the_way := [path for path in new if _is_blocked(folder, path)]:
            raise InputError(
                f"{folder} has another {listed(in_the_way)} already. Name an empty folder."
            )
    except OSError as error:
        raise InputError(f"Cannot use {error.filename}: {error.strerror}.") from None
    write_files(folder, new)
    return sorted(files)


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def _is_blocked(folder: Path, path: str) -> bool:
    """Whether something is in the way of a new file, or a link would lead it out of the folder."""
    parents = [folder / parent for parent in Path(path).parents[:-1]]
    is_misled = any(place.is_symlink() or place.is_file() for place in parents)
    return is_misled or os.path.lexists(folder / path)


def changed_files(
    hashes: Mapping[str, str], then: Mapping[str, bytes], now: Mapping[str, bytes]
) -> list[str]:
    """The paths whose code does something else now, or is gone. `then` may lack contents."""

    def is_same(path: str) -> bool:
        if path in then and then[path] != now[path]:
            return fingerprint(path, then[path]) == fingerprint(path, now[path])
        return bytes_hash(now[path]) == hashes[path]

    return [path for path in sorted(hashes) if path not in now or not is_same(path)]


def _snapshot(
    workspace: Workspace, run: Run, stored: Mapping[str, bytes], today: Mapping[str, bytes]
) -> Snapshot:
    # Whatever its spec names: a stored file could stand in for any module.
    require_trust(run, is_given=workspace.trust, names=[f"its code ({listed(run.code)})"])
    absent = {path: sha256 for path, sha256 in run.code.items() if path not in stored}
    if lacking := changed_files(absent, {}, today):
        raise InputError(
            f"Run {run.short_id} came without its code, and this folder has no equal copy of "
            f"{listed(lacking)}.\nImport it again with its code, or add --code current."
        )
    spec = spec_of(run)
    files = {path: stored[path] if path in stored else today[path] for path in run.code}
    includes = files_of_envs(spec) if spec else [p for p in files if not p.endswith(".py")]
    rules = _rules_for(workspace, run)
    for path, file in todays_files(files.keys() - set(includes), rules).items():
        # It has been excluded since.
        if rules.excludes(path, file):
            del files[path]
    return Snapshot(files, includes, rules)


def _rules_for(workspace: Workspace, run: Run) -> CodeRules:
    """With the folders in which the run found modules. An untrusted run could name any."""
    rules = workspace.config.code
    roots = run.provenance.get("code_roots", {}) if run.is_trusted or workspace.trust else {}
    return replace(
        rules, roots={name: (rules.project / root).resolve() for name, root in roots.items()}
    )
