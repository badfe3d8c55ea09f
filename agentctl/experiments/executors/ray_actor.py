"""The actors on a cluster's nodes. Each works in a thread, so that it can answer meanwhile."""

import os
import pickle
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, Queue
from typing import Any

from agentctl import __version__
from agentctl.agents.events import CheckpointSaved
from agentctl.agents.user_code.locations import add_user_folder
from agentctl.experiments.executors.messages import Assignment, Message, Ready
from agentctl.experiments.executors.payloads import (
    MODEL_INPUT,
    Files,
    PackedCheckpoint,
    write_files,
)

ANSWER_SECONDS = 0.5
# A job waits for a slow driver, rather than fill the node's memory with checkpoints.
MAX_WAITING_BATCHES = 64


class _Remote:
    def __init__(self, code: Files, version: str) -> None:
        if version != __version__:
            raise RuntimeError(f"the node has agentctl {__version__}, and the driver {version}")
        self._folder = _scratch_folder()
        write_files(self._folder / "code", code)
        os.chdir(self._folder / "code")
        add_user_folder(Path.cwd())
        self._outbox: Queue[list[Any]] = Queue(MAX_WAITING_BATCHES)

    def take(self) -> list[Any]:
        taken: list[Any] = []
        with suppress(Empty):
            taken += self._outbox.get(timeout=ANSWER_SECONDS)
            for _ in range(self._outbox.qsize()):
                taken += self._outbox.get_nowait()
        return taken


class RemoteRunner(_Remote):
    """Its orders come with their numbers, since Ray's threads may hand them over out of turn."""

    def __init__(self, code: Files, version: str) -> None:
        super().__init__(code, version)
        from agentctl.agents.collectors.runners.service import Service

        # A rollout's pieces pile up here for as long as an update takes.
        self._outbox = Queue()
        self._service = Service(lambda message: self._outbox.put([pickle.dumps(message)]))
        self._early: dict[int, bytes] = {}
        self._next, self._lock = 0, threading.Lock()
        threading.Thread(target=self._service.serve, daemon=True).start()

    def send(self, number: int, order: bytes) -> None:
        with self._lock:
            self._early[number] = order
            while self._next in self._early:
                self._service.take(pickle.loads(self._early.pop(self._next)))  # noqa: S301
                self._next += 1


class RemoteWorker(_Remote):
    def __init__(self, code: Files, version: str) -> None:
        super().__init__(code, version)
        self._stopped_runs: set[str] = set()
        # Here, so that a node without the libraries fails before it is given a job.
        from agentctl.experiments.executors.worker import perform

        self._perform = perform
        self._outbox.put([Ready()])

    def start(self, assignment: Assignment, files: Files) -> None:
        threading.Thread(target=self._work, args=(assignment, files), daemon=True).start()

    def stop(self, run_id: str) -> None:
        self._stopped_runs.add(run_id)

    def _work(self, assignment: Assignment, files: Files) -> None:
        folder = self._folder / assignment.run_id
        try:
            write_files(folder, files)
            inputs = {sha256: folder / sha256 for sha256 in assignment.inputs}
            here = replace(
                assignment, checkpoint=folder / MODEL_INPUT, inputs=inputs, folder=folder
            )
            self._perform(here, self._send, lambda: assignment.run_id in self._stopped_runs)
        except BaseException:
            # The driver hears of a dead actor, but would wait for ever on a dead thread.
            os._exit(1)
        shutil.rmtree(folder, ignore_errors=True)
        self._outbox.put([Ready()])

    def _send(self, batch: list[Message]) -> None:
        self._outbox.put(
            [PackedCheckpoint.pack(m) if isinstance(m, CheckpointSaved) else m for m in batch]
        )


def _scratch_folder() -> Path:
    """A new folder inside Ray's for this cluster, since an actor that is killed cannot tidy up."""
    import ray

    context = ray.get_runtime_context()
    session = Path(context.get_temp_dir(), context.get_session_name())
    return Path(tempfile.mkdtemp(prefix="agentctl-", dir=session if session.is_dir() else None))
