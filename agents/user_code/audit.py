"""Tells a listener what the user's code does outside Python: its files, variables and programs."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from threading import get_ident
from types import FrameType
from typing import Any

# What the code did. With all but the last comes a path or a variable's name.
READ, WRITE, MOVE, LIST, DATABASE = "read", "write", "move", "list", "database"
MAKE_FOLDER = "make folder"
VARIABLE, SET_VARIABLE, CONNECT = "variable", "set variable", "connect"
EFFECTS = (WRITE, MOVE, SET_VARIABLE, CONNECT)
Listener = Callable[[str, str], None]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_KINDS = {
    **dict.fromkeys(("open", "ctypes.dlopen"), READ),
    **dict.fromkeys(("os.listdir", "os.scandir"), LIST),
    **dict.fromkeys(("os.rename", "os.remove", "os.truncate"), MOVE),
    **{"sqlite3.connect": DATABASE, "os.putenv": SET_VARIABLE, "os.mkdir": MAKE_FOLDER},
    **dict.fromkeys(("socket.connect", "socket.bind", "socket.sendto"), CONNECT),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "os.kill"), CONNECT
    ),
}
_Variables: Any = type(os.environ)
# Each with the thread that it listens to.
_listeners: list[tuple[Callable[[str], bool], Listener, int]] = []


@contextmanager
def listening(is_own: Callable[[str], bool], listener: Listener) -> Iterator[None]:
    """Calls `listener` just before each thing that a module does of whose name `is_own` is true.

    What the listener raises is raised in that module, and prevents the operation.
    """
    _add_hook()
    entry = (is_own, listener, get_ident())
    _listeners.append(entry)
    os.environ.__class__ = _WatchedVariables
    try:
        yield
    finally:
        _listeners.remove(entry)
        if not _listeners:
            os.environ.__class__ = _Variables


class Prevented(BaseException):
    """The code was about to change something outside Python. Its `except` must not catch this."""


def preventing_effects(
    is_own: Callable[[str], bool], kinds: tuple[str, ...] = EFFECTS
) -> AbstractContextManager[None]:
    """A block in which that code gets Prevented, if it would write a file or call a program."""

    def prevent(kind: str, subject: str) -> None:
        if kind in kinds:
            raise Prevented

    return listening(is_own, prevent)


class _WatchedVariables(_Variables):  # type: ignore[misc]
    """`os.environ` while someone listens. Python has no audit event for reading a variable."""

    def __getitem__(self, name: str) -> Any:
        frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
        # Past `get`, `getenv` and `in`. A copy of all variables reads none in particular.
        while frame and frame.f_code.co_name in ("get", "getenv", "__contains__"):
            if frame.f_globals.get("__name__") not in ("os", "collections.abc"):
                break
            frame = frame.f_back
        for is_own, listener, thread in _listeners:
            if thread == get_ident() and frame and is_own(frame.f_globals.get("__name__", "")):
                listener(VARIABLE, name)
        return super().__getitem__(name)


@cache
def _add_hook() -> None:
    """Adds the one hook of this process, since Python cannot remove any."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not (_listeners and event in _KINDS):
        return
    kind, subject = _KINDS[event], (*arguments, "")[1 if event == "os.rename" else 0]
    if event == "open" and arguments[2] & _WRITING:
        kind = WRITE
    if kind != CONNECT and isinstance(subject, int):
        return
    subject = "" if kind == CONNECT else os.fsdecode(subject or ".")
    if "__pycache__" in subject:
        # A module that is run from its path may be read from Python's cache alone.
        if kind != READ or not subject.endswith(".pyc"):
            return
        with suppress(ValueError):
            subject = source_from_cache(subject)
    modules = _callers(sys._getframe(1))  # noqa: SLF001
    for is_own, listener, thread in list(_listeners):
        if thread == get_ident() and any(map(is_own, modules)):
            listener(kind, subject)


def _callers(frame: FrameType | None) -> list[str]:
    """Returns the modules on the stack, as far as the nearest import or agentctl itself."""
    modules = []
    while frame:
        name = frame.f_globals.get("__name__", "")
        if name.startswith(("agentctl.", "linecache")) or frame.f_code.co_name == "_find_and_load":
            break
        modules.append(name)
        frame = frame.f_back
    return modules
