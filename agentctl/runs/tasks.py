"""A run that is about to be made, and the evaluation that follows a training.

This process and a pool's scheduler both go from task to task by `Task.follow_up`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentctl.agents.specs.evaluation import EVALUATION_SEED, TEST, EvalSpec
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import with_todays_inputs
from agentctl.runs.facts import run_facts
from agentctl.runs.labels import Labels
from agentctl.runs.plans.evaluations import plan_final_evaluation
from agentctl.runs.plans.plan import Plan
from agentctl.runs.references import find_model
from agentctl.store.db.connection import Store
from agentctl.store.types import RunFacts


@dataclass(frozen=True)
class Task:
    plan: Plan[Any]
    labels: Labels = field(default_factory=Labels)
    # Added to that of the run, and of its final evaluation.
    provenance: Mapping[str, object] = field(default_factory=dict)
    # The base seed of a training's final evaluation.
    evaluation_seed: int = EVALUATION_SEED
    # The learn run whose final evaluation this is.
    scores_run: str | None = None
    # What comes after it. The score of `best` on a test env has the final evaluation here, so that
    # a training which has that lacks nothing.
    then: "Task | None" = None
    # Takes the calls with which a training's curriculum has ended, and gives those to score it by.
    stage_to_score: Callable[[tuple[str, ...]], tuple[str, ...]] = tuple

    @property
    def is_training(self) -> bool:
        return isinstance(self.plan.spec, TrainSpec)

    @property
    def checkpoint_folder(self) -> Path | None:
        return self.plan.model.checkpoint.path if self.plan.model else None

    def facts(self, placement: Placement, worker: Mapping[str, object] | None = None) -> RunFacts:
        """The run in the store's terms. `worker` is the provenance of whoever does the work."""
        plan = self.plan
        facts = run_facts(with_todays_inputs(plan.spec), plan.model, placement, self.labels)
        original = {"rerun_of": plan.original.id} if plan.original else {}
        own = {**original, **plan.provenance, **self.provenance}
        provenance = {**facts.provenance, **own, **(worker or {})}
        return replace(facts, provenance=provenance)

    def first_step(self, store: Store) -> "Task":
        """This task, or just the evaluation if its plan is trained already."""
        if (trained := self.plan.trained) is None:
            return self
        model = find_model(store, trained.id, "final")
        # By the plan's spec and not the run's, since the device or the code can be others by now.
        spec = self.plan.spec.evaluation(self.evaluation_seed, model.pinned)
        spec = spec.after_curriculum(model.curriculum())
        return self._scoring(store, Plan(spec, model, remarks=self.plan.remarks))

    def follow_up(self, store: Store, run_id: str, status: str) -> "Task | None":
        """What comes after this task's run has ended: a finished training is evaluated."""
        spec = self.plan.spec
        if isinstance(spec, TrainSpec) and spec.eval_episodes and status == "finished":
            model = find_model(store, run_id, "final")
            stage = self.stage_to_score(model.curriculum())
            return self._scoring(store, plan_final_evaluation(model, self.evaluation_seed, stage))
        return self.then

    def _scoring(self, store: Store, final: Plan[EvalSpec]) -> "Task":
        """Returns the first evaluation of a finished training: on a test env, that of `best`."""
        assert final.model
        run = final.model.run
        labels = Labels(outer_run=run.id)
        task = Task(final, labels, self.provenance, scores_run=run.id)
        if final.spec.env_role != TEST or not run.checkpoint("best"):
            return task
        best = find_model(store, run.id, "best")
        plan = Plan(replace(final.spec, model_input=best.pinned), best)
        return Task(plan, labels, self.provenance, then=task)
