"""Child processes that are sent orders, answer in batches, and never outlive this process."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from time import monotonic
from types import FrameType, ModuleType
from typing import Any, Generic, TypeVar

# What asks a job to stop: Ctrl-C, a scheduler, a closed terminal, and SLURM's early warning.
STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
    if hasattr(signal, name)
)
# How often each child is asked whether it lives.
ROLL_CALL_SECONDS = 0.1
# The handlers that `catch_signal` has installed for SIGTERM.
_catchers: list[object] = []


@dataclass(frozen=True)
class Died:
    """A worker is gone. Nothing follows this message."""

    cause: str


class Child:
    def __init__(self, start_method: str, serve: Callable[..., None], *arguments: Any) -> None:
        """`serve` takes its end of the pipe, and then the `arguments`."""
        context: Any = multiprocessing.get_context(start_method)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, *arguments))
        with _stop_signals_blocked(), _main_module_hidden():
            self.process.start()
        theirs.close()

    def send(self, order: object) -> None:
        # A child that has died is noticed by `receive`.
        with suppress(OSError):
            self.pipe.send(order)

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


ChildT = TypeVar("ChildT", bound=Child)


class Children(Generic[ChildT]):
    def __init__(self) -> None:
        self._children: list[ChildT] = []
        self._next_roll_call = 0.0

    def add(self, child: ChildT) -> ChildT:
        self._children.append(child)
        return child

    def receive(self, seconds: float) -> list[tuple[Any, Any]]:
        """Returns messages, each with its child, waiting at most `seconds` for the first."""
        ends = [end for child in self._children for end in (child.pipe, child.process.sentinel)]
        ready, arrived = set(wait(ends, seconds)), list[tuple[Any, Any]]()
        # An env's own child can hold the pipes open after the worker has gone. Asking is slow.
        if asks_all := monotonic() >= self._next_roll_call:
            self._next_roll_call = monotonic() + ROLL_CALL_SECONDS
        for child in list(self._children):
            is_doubted = asks_all or child.process.sentinel in ready
            is_alive = not is_doubted or child.process.is_alive()
            try:
                if child.pipe in ready:
                    arrived += [(child, message) for message in child.pipe.recv()]
                while is_doubted and child.pipe.poll():
                    arrived += [(child, message) for message in child.pipe.recv()]
            except (EOFError, OSError):
                child.process.join(1)
                is_alive = False
            if not is_alive:
                self.remove(child)
                arrived.append((child, Died(_cause(child.process.exitcode or 0))))
        return arrived

    def remove(self, child: ChildT) -> None:
        if child in self._children:
            self._children.remove(child)
            child.end()

    def close(self) -> None:
        for child in list(self._children):
            self.remove(child)


@contextmanager
def forking_from_preloaded(module: str) -> Iterator[str]:
    """The start method under which `module`, and so torch, is imported once for all children.

    Its children begin with the stop signals blocked, and have to call `end_with_parent`.
    """
    if "forkserver" not in multiprocessing.get_all_start_methods():
        yield "spawn"
        return
    from multiprocessing import forkserver

    usual, server = forkserver.connect_to_new_process, _fork_server()
    server.set_forkserver_preload([module])
    with _stop_signals_blocked():
        server.ensure_running()
    forkserver.connect_to_new_process = server.connect_to_new_process
    try:
        yield "forkserver"
    finally:
        forkserver.connect_to_new_process = usual


@cache
def _fork_server() -> Any:
    """Not Python's own, since the other children of a user's script must not inherit its mask."""
    from multiprocessing.forkserver import ForkServer

    return ForkServer()


def catch_signal(number: int, handler: Callable[[int, FrameType | None], None]) -> Any:
    """As `signal.signal`, but `terminate()` still ends a child that an env forks."""
    if number == signal.SIGTERM:
        _catchers.append(handler)
        _watch_forks()
    return signal.signal(number, handler)


@cache
def _watch_forks() -> None:
    masks = threading.local()

    def hold_back() -> None:
        # Python would drop a signal that reaches the child before its first line.
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def release_in_child() -> None:
        if signal.getsignal(signal.SIGTERM) in _catchers:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=hold_back, after_in_parent=release, after_in_child=release_in_child
        )


def is_under_nohup(number: signal.Signals) -> bool:
    """Whether it is a hang-up that is ignored, and has to stay so."""
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


def leave_signals_to_parent() -> None:
    """Lets the stop signals pass. SLURM sends them to all processes, and the parent needs its own.

    A program that an env starts would inherit an ignored or a blocked signal, but not a handler.
    """
    for number in STOP_SIGNALS:
        if not is_under_nohup(number):
            catch_signal(number, lambda number, frame: None)
    if hasattr(signal, "pthread_sigmask"):
        for number in STOP_SIGNALS:
            # A simulator in C need not expect a read to be interrupted.
            signal.siginterrupt(number, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def end_with_parent() -> None:
    """Leaves the terminal's process group, and has Linux kill the new one when the parent goes.

    That needs no Python, so it also ends an env that hangs in C, and the simulators that it began.
    """
    leave_signals_to_parent()
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)
    if sys.platform == "linux" and (parent := multiprocessing.parent_process()):
        import fcntl

        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        flags = fcntl.fcntl(parent.sentinel, fcntl.F_GETFL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, flags | os.O_ASYNC)
        if not parent.is_alive():
            os._exit(1)


def kill_group(pid: int) -> None:
    """Kills what is left of the process group that `end_with_parent` made."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _cause(exit_code: int) -> str:
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A spawned process would first run the user's script again, with its call of `api.sweep`."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A child inherits that, and so is not hit in the middle of its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        # This helper has to outlast the signals too, and starting it unblocks two of them.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
