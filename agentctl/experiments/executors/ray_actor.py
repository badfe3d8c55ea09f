"""The actor on a cluster's node. Its job runs in a thread, so that it can answer meanwhile."""

import os
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, Queue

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


class RemoteWorker:
    def __init__(self, code: Files, version: str) -> None:
        if version != __version__:
            raise RuntimeError(f"the node has agentctl {__version__}, and the driver {version}")
        self._folder = _scratch_folder()
        write_files(self._folder / "code", code)
        os.chdir(self._folder / "code")
        add_user_folder(Path.cwd())
        self._stopped_runs: set[str] = set()
        self._outbox: Queue[list[Message | PackedCheckpoint]] = Queue(MAX_WAITING_BATCHES)
        # Here, so that a node without the libraries fails before it is given a job.
        from agentctl.experiments.executors.worker import perform

        self._perform = perform
        self._outbox.put([Ready()])

    def start(self, assignment: Assignment, files: Files) -> None:
        threading.Thread(target=self._work, args=(assignment, files), daemon=True).start()

    def stop(self, run_id: str) -> None:
        self._stopped_runs.add(run_id)

    def take(self) -> list[Message | PackedCheckpoint]:
        taken: list[Message | PackedCheckpoint] = []
        with suppress(Empty):
            taken += self._outbox.get(timeout=ANSWER_SECONDS)
            for _ in range(self._outbox.qsize()):
                taken += self._outbox.get_nowait()
        return taken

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
