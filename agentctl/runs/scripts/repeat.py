"""Repeats a script from its stored code: in a new process, and in a copy of its project."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from agentctl.agents.user_code.imports import with_functions
from agentctl.agents.user_code.inputs import FILE
from agentctl.agents.user_code.locations import SCRIPT, module_name
from agentctl.agents.user_code.script_inputs import NO_FOLDER, input_hash
from agentctl.agents.user_code.syntax import SCRIPT_PATH
from agentctl.errors import InputError, RecordingError
from agentctl.runs.code import STORED, checked_choice, refuse_changed_inputs, script_code
from agentctl.runs.labels import Labels
from agentctl.runs.scripts.outer_run import script_facts
from agentctl.runs.scripts.scratch import Scratch
from agentctl.runs.specs import ScriptSpec
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.secrets.names import is_secret
from agentctl.secrets.placeholders import to_run
from agentctl.store.read.queries import get_runs
from agentctl.store.types import Run
from agentctl.store.write.edits import new_run_id
from agentctl.store.write.liveness import mark_lost_runs
from agentctl.system.signals import ECHO_SECONDS, stop_on_signals

_VARIABLE = re.compile(r"\$(\w+)")


def repeat_script(
    workspace: Workspace,
    original: Run,
    spec: ScriptSpec,
    labels: Labels,
    code: str | None,
    remark: Callable[[str], None],
) -> Run:
    """Returns the outer run of the repeat, however that has ended."""
    if original.status == "running":
        raise InputError(f"Run {original.short_id} is still running.")
    require_trust(original, is_given=workspace.trust)
    choice, project = checked_choice(code, STORED), workspace.config.code.project
    spec = replace(spec, script_arguments=list(map(_with_secrets, to_run(spec.script_arguments))))
    files, remarks = script_code(workspace, original, choice)
    if choice == STORED:
        changed = [
            used for used in original.inputs if input_hash(used.role, project) != used.sha256
        ]
        refuse_changed_inputs(original, [used.role for used in changed])
    facts = script_facts(spec, labels)
    roots = original.provenance.get("code_roots", {})
    facts = replace(
        facts, provenance={**facts.provenance, "rerun_of": original.id, "code_roots": roots}
    )
    run_id = new_run_id()
    with tempfile.TemporaryDirectory(prefix="agentctl-rerun-", ignore_cleanup_errors=True) as root:
        scratch = Scratch(Path(root).resolve())
        try:
            inside = _fill(scratch, workspace, original, spec, files)
        except OSError as error:
            raise InputError(f"Cannot copy {error.filename}: {error.strerror}.") from None
        for text in (f"Repeating {original.short_id} in a copy of its folder.", *remarks):
            remark(text)
        request = {"id": run_id, "store": str(workspace.store.folder), "spec": asdict(inside)}
        (file := scratch.root / "request.json").write_text(
            json.dumps(request | {"facts": asdict(facts)})
        )
        status = _wait_for_child(file, scratch.place_of(project / spec.folder))
    mark_lost_runs(workspace.store)
    if not (rerun := get_runs(workspace.store, [run_id], all_metrics=True).get(run_id)):
        raise RecordingError(f"The script's process ended with status {status}, and made no run.")
    return rerun


def _with_secrets(word: str) -> str:
    """Returns an argument with the secrets that its placeholders and variables stand for."""

    def value(found: re.Match[str]) -> str:
        secret = os.environ.get(found[1], "")
        return secret if is_secret(found[1], secret) else found[0]

    return _VARIABLE.sub(value, with_functions(word))


def _fill(
    scratch: Scratch, workspace: Workspace, original: Run, spec: ScriptSpec, files: dict[str, bytes]
) -> ScriptSpec:
    """Puts the project and the code into the copy. Returns the spec with paths that lead there."""
    project, then = workspace.config.code.project, original.created_at
    folder = project / spec.folder
    named = [(used.role, used.role.removeprefix(f"{FILE} ")) for used in original.inputs]
    inputs = [project / path for role, path in named if role != path]
    made = [
        project / role.removeprefix(f"{NO_FOLDER} ")
        for role, _ in named
        if role.startswith(NO_FOLDER)
    ]
    for file in filter(None, [*inputs, workspace.config.file]):
        scratch.add_input(file)
    script, roots = folder / spec.script, original.provenance.get("code_roots", {})
    if Path(roots.get(SCRIPT, "")).name == SCRIPT_PATH != script.name:
        # It was a folder.
        script /= SCRIPT_PATH
    home = folder if spec.is_module else script.parent
    for source in dict.fromkeys([folder, home, project]):
        scratch.copy_as_of(source, then, scratch.place_of(source), without=made)

    # Beside the script, a stored module is found before any other copy.
    for top, root in roots.items():
        if top.isidentifier() and (package := project / root / top).is_dir():
            scratch.copy_as_of(package, then, scratch.place_of(home / top))
    modules = {
        path: content for path, content in files.items() if module_name(path) not in (None, SCRIPT)
    }
    scratch.write(scratch.place_of(home), modules)
    others = {path: content for path, content in files.items() if not module_name(path)}
    scratch.write(scratch.place_of(project), others)
    if SCRIPT_PATH in files:
        scratch.write(scratch.place_of(home), {script.name: files[SCRIPT_PATH]})
    elif not spec.is_module:
        # It is a zip, or `[code] exclude` has kept it out of the store.
        scratch.add_input(script)

    in_project = re.compile(rf"(?<![^=:,]){re.escape(str(project))}(?![^/])")
    copy = str(scratch.place_of(project))
    arguments = [in_project.sub(lambda _: copy, word) for word in spec.script_arguments]
    is_absolute = not spec.is_module and Path(spec.script).is_absolute()
    target = str(scratch.place_of(Path(spec.script))) if is_absolute else spec.script
    return replace(spec, script=target, script_arguments=arguments)


def _wait_for_child(request: Path, folder: Path) -> int:
    command = [sys.executable, "-m", "agentctl.runs.scripts.repeat_child", str(request)]
    variables = os.environ | {"PWD": str(folder)}
    with stop_on_signals() as stop, subprocess.Popen(command, cwd=folder, env=variables) as child:
        while child.poll() is None and not stop.is_signalled():
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
        with suppress(subprocess.TimeoutExpired):
            # A terminal has sent its Ctrl-C to the child too.
            child.wait(5 * ECHO_SECONDS if stop.signal == signal.SIGINT else 0)
        child.terminate()
    return child.returncode
