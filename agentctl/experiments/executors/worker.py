"""A worker's side of an assignment, in a local process and on a cluster alike."""

import os
import socket
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from agentctl.agents import events
from agentctl.agents.jobs.evaluation import EvaluationJob, TrainedAgent
from agentctl.agents.jobs.training import TrainingJob
from agentctl.agents.metrics.keys import EVALUATION_RETURN
from agentctl.agents.specs.training import TrainSpec
from agentctl.experiments.executors.messages import Assignment, Ended, Message, Started
from agentctl.runs.recorder import ending_by
from agentctl.system.provenance import library_versions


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
        # The driver has built this job too, to check it, and has shown these warnings.
        with warnings.catch_warnings(action="ignore"):
            job = _build(assignment)
        with closing(job):
            where = {"worker_host": socket.gethostname(), "worker_pid": os.getpid()}
            emit(Started(job.placement, where | {"versions": library_versions()}))
            job.run(assignment.folder, emit, should_stop)
    except (Exception, SystemExit, KeyboardInterrupt) as cause:
        ended = Ended(*ending_by(cause))
    emit(ended)


def _build(assignment: Assignment) -> TrainingJob | EvaluationJob:
    spec, checkpoint = assignment.spec, assignment.checkpoint
    if isinstance(spec, TrainSpec):
        threads = 1 if spec.threads == "auto" else spec.threads
        return TrainingJob(replace(spec, threads=threads), checkpoint)
    assert checkpoint and spec.model_input
    return EvaluationJob(spec, TrainedAgent.load(checkpoint, spec.model_input.sha256))


def _can_wait(message: Message) -> bool:
    """Until the next Progress, which comes several times a second. A pruner waits for scores."""
    if isinstance(message, events.MetricsReported):
        return EVALUATION_RETURN not in message.values
    return isinstance(message, events.EpisodeEnded)
