"""Hands trainings and their final evaluations to workers, and records what comes back."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from agentctl.agents import events
from agentctl.agents.processes import Died
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.user_code.scope import current_snapshot
from agentctl.analysis.grouping.trials import OUT_OF_TIME_NOTE, PRUNED_NOTE
from agentctl.errors import RecordingError
from agentctl.experiments.executors.messages import (
    Assignment,
    Ended,
    Executor,
    Message,
    Ready,
    Started,
    Worker,
)
from agentctl.runs.inputs import input_folders
from agentctl.runs.recorder import Observer, Recorder
from agentctl.runs.specs import is_complete
from agentctl.runs.tasks import Task
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run
from agentctl.store.write.edits import delete_runs, new_run_id
from agentctl.system.signals import StopRequest

POLL_SECONDS = 0.1
MAX_FAILED_STARTS = 3


@dataclass(frozen=True)
class Member:
    """One training of an experiment, with its final evaluation."""

    label: str
    task: Task
    # Takes a step, and the metrics that were reported at it.
    should_prune: Callable[[int, Mapping[str, float]], bool] = lambda step, values: False
    when_over: Callable[[Run], None] = lambda run: None
    is_out_of_time: Callable[[], bool] = lambda: False


class PoolObserver(Observer):
    def expect(self, count: int) -> None:
        """This many more members are to come."""

    def member_began(self, run_id: str, label: str) -> None:
        """Names a run before `following` does: a member's training, and then its evaluation."""

    def member_ended(self, label: str, run: Run) -> None:
        pass


@dataclass
class _Attempt:
    """One attempt at one run: a member's training, or its evaluation."""

    member: Member
    task: Task
    number: int = 1
    run_id: str = field(default_factory=new_run_id)
    recorder: Recorder | None = None
    show: events.Emit = lambda event: None
    following: ExitStack = field(default_factory=ExitStack)
    # The note that says why it was pruned, if it was.
    pruning: str = ""


class Scheduler:
    """Runs members on an executor's workers, which last from one `run` to the next."""

    def __init__(
        self, store: Store, executor: Executor, observer: PoolObserver, stop: StopRequest
    ) -> None:
        self.store, self.stop = store, stop
        # The members that ended neither complete nor pruned.
        self.shortfalls: list[Run] = []
        self._executor, self.observer = executor, observer
        self._starting: set[Worker] = set()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Attempt] = {}
        self._waiting: deque[_Attempt] = deque()
        self._failed_starts = 0

    @property
    def worker_count(self) -> int:
        return self._executor.size

    def run(self, members: Iterator[Member], count: int | None) -> None:
        """Takes each of the `count` members only when a worker is free. None is for any number."""
        self.observer.expect(count or 0)
        left = sys.maxsize if count is None else count
        try:
            while not self.stop.is_set() and (left or self._waiting or self._busy):
                self._start_workers(left + len(self._waiting) + len(self._busy))
                while self._idle and (left or self._waiting):
                    if not self._waiting:
                        member = next(members, None)
                        left = left - 1 if member else 0
                        if member:
                            self.observer.expect(count is None)
                            first = member.task.first_step(self.store)
                            self._waiting.append(_Attempt(member, first))
                    if self._waiting:
                        self._assign(self._idle.pop(), self._waiting.popleft())
                self._listen()
            self._wind_down()
        finally:
            if self._busy:
                self._executor.close()
            for attempt in self._busy.values():
                if attempt.recorder:
                    attempt.following.close()
                    attempt.recorder.end("interrupted")

    def _wind_down(self) -> None:
        """Stops the trainings. Unless a signal has come, those that finished are still scored."""
        asked: set[str] = set()

        def is_spared(attempt: _Attempt) -> bool:
            return not (attempt.task.is_training or self.stop.is_signalled())

        while True:
            self._waiting = deque(filter(is_spared, self._waiting))
            if not (self._waiting or self._busy):
                return
            self._start_workers(len(self._waiting) + len(self._busy))
            while self._idle and self._waiting:
                self._assign(self._idle.pop(), self._waiting.popleft())
            for worker, attempt in self._busy.items():
                if attempt.run_id not in asked and not is_spared(attempt):
                    asked.add(attempt.run_id)
                    worker.ask_to_stop(attempt.run_id)
            self._listen()

    def _start_workers(self, tasks: int) -> None:
        have = len(self._starting) + len(self._idle) + len(self._busy)
        for _ in range(min(tasks, self._executor.size) - have):
            self._starting.add(self._executor.start_worker())

    def _assign(self, worker: Worker, attempt: _Attempt) -> None:
        self._busy[worker] = attempt
        task, folder = attempt.task, self.store.run_folder(attempt.run_id)
        spec, code = task.plan.spec, current_snapshot()
        inputs = input_folders(self.store, spec)
        worker.assign(
            Assignment(attempt.run_id, spec, task.checkpoint_folder, inputs, folder, code)
        )

    def _listen(self) -> None:
        for worker, message in self._executor.receive(POLL_SECONDS):
            self._take(worker, message)

    def _take(self, worker: Worker, message: Message) -> None:
        match message:
            case Ready():
                self._starting.discard(worker)
                self._idle.append(worker)
                self._failed_starts = 0
            case Started():
                self._begin(self._busy[worker], message)
            case Ended():
                self._starting.add(worker)
                self._end(self._busy.pop(worker), message)
            case Died():
                self._reap_worker(worker, message.cause)
            case _:
                self._record(worker, self._busy[worker], message)

    def _begin(self, attempt: _Attempt, started: Started) -> Recorder:
        facts = attempt.task.facts(started.placement, started.provenance)
        attempt.recorder = Recorder(self.store, facts, attempt.task.scores_run, attempt.run_id)
        if attempt.number > 1:
            attempt.recorder.writer.add_note(f"Attempt {attempt.number}: earlier workers died.")
        self.observer.member_began(attempt.run_id, attempt.member.label)
        following = self.observer.following(attempt.run_id, facts)
        attempt.show = attempt.following.enter_context(following)
        return attempt.recorder

    def _record(self, worker: Worker, attempt: _Attempt, event: events.Event) -> None:
        assert attempt.recorder
        attempt.recorder.emit(event)
        attempt.show(event)
        if attempt.pruning:
            return
        member = attempt.member
        if isinstance(event, events.MetricsReported) and member.should_prune(
            event.step, event.values
        ):
            attempt.pruning = PRUNED_NOTE
        elif attempt.task.is_training and member.is_out_of_time():
            attempt.pruning = OUT_OF_TIME_NOTE
        if attempt.pruning:
            worker.ask_to_stop(attempt.run_id)

    def _end(self, attempt: _Attempt, ended: Ended) -> None:
        member, task, spec = attempt.member, attempt.task, attempt.task.plan.spec
        # A job that could not even be built is a run too, so that its error is kept.
        recorder = attempt.recorder or self._begin(
            attempt, Started(Placement(spec.engine, spec.device, 1), {})
        )
        is_pruned = attempt.pruning and ended.status == "interrupted"
        if is_pruned:
            recorder.writer.add_note(attempt.pruning)
        attempt.following.close()
        recorder.end(ended.status, ended.error)
        if scoring := task.follow_up(self.store, attempt.run_id, ended.status):
            self._waiting.appendleft(_Attempt(member, scoring))
            return
        run = get_run(self.store, task.scores_run or attempt.run_id)
        if not (is_complete(run) or is_pruned):
            self.shortfalls.append(run)
        member.when_over(run)
        self.observer.member_ended(member.label, run)

    def _reap_worker(self, worker: Worker, cause: str) -> None:
        self._idle = [idle for idle in self._idle if idle is not worker]
        if worker in self._starting:
            self._starting.remove(worker)
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILED_STARTS * self._executor.size:
                raise RecordingError(f"No worker would start. The last one {cause}.")
        if not (attempt := self._busy.pop(worker, None)):
            return
        if attempt.number >= self._executor.attempts or self.stop.is_set():
            self._end(attempt, Ended("lost", f"Its worker {cause}."))
            return
        # From the start, so that the result is that of an undisturbed run, and is there once.
        self.observer.remark(f"{attempt.member.label}: its worker {cause}. Starting it again.")
        if attempt.recorder:
            attempt.following.close()
            attempt.recorder.end("lost", f"Its worker {cause}.")
            # It has to stay if someone has built on one of its checkpoints meanwhile.
            with suppress(StoreError):
                delete_runs(self.store, [attempt.run_id], cascade=False)
        self._waiting.appendleft(_Attempt(attempt.member, attempt.task, attempt.number + 1))
