"""Carries out a plan in this process: builds its job, and records it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.kinds import Job, build_job
from agentctl.agents.specs.evaluation import EVALUATION_SEED, EvalSpec
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.user_code.stored import as_first_read
from agentctl.errors import InputError, RecordingError
from agentctl.runs.inputs import input_folders
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.recorder import Observer, record
from agentctl.runs.references import find_model
from agentctl.runs.specs import evaluation_spec, is_complete, training_spec
from agentctl.runs.tasks import Task
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.read.queries import get_run, get_runs
from agentctl.store.types import Run
from agentctl.system.signals import StopRequest, stop_on_signals

MAX_RETRIES = 10


@dataclass(frozen=True)
class Result:
    run: Run
    # The signal that cut the work short, if one did.
    signal: int | None = None
    is_out_of_time: bool = False

    @property
    def failed_run(self) -> Run | None:
        runs = [self.run, self.run.evaluation]
        return next((run for run in runs if run and run.status in ("failed", "lost")), None)


def check_plan(store: Store, plan: Plan[Any], observer: Observer) -> Placement:
    """Builds everything as a real run would, and records nothing."""
    from agentctl.agents.sb3.models import dry_run

    with dry_run(), closing(_build(store, Task(plan))) as job:
        for text in (*_remarks(plan), *job.notices):
            observer.remark(text)
        return job.placement


def execute(
    store: Store,
    plan: Plan[Any],
    labels: Labels,
    observer: Observer,
    deadline: float = math.inf,
    runner_host: object = None,
    **outputs: Any,
) -> Result:
    """Makes the plan's run, and after a training its final evaluation.

    A training stops at the `deadline`, on the clock of `time.monotonic`. `outputs` are what an
    evaluation writes beside its run: `video`, `trace`, `dataset` and `watchers`. Env runners are
    processes of this machine, unless there is a `runner_host`.
    """
    if plan.trained and is_complete(plan.trained):
        for text in plan.remarks:
            observer.remark(text)
        return Result(get_run(store, plan.trained.id))

    hosting = {"runner_host": runner_host} if runner_host else {}

    def start(current: Plan[Any]) -> Result:
        task = Task(current, labels, {}, _evaluation_seed(current), unscored_run(current))
        task = _scored_like_original(task).first_step(store)
        job = _build(store, task, **hosting, **outputs)
        with stop_on_signals(deadline) as stop:
            run = _record(store, task, job, observer, stop)
            # Its replay buffer can be gigabytes, which the evaluation has no use for.
            del job
            scoring = task.follow_up(store, run.id, run.status)
            while scoring and not stop.is_signalled():
                _score(store, current.trained or run, scoring, observer, stop, hosting)
                scoring = scoring.then
        run = get_run(store, (current.trained or run).id)
        return Result(run, stop.signal, stop.has_timed_out(run.status))

    with _explaining_deletion(store, plan):
        return _with_newest_checkpoint(store, plan, start)


def _score(
    store: Store,
    run: Run,
    task: Task,
    observer: Observer,
    stop: StopRequest,
    hosting: dict[str, Any],
) -> None:
    with ExitStack() as stack:
        try:
            stack.enter_context(as_first_read(task.plan.spec.environment.files))
            with _explaining_deletion(store, task.plan):
                job = _build(store, task, **hosting)
        except SpecError as error:
            raise RecordingError(
                f"Run {run.short_id} is finished, but could not be evaluated. {error}"
            ) from error
        _record(store, task, job, observer, stop)


def _remarks(plan: Plan[Any]) -> list[str]:
    """The plan's own, and what its env has noted while reading its data."""
    return [*plan.remarks, *plan.spec.environment.facts.get("derived", {}).get("notes", ())]


def _build(store: Store, task: Task, **outputs: Any) -> Job:
    spec = task.plan.spec
    return build_job(spec, task.checkpoint_folder, input_folders(store, spec), **outputs)


def _record(store: Store, task: Task, job: Job, observer: Observer, stop: StopRequest) -> Run:
    with closing(job):
        for text in task.plan.remarks if task.scores_run or task.then else _remarks(task.plan):
            observer.remark(text)
        facts = task.facts(job.placement)
        should_stop = stop.is_set if task.is_training else stop.is_signalled
        return get_run(
            store, record(store, job, task.plan.spec, facts, observer, should_stop, task.scores_run)
        )


@contextmanager
def _explaining_deletion(store: Store, plan: Plan[Any]) -> Iterator[None]:
    """Says so if the plan's model was deleted, whose missing files would look like damage.

    Nothing keeps `runs rm` from a model until the run that uses it has been recorded.
    """
    try:
        yield
    except (SpecError, StoreError, OSError) as error:
        if plan.model and not get_runs(store, [plan.model.run.id]):
            name = plan.model.run.short_id
            raise InputError(f"Run {name} was deleted while its model was being loaded.") from error
        raise


def _with_newest_checkpoint(
    store: Store, plan: Plan[Any], start: Callable[[Plan[Any]], Result]
) -> Result:
    """Starts the plan, and again if a run in training has meanwhile replaced its checkpoint."""
    for _ in range(MAX_RETRIES):
        model = plan.model
        if model is None or model.run.status != "running":
            break
        try:
            return start(plan)
        except (SpecError, StoreError, OSError):
            listed = get_run(store, model.run.id).checkpoints
            if any(saved.sha256 == model.checkpoint.sha256 for saved in listed):
                raise
        newer = find_model(store, model.run.id, model.checkpoint.name)
        remarks = tuple(newer.choice if text == model.choice else text for text in plan.remarks)
        spec = replace(plan.spec, model_input=newer.pinned)
        plan = replace(plan, spec=spec, model=newer, remarks=remarks)
    return start(plan)


def unscored_run(plan: Plan[Any]) -> str | None:
    """The learn run that lacks its final evaluation, if the plan is for just that."""
    model = plan.model
    if not isinstance(plan.spec, EvalSpec) or model is None or model.checkpoint.name != "final":
        return None
    own = model.run.evaluation
    usual = model.spec.evaluation(EVALUATION_SEED).after_curriculum(model.curriculum())
    # An older run's spec does not say whether its env forgets.
    rules = replace(usual.protocol, version=plan.spec.protocol.version)
    is_same = replace(usual, protocol=rules).protocol_id == plan.spec.protocol_id
    is_same = is_same and plan.spec.agent == model.spec.agent
    return model.run.id if is_same and not (own and own.status in ("running", "finished")) else None


def _scored_like_original(task: Task) -> Task:
    """Returns a rerun on the same code with the curriculum's stage that its original was scored at.

    That need not be where it ended, as for the trials of a search, which all get one stage.
    """
    original, spec = task.plan.original, task.plan.spec
    if not (original and original.evaluation):
        return task
    trained, scored = training_spec(original), evaluation_spec(original.evaluation)
    if not (trained and scored and trained.code_hashes == spec.code_hashes):
        return task
    stage = scored.environment.calls[len(spec.environment.calls) :]
    return replace(task, stage_to_score=lambda _: stage)


def _evaluation_seed(plan: Plan[Any]) -> int:
    """The final evaluation's base seed. A trial had one of its own, and so has its rerun."""
    scored = plan.original and plan.original.evaluation
    spec = evaluation_spec(scored) if scored else None
    return spec.protocol.seed if spec else EVALUATION_SEED
