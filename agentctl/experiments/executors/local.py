"""Workers as processes of this machine, each reused for job after job."""

import os
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

from agentctl.agents.errors import plain_warnings
from agentctl.agents.processes import Child, Children, leave_signals_to_parent
from agentctl.agents.user_code.deferred import defer_slow_imports
from agentctl.agents.user_code.locations import add_user_folder, user_folders
from agentctl.experiments.executors.messages import Assignment, Ready
from agentctl.system.garbage import collect_rarely
from agentctl.system.signals import stop_on_signals

# Not fork: the driver has threads and open database connections.
START_METHOD = "spawn"


class LocalWorker(Child):
    def assign(self, assignment: Assignment) -> None:
        self.send(assignment)

    def ask_to_stop(self, run_id: str) -> None:
        self.send(run_id)


class LocalPool(Children[LocalWorker]):
    # What killed a worker here, such as a lack of memory, would kill the next one too.
    attempts = 1

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def start_worker(self) -> LocalWorker:
        return self.add(LocalWorker(START_METHOD, _serve, user_folders()))


def _serve(pipe: Connection, folders: list[Path]) -> None:
    # Only the driver knows whether SIGUSR1 is for the user's code.
    leave_signals_to_parent()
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
        from agentctl.experiments.executors.worker import perform

        def should_stop() -> bool:
            return stop.is_set() or assignment.run_id in stopped_runs

        for folder in folders:
            add_user_folder(folder)
        while not stop.is_set():
            pipe.send([Ready()])
            assignment = assignments.get()
            perform(assignment, pipe.send, should_stop)
