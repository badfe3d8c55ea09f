"""Hands trainings and their final evaluations to workers, and records what comes back."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from agentctl.agents import events
from agentctl.agents.metrics.keys import EVALUATION_RETURN
from agentctl.agents.specs.training import EVALUATION_SEED, EvalSpec, Placement, TrainSpec
from agentctl.errors import RecordingError
from agentctl.experiments.executors.messages import (
    Assignment,
    Died,
    Ended,
    Executor,
    Message,
    Ready,
    Started,
    Worker,
)
from agentctl.runs.facts import evaluation_facts, training_facts
from agentctl.runs.labels import Labels
from agentctl.runs.plans import plan_final_evaluation
from agentctl.runs.recorder import Observer, Recorder
from agentctl.runs.references import Model
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run
from agentctl.store.write.edits import delete_runs, new_run_id
from agentctl.system.signals import StopRequest

POLL_SECONDS = 0.1
MAX_FAILED_STARTS = 3
# A stored value, not only a message: this note is all that marks a run as pruned. Never reword it.
PRUNED_NOTE = "Pruned: its periodic evaluations fell behind those of other trials."


@dataclass(frozen=True)
class Member:
    """One training of an experiment, with its final evaluation."""

    label: str
    spec: TrainSpec
    model: Model | None
    labels: Labels
    provenance: Mapping[str, object] = field(default_factory=dict)
    evaluation_seed: int = EVALUATION_SEED
    # A finished learn run that lacks only its evaluation.
    trained: str | None = None
    # Takes a step and its periodic score.
    should_prune: Callable[[int, float], bool] = lambda step, score: False
    when_over: Callable[[Run], None] = lambda run: None


class PoolObserver(Observer):
    def expect(self, count: int) -> None:
        """This many more members are to come."""

    def member_began(self, run_id: str, label: str) -> None:
        """Comes before `following`, for the training and again for the evaluation."""

    def member_ended(self, label: str, run: Run) -> None:
        pass


@dataclass
class _Task:
    """One attempt at one run."""

    member: Member
    spec: TrainSpec | EvalSpec
    model: Model | None
    attempt: int = 1
    run_id: str = field(default_factory=new_run_id)
    recorder: Recorder | None = None
    show: events.Emit = lambda event: None
    following: ExitStack = field(default_factory=ExitStack)
    is_pruned: bool = False


def is_complete(run: Run) -> bool:
    """Trained, and scored if that was asked for."""
    return run.status == "finished" and bool(run.scored_run or not run.spec["eval_episodes"])


def was_pruned(run: Run) -> bool:
    """Whether a search stopped this trial for falling behind."""
    return PRUNED_NOTE in run.notes


class Scheduler:
    """Its workers last from one `run` to the next."""

    def __init__(
        self, store: Store, executor: Executor, observer: PoolObserver, stop: StopRequest
    ) -> None:
        self.store, self.stop = store, stop
        # The members that ended neither complete nor pruned.
        self.shortfalls: list[Run] = []
        self._executor, self.observer = executor, observer
        self._starting: set[Worker] = set()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Task] = {}
        self._waiting: deque[_Task] = deque()
        self._failed_starts = 0

    def run(self, members: Iterator[Member], count: int) -> None:
        """Takes each of the `count` members only when a worker is free for it."""
        self.observer.expect(count)
        try:
            while not self.stop.is_set() and (count or self._waiting or self._busy):
                self._start_workers(count + len(self._waiting) + len(self._busy))
                while self._idle and (count or self._waiting):
                    if not self._waiting:
                        count -= 1
                        if member := next(members, None):
                            self._waiting.append(self._first_task(member))
                    if self._waiting:
                        self._assign(self._idle.pop(), self._waiting.popleft())
                self._listen()
            for worker, task in self._busy.items():
                worker.ask_to_stop(task.run_id)
            while self._busy:
                self._listen()
        finally:
            if self._busy:
                self._executor.close()
            for task in self._busy.values():
                if task.recorder:
                    task.following.close()
                    task.recorder.end("interrupted")

    def _start_workers(self, tasks: int) -> None:
        have = len(self._starting) + len(self._idle) + len(self._busy)
        for _ in range(min(tasks, self._executor.size) - have):
            self._starting.add(self._executor.start_worker())

    def _first_task(self, member: Member) -> _Task:
        if not member.trained:
            return _Task(member, member.spec, member.model)
        plan = plan_final_evaluation(self.store, member.trained, member.evaluation_seed)
        return _Task(member, plan.spec, plan.model)

    def _assign(self, worker: Worker, task: _Task) -> None:
        self._busy[worker] = task
        checkpoint = task.model.checkpoint.path if task.model else None
        folder = self.store.run_folder(task.run_id)
        worker.assign(Assignment(task.run_id, task.spec, checkpoint, folder))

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

    def _begin(self, task: _Task, started: Started) -> Recorder:
        member, spec = task.member, task.spec
        if isinstance(spec, TrainSpec):
            facts = training_facts(spec, task.model, started.placement, member.labels)
        else:
            labels = Labels(outer_run=member.trained)
            facts = evaluation_facts(spec, task.model, started.placement, labels)
        provenance = {**facts.provenance, **member.provenance, **started.provenance}
        facts = replace(facts, provenance=provenance)
        task.recorder = Recorder(self.store, facts, member.trained, task.run_id)
        if task.attempt > 1:
            task.recorder.writer.add_note(f"Attempt {task.attempt}: earlier workers died.")
        self.observer.member_began(task.run_id, member.label)
        task.show = task.following.enter_context(self.observer.following(task.run_id, facts))
        return task.recorder

    def _record(self, worker: Worker, task: _Task, event: events.Event) -> None:
        assert task.recorder
        task.recorder.emit(event)
        task.show(event)
        if isinstance(event, events.MetricsReported) and not task.is_pruned:
            score = event.values.get(EVALUATION_RETURN)
            if score is not None and task.member.should_prune(event.step, score):
                task.is_pruned = True
                worker.ask_to_stop(task.run_id)

    def _end(self, task: _Task, ended: Ended) -> None:
        member, spec = task.member, task.spec
        # A job that could not even be built is a run too, so that its error is kept.
        recorder = task.recorder or self._begin(
            task, Started(Placement(spec.engine, spec.device, 1), {})
        )
        is_pruned = task.is_pruned and ended.status == "interrupted"
        if is_pruned:
            recorder.writer.add_note(PRUNED_NOTE)
        task.following.close()
        recorder.end(ended.status, ended.error)
        if ended.status == "finished" and not member.trained and member.spec.eval_episodes:
            self._waiting.appendleft(self._first_task(replace(member, trained=task.run_id)))
            return
        run = get_run(self.store, member.trained or task.run_id)
        if not (is_complete(run) or is_pruned):
            self.shortfalls.append(run)
        member.when_over(run)
        self.observer.member_ended(member.label, run)

    def _reap_worker(self, worker: Worker, cause: str) -> None:
        self._idle = [each for each in self._idle if each is not worker]
        if worker in self._starting:
            self._starting.remove(worker)
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILED_STARTS * self._executor.size:
                raise RecordingError(f"No worker would start. The last one {cause}.")
        if not (task := self._busy.pop(worker, None)):
            return
        if task.attempt >= self._executor.attempts or self.stop.is_set():
            self._end(task, Ended("lost", f"Its worker {cause}."))
            return
        # From the start, so that the result is that of an undisturbed run, and is there once.
        self.observer.remark(f"{task.member.label}: its worker {cause}. Starting it again.")
        if task.recorder:
            task.following.close()
            task.recorder.end("lost", f"Its worker {cause}.")
            # It has to stay if someone has built on one of its checkpoints meanwhile.
            with suppress(StoreError):
                delete_runs(self.store, [task.run_id], cascade=False)
        self._waiting.appendleft(_Task(task.member, task.spec, task.model, task.attempt + 1))
