"""Carries out a plan: builds its job, records it, and follows a training with its evaluation."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.evaluation import EvaluationJob, TrainedAgent
from agentctl.agents.jobs.training import TrainingJob
from agentctl.agents.jobs.watchers import Watcher
from agentctl.agents.specs.training import EVALUATION_SEED, EvalSpec, Placement, TrainSpec
from agentctl.errors import RecordingError
from agentctl.runs.facts import evaluation_facts, training_facts
from agentctl.runs.labels import Labels
from agentctl.runs.plans import Plan, Spec, plan_final_evaluation
from agentctl.runs.recorder import Observer, record
from agentctl.runs.references import Model, find_model
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run, RunFacts
from agentctl.system.signals import StopRequest, stop_on_signals

MAX_RETRIES = 10


@dataclass(frozen=True)
class Result:
    run: Run
    # The signal that cut the work short, if one did.
    signal: int | None

    @property
    def failed_run(self) -> Run | None:
        runs = [self.run, self.run.evaluation]
        return next((run for run in runs if run and run.status in ("failed", "lost")), None)


def check_training(plan: Plan[TrainSpec], observer: Observer) -> Placement:
    """Builds everything as a real run would, and records nothing."""
    with closing(_training_job(plan)) as job:
        for text in (*plan.remarks, *job.notices):
            observer.remark(text)
        return job.placement


def run_training(store: Store, plan: Plan[TrainSpec], labels: Labels, observer: Observer) -> Result:
    return _keeping_up(store, plan, lambda current: _train(store, current, labels, observer))


def run_evaluation(
    store: Store,
    plan: Plan[EvalSpec],
    labels: Labels,
    observer: Observer,
    video: Path | None = None,
    trace: Path | None = None,
    watchers: Sequence[Watcher] = (),
) -> Result:
    def evaluate(plan: Plan[EvalSpec]) -> Result:
        job = EvaluationJob(plan.spec, _trained(plan.model), video, trace, watchers)
        with closing(job), stop_on_signals() as stop:
            for text in plan.remarks:
                observer.remark(text)
            facts = _marked(evaluation_facts(plan.spec, plan.model, job.placement, labels), plan)
            run_id = record(store, job, facts, observer, stop.is_set, _unscored_run(plan))
        return Result(get_run(store, run_id), stop.signal)

    return _keeping_up(store, plan, evaluate)


def _keeping_up(store: Store, plan: Plan[Spec], start: Callable[[Plan[Spec]], Result]) -> Result:
    """A run that is still training may replace the checkpoint while we get ready to load it."""
    for _ in range(MAX_RETRIES):
        model = plan.model
        if model is None or model.run.status != "running":
            break
        try:
            return start(plan)
        except (SpecError, StoreError, OSError):
            listed = get_run(store, model.run.id).checkpoints
            if any(each.sha256 == model.checkpoint.sha256 for each in listed):
                raise
        newer = find_model(store, model.run.id, model.checkpoint.name)
        remarks = tuple(newer.choice if text == model.choice else text for text in plan.remarks)
        spec = replace(plan.spec, model_input=newer.pinned)
        plan = replace(plan, spec=spec, model=newer, remarks=remarks)
    return start(plan)


def _unscored_run(plan: Plan[EvalSpec]) -> str | None:
    """The learn run that lacks its final evaluation, if this evaluation is just that."""
    model = plan.model
    if model is None or model.checkpoint.name != "final":
        return None
    own = model.run.evaluation
    is_same = model.spec.evaluation(EVALUATION_SEED).protocol_id == plan.spec.protocol_id
    return model.run.id if is_same and not (own and own.status in ("running", "finished")) else None


def _train(store: Store, plan: Plan[TrainSpec], labels: Labels, observer: Observer) -> Result:
    job = _training_job(plan)
    with stop_on_signals() as stop:
        with closing(job):
            for text in plan.remarks:
                observer.remark(text)
            facts = _marked(training_facts(plan.spec, plan.model, job.placement, labels), plan)
            run = get_run(store, record(store, job, facts, observer, stop.is_set))
        # Its replay buffer can be gigabytes, which the evaluation has no use for.
        del job
        if run.status == "finished" and plan.spec.eval_episodes and not stop.is_set():
            _evaluate_final(store, run, _evaluation_seed(plan), observer, stop)
    return Result(get_run(store, run.id), stop.signal)


def _evaluate_final(
    store: Store, run: Run, seed: int, observer: Observer, stop: StopRequest
) -> None:
    plan = plan_final_evaluation(store, run.id, seed)
    try:
        job = EvaluationJob(plan.spec, _trained(plan.model))
    except SpecError as error:
        message = f"Run {run.short_id} is finished, but could not be evaluated. {error}"
        raise RecordingError(message) from error
    with closing(job):
        facts = evaluation_facts(plan.spec, plan.model, job.placement, Labels(outer_run=run.id))
        record(store, job, facts, observer, stop.is_set, scores_run=run.id)


def _evaluation_seed(plan: Plan[TrainSpec]) -> int:
    """A tuning trial was scored on other episodes, and so is its rerun."""
    scored = plan.original and plan.original.evaluation
    return int(scored.spec["protocol"]["seed"]) if scored else EVALUATION_SEED


def _marked(facts: RunFacts, plan: Plan[Spec]) -> RunFacts:
    if plan.original is None:
        return facts
    return replace(facts, provenance={**facts.provenance, "rerun_of": plan.original.id})


def _training_job(plan: Plan[TrainSpec]) -> TrainingJob:
    return TrainingJob(plan.spec, plan.model.checkpoint.path if plan.model else None)


def _trained(model: Model | None) -> TrainedAgent | None:
    return TrainedAgent.load(model.checkpoint.path, model.checkpoint.sha256) if model else None
