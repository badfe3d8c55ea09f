"""Runs a script in this process, and records the command as the outer run of all that it trains."""

import atexit
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from agentctl.agents.errors import describe
from agentctl.agents.user_code import as_main
from agentctl.agents.user_code.locations import SCRIPT
from agentctl.agents.user_code.scope import Scope
from agentctl.agents.user_code.script_inputs import ScriptInputs, sparing_files_outside
from agentctl.agents.user_code.snapshots import CodeRules
from agentctl.agents.user_code.syntax import SCRIPT_PATH, imported_names
from agentctl.errors import InputError
from agentctl.runs.labels import Labels
from agentctl.runs.scripts.requests import Recording
from agentctl.runs.scripts.session import Session, checked_engine, checked_env_engine
from agentctl.runs.specs import ScriptSpec
from agentctl.runs.workspace import Workspace, nest_process_in
from agentctl.secrets.withholding import Withholder
from agentctl.store.db.connection import Store
from agentctl.store.records.hashes import bytes_hash
from agentctl.store.types import EXIT_STATUS, Input, RunFacts, short_id
from agentctl.store.write.edits import add_inputs
from agentctl.store.write.writer import RunWriter
from agentctl.system.provenance import gather_provenance


def plan_script(
    workspace: Workspace,
    target: str,
    arguments: Sequence[str],
    engine: str,
    env_engine: str,
    *,
    is_module: bool,
) -> ScriptSpec:
    """Returns the spec of `python TARGET ARGUMENTS`. Raises if that could not even start."""
    if is_module:
        top = target.partition(".")[0]
        here = [str(Path.cwd())]
        if not (top.isidentifier() and (PathFinder.find_spec(top, here) or find_spec(top))):
            raise InputError(f"There is no module named {target!r}.")
    elif not as_main.holds_modules(target):
        try:
            Path(target).open("rb").close()
        except OSError as error:
            raise InputError(f"Cannot open the script {target}: {error.strerror}.") from None
    folder = Path.cwd().relative_to(workspace.config.code.project).as_posix()
    engines = checked_engine(engine), checked_env_engine(env_engine, engine)
    return ScriptSpec(target, is_module, list(arguments), *engines, folder)


def script_facts(spec: ScriptSpec, labels: Labels) -> RunFacts:
    # The store knows a secret by its option's name. One that a variable holds needs no such name.
    arguments = list(map(Withholder(os.environ).known, spec.script_arguments))
    stored = asdict(replace(spec, script_arguments=arguments))
    return RunFacts(type="group", spec=stored, provenance=gather_provenance(), **asdict(labels))


def say(text: str) -> None:
    """Prints a line on the process's own stderr, whatever the script has made of `sys.stderr`."""
    with suppress(OSError, ValueError):
        if sys.__stderr__:
            print(f"agentctl: {text}", file=sys.__stderr__, flush=True)


class OuterRun:
    """The run of a script. It ends as the process does, after the script's threads and handlers."""

    def __init__(
        self,
        store_folder: Path,
        rules: CodeRules,
        spec: ScriptSpec,
        facts: RunFacts,
        *,
        run_id: str,
        scratch: Path | None = None,
    ) -> None:
        """A rerun has a `scratch`, the only folder in which it may change files."""
        self._scratch = scratch
        self._store, self._spec, self._facts, self._id = Store(store_folder), spec, facts, run_id
        self._project = rules.project
        self._scope = Scope(rules)
        self._inputs = ScriptInputs(self._project, self._store.folder, self._is_own)
        self._has_all_code = True
        self._session: Session | None = None
        self._stored_paths: set[str] = set()
        self._process = os.getpid()
        self._writer: RunWriter | None = None
        self._resources = ExitStack()
        self._exit_status, self._error = 0, ""
        self._was_interrupted = False

    def run(self, on_end: Callable[[], None] = lambda: None) -> None:
        """Runs the script. It returns, raises or exits as the script does."""
        spec, self._on_end = self._spec, on_end
        as_main.prepare(spec.script, spec.script_arguments, is_module=spec.is_module)
        file = getattr(sys.modules[SCRIPT], "__file__", None)
        source = Path(file).read_bytes() if file else None
        try:
            self._open(Path(file) if file else None, source)
        except Exception as error:
            say(f"The script's own run is not recorded. {describe(error)}")
        # The first to be registered is the last to be called.
        atexit.register(self._end)
        recording = Recording(
            store=self._store.folder,
            script_run=self._writer.id if self._writer else "",
            scope=self._scope,
        )
        self._session = Session(
            spec.engine,
            recording,
            say,
            env_engine=spec.env_engine,
            on_run=self._catch_up,
            on_termination=self._terminated,
        )
        self._resources.enter_context(self._inputs.listening())
        if self._scratch:
            self._resources.enter_context(sparing_files_outside(self._scratch, self._store.folder))
        try:
            as_main.run(spec.script, source, is_module=spec.is_module)
        except SystemExit as error:
            self._exit_status = as_main.exit_status(error)
            self._error = "" if isinstance(error.code, int | None) else str(error.code)
            raise
        except BaseException as error:
            as_main.hide_our_frames(error)
            self._was_interrupted = isinstance(error, KeyboardInterrupt)
            self._exit_status = 128 + signal.SIGINT if self._was_interrupted else 1
            self._error = "".join(traceback.format_exception(error))
            raise

    def _open(self, file: Path | None, source: bytes | None) -> None:
        scope, target, roots = self._scope, self._spec.script, {}
        if self._spec.is_module:
            scope.closure([target, f"{target}.{SCRIPT}"])
        elif (file := file or Path(target, SCRIPT_PATH).absolute()).is_file():
            source = file.read_bytes() if source is None else source
            if not scope.rules.excludes(SCRIPT_PATH, file):
                scope.files[SCRIPT_PATH] = source
            roots[SCRIPT] = Path(os.path.relpath(file, self._project)).as_posix()
            scope.closure(imported_names(SCRIPT_PATH, source))
        provenance = {"code_roots": scope.roots() | roots, **self._facts.provenance}
        self._writer = RunWriter(
            self._store, replace(self._facts, provenance=provenance), run_id=self._id
        )
        nest_process_in(self._store, self._writer.id)
        self._catch_up()

    def _is_own(self, module: str) -> bool:
        top = module.partition(".")[0]
        # This runs inside the script's own calls, and any object can pose as a module.
        with suppress(Exception):
            return top == SCRIPT or (top in sys.modules and self._scope.locate(top) is not None)
        return False

    def _catch_up(self) -> None:
        """Stores the modules that the script has imported so far, and what it has read."""
        if not (writer := self._writer):
            return
        scope = self._scope
        names = [name for name in list(sys.modules) if name not in (SCRIPT, "__mp_main__")]
        try:
            scope.closure(filter(self._is_own, names))
        except Exception as error:
            if self._has_all_code:
                self._has_all_code = False
                writer.add_note(f"Not all of its code is stored. {describe(error)}")
        # Under `-m`, that is a second copy of the module.
        skipped = self._stored_paths | ({SCRIPT_PATH} if self._spec.is_module else set())
        files = {path: content for path, content in scope.files.items() if path not in skipped}
        writer.add_code(files)
        self._stored_paths |= files.keys()
        # A script may copy its own source into its logs. That is code, and no input.
        of_code = set(map(bytes_hash, scope.files.values()))
        found = self._inputs.found.items()
        inputs = [Input(name, sha256, None) for name, sha256 in found if sha256 not in of_code]
        add_inputs(self._store, writer.id, inputs)

    def _terminated(self) -> None:
        self._exit_status = 128 + signal.SIGTERM
        self._end()

    def _end(self) -> None:
        self._resources.close()
        if self._writer and os.getpid() == self._process:
            self._end_run(self._writer)
            self._on_end()
        if self._was_interrupted:
            as_main.remind_of_interrupt()

    def _end_run(self, writer: RunWriter) -> None:
        status, error = "finished", None
        if self._exit_status in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            status = "interrupted"
        elif self._exit_status:
            status, error = "failed", self._error or f"It exited with status {self._exit_status}."
        try:
            with closing(self._store), ExitStack() as ending:
                ending.callback(writer.end, status, error)
                writer.add_metrics(0, {EXIT_STATUS: self._exit_status})
                self._catch_up()
        except Exception as failure:
            say(f"Run {short_id(writer.id)} could not be recorded to its end: {describe(failure)}")
        else:
            has_trained = self._session and self._session.run_count
            but = "" if has_trained else ", with no learn in the script's own process"
            say(f"Recorded{but}. See: agentctl runs show {short_id(writer.id)}")
