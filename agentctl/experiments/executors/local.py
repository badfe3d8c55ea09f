"""Workers as processes of this machine, each reused for job after job."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from agentctl.agents.errors import plain_warnings
from agentctl.agents.user_code.deferred import defer_slow_imports
from agentctl.agents.user_code.locations import add_user_folder, user_folders
from agentctl.experiments.executors.messages import Assignment, Died, Message, Ready, Worker
from agentctl.system.garbage import collect_rarely
from agentctl.system.signals import stop_on_signals

# Not fork: the driver has threads and open database connections.
START_METHOD = "spawn"


class LocalWorker:
    def __init__(self) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, user_folders()))
        with _interrupts_held_back(), _main_module_hidden():
            self.process.start()
        theirs.close()

    def assign(self, assignment: Assignment) -> None:
        self._send(assignment)

    def ask_to_stop(self, run_id: str) -> None:
        self._send(run_id)

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def _send(self, order: Assignment | str) -> None:
        # A worker that has died is noticed by `receive`.
        with suppress(OSError):
            self.pipe.send(order)


class LocalPool:
    # What killed a worker here, such as a lack of memory, would kill the next one too.
    attempts = 1

    def __init__(self, size: int) -> None:
        self.size = size
        self._workers: list[LocalWorker] = []

    def start_worker(self) -> LocalWorker:
        self._workers.append(LocalWorker())
        return self._workers[-1]

    def receive(self, seconds: float) -> list[tuple[Worker, Message]]:
        wait([worker.pipe for worker in self._workers], seconds)
        arrived: list[tuple[Worker, Message]] = []
        for worker in list(self._workers):
            # An env's own child process can hold the pipe open after the worker has gone.
            is_alive = worker.process.is_alive()
            try:
                while worker.pipe.poll():
                    arrived += [(worker, message) for message in worker.pipe.recv()]
            except (EOFError, OSError):
                worker.process.join(1)
                is_alive = False
            if not is_alive:
                worker.end()
                self._workers.remove(worker)
                arrived.append((worker, Died(_cause(worker.process.exitcode or 0))))
        return arrived

    def close(self) -> None:
        for worker in self._workers:
            worker.end()
        self._workers.clear()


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


def _serve(pipe: Connection, folders: list[Path]) -> None:
    collect_rarely()
    defer_slow_imports()
    plain_warnings()
    assignments: SimpleQueue[Assignment] = SimpleQueue()
    stopped_runs: set[str] = set()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                order = pipe.recv()
                stopped_runs.add(order) if isinstance(order, str) else assignments.put(order)
        # The driver has died, and nobody would record the rest.
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(KeyboardInterrupt, ConnectionError), stop_on_signals() as stop:
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        from agentctl.experiments.executors.worker import perform

        def should_stop() -> bool:
            return stop.is_set() or assignment.run_id in stopped_runs

        for folder in folders:
            add_user_folder(folder)
        while not stop.is_set():
            pipe.send([Ready()])
            assignment = assignments.get()
            perform(assignment, pipe.send, should_stop)
