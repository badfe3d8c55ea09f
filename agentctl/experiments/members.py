"""Sorts a group's runs into the slots of its design, and tells what is left of each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentctl.agents.specs.training import TrainSpec
from agentctl.experiments import grids
from agentctl.experiments.designs import Design, Setting
from agentctl.runs.plans.plan import Plan
from agentctl.runs.references import Model
from agentctl.runs.specs import group_spec, has_failed, is_complete, training_spec
from agentctl.secrets.placeholders import restored
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run


@dataclass(frozen=True)
class Slot:
    """One seed of one setting, and the runs that have tried it, newest first."""

    setting: Setting
    seed: int
    # The group of a sweep's setting, once that has been made.
    inner_group: Run | None
    tries: Sequence[Run]

    @property
    def label(self) -> str:
        return grids.describe_run(self.setting.variation, self.seed)

    @property
    def is_complete(self) -> bool:
        return any(map(is_complete, self.tries))

    @property
    def newest(self) -> Run | None:
        """The run that stands for it: one that is complete, or else the last try."""
        return next(filter(is_complete, self.tries), self.tries[0] if self.tries else None)

    def plan_rest(self, planned: TrainSpec, model: Model | None) -> Plan[TrainSpec]:
        """`planned` is its setting on the code in use, and `model` what that starts from."""
        spec = replace(planned, seed=self.seed)
        trained = next((run for run in self.tries if run.status == "finished"), None)
        saved = next(filter(None, map(Model.to_resume, self.tries)), None)
        if saved and not trained:
            return Plan(replace(spec, model_input=saved.pinned, resume=True), saved)
        return Plan(spec, model, trained=trained)


def find_slots(store: Store, group_id: str, design: Design, only: int | None = None) -> list[Slot]:
    """Each setting's seeds in turn, or just the slot at position `only` in that order."""
    children: defaultdict[str | None, list[Run]] = defaultdict(list)
    for run in runs_inside(store, group_id):
        children[run.outer_run].append(run)
    inner_groups = {
        grids.describe(restored(variation)): run
        for run in children[group_id]
        if (variation := group_spec(run).variation) is not None
    }
    if only is not None:
        design = design.narrowed_to(only)
    slots = []
    for setting in design.settings:
        inner = inner_groups.get(grids.describe(restored(setting.variation)))
        home = group_id if design.kind == "seeds" else inner.id if inner else ""
        tries: defaultdict[int | None, list[Run]] = defaultdict(list)
        for run in reversed(children[home]):
            # Anyone can send a run that claims to be a seed of this group.
            if _has_plan(run, setting.spec):
                tries[run.seed].append(run)
        slots += [Slot(setting, seed, inner, tries[seed]) for seed in design.seeds]
    return slots


def status_of(slots: Sequence[Slot]) -> str:
    """The status of a group in which no process is working.

    As in a pool, it has failed only once every run has had its turn.
    """
    statuses = set(map(_status, slots))
    return next(
        (word for word in ("lost", "interrupted", "failed") if word in statuses), "finished"
    )


def _status(slot: Slot) -> str:
    run = slot.newest
    if run is None:
        return "interrupted"
    if is_complete(run):
        return "finished"
    if has_failed(run):
        return "failed"
    return "lost" if (run.evaluation or run).status == "lost" else "interrupted"


def _has_plan(run: Run, planned: TrainSpec) -> bool:
    """Whether a run is of this setting, on any version of the code: a fix undoes no seed."""
    own = training_spec(run)
    if own is None or not (own.resume or own.model_input == planned.model_input):
        return False
    plans = [spec.without_code() for spec in (own, planned.without_secrets())]
    first, second = ([s.agent, s.environment, s.steps, s.later_setting] for s in plans)
    return first == second
