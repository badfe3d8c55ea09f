"""Child processes that are sent orders, answer in batches, and never outlive this process."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any, Generic, TypeVar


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
        with _interrupts_held_back(), _main_module_hidden():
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

    def add(self, child: ChildT) -> ChildT:
        self._children.append(child)
        return child

    def receive(self, seconds: float) -> list[tuple[Any, Any]]:
        """Each message that has arrived with its child, waiting at most `seconds` for the first."""
        ends = [end for child in self._children for end in (child.pipe, child.process.sentinel)]
        ready, arrived = set(wait(ends, seconds)), list[tuple[Any, Any]]()
        for child in list(self._children):
            # An env's own child can hold the pipes open after the worker has gone.
            is_alive = child.process.is_alive()
            try:
                while (child.pipe in ready or not is_alive) and child.pipe.poll():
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


def forking_from_preloaded(module: str) -> str:
    """The start method under which `module`, and so torch, is imported once for all children."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return "spawn"
    multiprocessing.set_forkserver_preload([module])
    return "forkserver"


def end_with_parent() -> None:
    """Leaves the terminal's process group, and has Linux kill the new one when the parent goes.

    That needs no Python, so it also ends an env that hangs in C, and the simulators that it began.
    """
    # SLURM signals every process of a job. The parent needs its envs to stop in good order.
    for name in "SIGINT", "SIGTERM", "SIGHUP":
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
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
def _interrupts_held_back() -> Iterator[None]:
    """Blocks Ctrl-C. A child inherits that, and so is not hit in the middle of its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    # Starting this helper unblocks the signal, so it has to be running already.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
