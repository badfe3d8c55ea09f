"""Runs a script or a module as this process's main program, just as `python` would."""

import builtins
import logging
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from agentctl.agents.user_code.locations import SCRIPT

# In a checkout, `agents/` may be reached beside the package, and not inside it.
_OUR_FOLDERS = tuple(
    f"{folder}{os.sep}" for folder in (*sys.modules["agentctl"].__path__, Path(__file__).parents[1])
)


def prepare(target: str, arguments: Sequence[str], *, is_module: bool) -> None:
    """Gives the process the `__main__`, the arguments and the import path of `python TARGET`."""
    main = sys.modules[SCRIPT] = ModuleType(SCRIPT)
    vars(main).update(__builtins__=builtins, __annotations__={}, __loader__=BuiltinImporter)
    if "__mp_main__" in sys.modules:
        # It is multiprocessing's name for the script, in what workers send back.
        sys.modules["__mp_main__"] = main
    sys.argv = ["-m" if is_module else target, *arguments]
    file = str(Path.cwd() / target)
    if is_module:
        first = str(Path.cwd())
    elif holds_modules(target):
        first = file
    else:
        first = str(Path(file).resolve().parent)
        vars(main).update(__file__=file, __cached__=None, __loader__=SourceFileLoader(SCRIPT, file))
    if not sys.flags.safe_path:
        sys.path[0] = first
    elif first == file:
        sys.path.insert(0, first)
    if sys.path[0] == first:
        _forget_shadowed_modules(first)
    # The script's logging would otherwise show what these do for agentctl.
    for library in ("filelock", "numba"):
        logging.getLogger(library).setLevel(logging.INFO)


def _forget_shadowed_modules(folder: str) -> None:
    """Lets the script import its own `statistics.py`, though agentctl has loaded Python's."""
    for name in [name for name in sys.modules if "." not in name and name != "agentctl"]:
        loaded, own = (
            getattr(sys.modules[name], "__spec__", None),
            PathFinder.find_spec(name, [folder]),
        )
        if loaded and own and own.origin and loaded.has_location and own.origin != loaded.origin:
            for key in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[key]


def holds_modules(target: str) -> bool:
    """Whether it is a folder or a zip, of which Python runs the `__main__.py`."""
    return pkgutil.get_importer(target) is not None


def run(target: str, source: bytes | None, *, is_module: bool) -> None:
    """Runs what `prepare` was given. `source` is that of a plain script."""
    if source is None:
        # Python itself calls this. The public functions would put the old `__main__` back.
        start = runpy._run_module_as_main  # type: ignore[attr-defined]  # noqa: SLF001
        start(target if is_module else SCRIPT, alter_argv=is_module)
    else:
        main = sys.modules[SCRIPT]
        exec(compile(source, main.__file__ or "", "exec", dont_inherit=True), vars(main))  # noqa: S102


def exit_status(error: SystemExit) -> int:
    """Returns the status with which Python exits for it."""
    return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)


def hide_our_frames(error: BaseException) -> None:
    """Takes agentctl out of the traceback of an exception that is about to end the process.

    Python then reports it and exits as ever, which after Ctrl-C is by the signal.
    """
    pending, seen = [error], set()
    while pending:
        if id(cause := pending.pop()) not in seen:
            seen.add(id(cause))
            cause.__traceback__ = _without_our_frames(cause.__traceback__)
            pending += filter(None, (cause.__cause__, cause.__context__))
            pending += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
    hook, traceback = sys.excepthook, error.__traceback__

    def report(kind: type[BaseException], value: BaseException, _: TracebackType | None) -> None:
        # On its way out, the exception has passed through more of our frames.
        sys.excepthook, sys.last_traceback = hook, traceback
        hook(kind, value.with_traceback(traceback), traceback)

    sys.excepthook = report


def remind_of_interrupt() -> None:
    """Has Python exit by SIGINT, as it does after a Ctrl-C that nothing has caught.

    It forgets that whenever source text runs to its end, as for each dataclass that is defined.
    """
    with suppress(KeyboardInterrupt):
        exec("raise KeyboardInterrupt")  # noqa: S102


def _without_our_frames(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(_OUR_FOLDERS):
            kept.append(entry)
        entry = entry.tb_next
    for earlier in reversed(kept):
        entry = TracebackType(entry, earlier.tb_frame, earlier.tb_lasti, earlier.tb_lineno)
    return entry
