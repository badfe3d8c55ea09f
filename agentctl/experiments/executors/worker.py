"""A worker's side of an assignment, in a local process and on a cluster alike."""

import os
import socket
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from agentctl.agents import events
from agentctl.agents.errors import each_once

# A worker says that it is ready only once it has paid for importing torch.
from agentctl.agents.jobs import vector  # noqa: F401
from agentctl.agents.jobs.kinds import Job, build_job
from agentctl.agents.metrics.keys import EVALUATION_RETURN
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import package_versions
from agentctl.agents.user_code.reporting import reporting_code
from agentctl.agents.user_code.stored import running
from agentctl.experiments.executors.messages import Assignment, Ended, Message, Started
from agentctl.runs.recorder import ending_by
from agentctl.system.provenance import LIBRARIES, library_versions


def perform(
    assignment: Assignment,
    send: Callable[[list[Message]], None],
    should_stop: events.ShouldStop,
) -> None:
    """Sends `Started`, the job's events and `Ended`, in batches."""
    batch: list[Message] = []

    def emit(message: Message) -> None:
        batch.append(message)
        if not _can_wait(message):
            send(batch.copy())
            batch.clear()

    ended = Ended("finished")
    try:
        with running(assignment.code):
            # The driver has built this job too, to check it, and has shown these warnings.
            with warnings.catch_warnings(action="ignore"):
                job = _build(assignment)
            with closing(job):
                versions = library_versions(LIBRARIES) | package_versions(assignment.spec)
                where = {"worker_host": socket.gethostname(), "worker_pid": os.getpid()}
                emit(Started(job.placement, where | {"versions": versions}))
                with reporting_code(assignment.spec, emit) as emit_with_code:
                    _run(job, assignment.folder, emit_with_code, should_stop)
    except (Exception, SystemExit, KeyboardInterrupt) as cause:
        ended = Ended(*ending_by(cause))
    emit(ended)


def _run(job: Job, folder: Path, emit: events.Emit, should_stop: events.ShouldStop) -> None:
    """Runs a job, and sends its warnings to the driver, which shows each once for all workers."""
    held: list[str] = []

    def emit_with_warnings(event: events.Event) -> None:
        # A warning can come from any thread, and in the middle of sending.
        while held:
            emit(events.Warned(held.pop(0)))
        emit(event)

    with warnings.catch_warnings():
        warnings.showwarning = each_once(lambda message, *where: held.append(str(message)))
        job.run(folder, emit_with_warnings, should_stop)


def _build(assignment: Assignment) -> Job:
    spec = assignment.spec
    if isinstance(spec, TrainSpec) and spec.threads == "auto":
        # The other cores have workers of their own.
        spec = replace(spec, threads=1)
    return build_job(spec, assignment.checkpoint, assignment.inputs)


def _can_wait(message: Message) -> bool:
    """Whether a message can wait for the next Progress. A pruner needs its scores at once."""
    if isinstance(message, events.MetricsReported):
        return EVALUATION_RETURN not in message.values
    return isinstance(message, events.Episodes)
