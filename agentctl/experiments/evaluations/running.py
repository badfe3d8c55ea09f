"""Plays the evaluations that a group lacks, so that starting and resuming are one thing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from agentctl.analysis.grouping.slots import Slot, evaluations_in, what_it_scores
from agentctl.experiments import grids
from agentctl.experiments.evaluations.design import EvaluationDesign
from agentctl.experiments.groups import OpenGroup
from agentctl.experiments.scheduler import Member, Scheduler
from agentctl.runs.execution import unscored_run
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.references import pinned_model
from agentctl.runs.tasks import Task
from agentctl.store.read.queries import get_runs
from agentctl.store.types import Run


def run_evaluations(design: EvaluationDesign, scheduler: Scheduler, group: OpenGroup) -> None:
    """Makes an evaluation for each slot that has no finished one, and whose model is still here."""
    store = scheduler.store
    trainings = get_runs(store, {slot.training or "" for slot in design.slots})
    tries = evaluations_in(store, group.id, design.slots)
    todo = {
        what_it_scores(slot): (slot, spec)
        for slot, spec, run in zip(design.slots, design.specs, tries, strict=True)
        if not (run and run.status == "finished")
        if not slot.training or slot.training in trainings
    }
    group.left = len(todo)
    labels, provenance = Labels(outer_run=group.id), {"experiment": group.id}
    model_of = cache(partial(pinned_model, store))

    def count(run: Run) -> None:
        if (run.evaluation or run).status == "finished":
            group.left -= 1
        elif run not in scheduler.shortfalls:
            scheduler.shortfalls.append(run)

    def members() -> Iterator[Member]:
        for slot, spec in todo.values():
            model = model_of(spec.model_input) if spec.model_input else None
            plan = Plan(replace(spec, model_input=model.pinned if model else None), model)
            lacks_score = model and not model.run.scored_run
            scores_run = unscored_run(plan) if lacks_score else None
            task = Task(plan, labels, provenance, scores_run=scores_run)
            yield Member(_label(slot, trainings.get(slot.training or "")), task, when_over=count)

    scheduler.run(members(), group.left)


def _label(slot: Slot, training: Run | None) -> str:
    which = f"of {training.name or training.short_id}" if training else ""
    return f"{grids.describe(slot.variation)} {which}".strip()
