"""A pool that plays evaluations in this process, until they prove worth the start of workers.

A worker takes seconds to import torch, and many evaluations take hundredths of one.
"""

from statistics import fmean
from time import monotonic

from agentctl.agents.jobs.scripts.patches import set_aside
from agentctl.experiments.executors.local import LocalPool, LocalWorker
from agentctl.experiments.executors.messages import Assignment, Ended, Message, Ready, Worker
from agentctl.experiments.executors.worker import perform
from agentctl.system.signals import StopRequest

# About what it takes to start a worker.
START_SECONDS = 3.0


class _StandIn:
    """The first worker. This process does its work until its own process is ready."""

    def __init__(self) -> None:
        self.assignment: Assignment | None = None
        self.process: LocalWorker | None = None
        self.is_relieved = False

    def assign(self, assignment: Assignment) -> None:
        if self.process and self.is_relieved:
            self.process.assign(assignment)
        else:
            self.assignment = assignment

    def ask_to_stop(self, run_id: str) -> None:
        if self.process:
            self.process.ask_to_stop(run_id)


class LazyPool:
    """Has one worker, this process, and grows to the size of a local pool if that will save time.

    An evaluation's events are held back until it ends. So one that takes long can be given up
    without a trace, and goes to a worker, which leaves this process free to serve the others.
    """

    attempts = LocalPool.attempts

    def __init__(self, pool: LocalPool, count: int, stop: StopRequest) -> None:
        """`count` is how many evaluations there are to play."""
        self._pool, self._count, self._stop = pool, count, stop
        self._first: _StandIn | None = None
        self._arrived: list[tuple[Worker, Message]] = []
        self._seconds: list[float] = []
        self._has_given_up = False

    @property
    def size(self) -> int:
        return self._pool.size if self._first and self._first.process else 1

    def start_worker(self) -> Worker:
        if self._first:
            return self._pool.start_worker()
        self._first = _StandIn()
        self._arrived.append((self._first, Ready()))
        return self._first

    def receive(self, seconds: float) -> list[tuple[Worker, Message]]:
        first = self._first
        if first and first.assignment and (not self._has_given_up or self._stop.is_signalled()):
            self._play(first, first.assignment)
        arrived, self._arrived = self._arrived, []
        for worker, message in self._pool.receive(0 if arrived else seconds):
            if not (first and worker is first.process):
                arrived.append((worker, message))
            elif first.is_relieved or not isinstance(message, Ready):
                first.assignment = None
                arrived.append((first, message))
            else:
                first.is_relieved, waiting, first.assignment = True, first.assignment, None
                if waiting:
                    first.assign(waiting)
        return arrived

    def close(self) -> None:
        self._pool.close()

    def _play(self, first: _StandIn, assignment: Assignment) -> None:
        messages: list[Message] = []
        began = monotonic()

        def is_overdue() -> bool:
            return monotonic() - began > START_SECONDS

        # A script under `agentctl run` may call the API, whose jobs choose their own engine.
        with set_aside():
            perform(assignment, messages.extend, lambda: self._stop.is_signalled() or is_overdue())
        if messages[-1] == Ended("interrupted") and is_overdue() and not self._stop.is_signalled():
            self._has_given_up = True
        else:
            first.assignment = None
            self._arrived += [(first, message) for message in (*messages, Ready())]
            self._seconds.append(monotonic() - began)
        if not first.process and (self._has_given_up or self._seconds_to_save() > START_SECONDS):
            first.process = self._pool.start_worker()

    def _seconds_to_save(self) -> float:
        """Returns how much sooner workers would be done. The first evaluation warms up caches."""
        left = self._count - len(self._seconds)
        workers = max(min(self._pool.size, left), 1)
        return fmean(self._seconds[1:] or [0]) * left * (1 - 1 / workers)
