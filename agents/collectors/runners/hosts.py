"""Where runners live. The host for a Ray cluster is beside the executor for one."""

import os
import pickle
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Queue
from typing import Any, Protocol

from agentctl.agents.collectors.runners.service import Alive, Done, Order, Service
from agentctl.agents.errors import plain_warnings
from agentctl.agents.processes import (
    Child,
    Children,
    end_with_parent,
    forking_from_preloaded,
    kill_group,
)
from agentctl.agents.user_code.locations import add_user_folder, user_folders


class Runner(Protocol):
    def send(self, order: Order) -> None: ...


class Host(Protocol):
    def start_runner(self, *, is_replacement: bool) -> Runner: ...

    def receive(self, seconds: float) -> list[tuple[Any, Any]]:
        """Each message that has arrived with its runner, waiting at most `seconds` for one."""

    def remove(self, runner: Any) -> None:
        """Ends it at once. No more of its messages arrive."""


class _Process(Child):
    def send(self, order: object) -> None:
        # The pipe's own pickler takes longer to set up than a step's actions do to send.
        with suppress(OSError):
            self.pipe.send_bytes(_pickled(order))

    def end(self) -> None:
        kill_group(self.process.pid)
        super().end()


class ProcessHost(Children[_Process]):
    def start_runner(self, *, is_replacement: bool) -> Runner:
        # A replacement then starts in milliseconds.
        with forking_from_preloaded("agentctl.agents.jobs.runners.selection") as method:
            return self.add(_Process(method, _serve, user_folders(), dict(os.environ)))


class InlineHost:
    """One runner in this process, which works whenever it is waited for."""

    def __init__(self) -> None:
        self._sent: list[object] = []
        self._service = Service(self._sent.append)

    def start_runner(self, *, is_replacement: bool) -> Runner:
        return self

    def send(self, order: Order) -> None:
        self._service.take(order)

    def receive(self, seconds: float) -> list[tuple[Any, Any]]:
        while self._service.has_orders:
            self._service.perform_next()
        arrived = [(self, message) for message in self._sent]
        self._sent.clear()
        return arrived

    def remove(self, runner: Any) -> None:
        self._service.resources.close()


def _pickled(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _serve(pipe: Connection, folders: list[Path], environment: dict[str, str]) -> None:
    end_with_parent()
    plain_warnings()
    # The server that forked this process may be older than the last change to them.
    os.environ.clear()
    os.environ.update(environment)
    for folder in folders:
        add_user_folder(folder)
    outbox: Queue[bytes] = Queue()

    def send(message: object) -> None:
        data = _pickled([message])
        # After its last message a runner has time to wait, and waking a thread would delay that.
        # An env that hangs may keep that thread from ever telling that the set-up is over.
        if isinstance(message, Done | Alive) and not outbox.unfinished_tasks:
            pipe.send_bytes(data)
        else:
            outbox.put(data)

    service = Service(send)

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                service.take(pipe.recv())
        os._exit(1)

    def forward() -> None:
        """Sends the outbox's messages.

        It runs in a thread, since the pipe fills up while the learner is busy with an update.
        """
        with suppress(OSError):
            while True:
                pipe.send_bytes(outbox.get())
                outbox.task_done()

    for work in listen, forward:
        threading.Thread(target=work, daemon=True).start()
    service.serve()
