"""Runs what is left of a design inside its group, so that starting and resuming are one thing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import seal_again
from agentctl.experiments import grids
from agentctl.experiments.designs import Design, Setting
from agentctl.experiments.scheduler import Member, Scheduler, is_complete
from agentctl.runs.facts import group_facts
from agentctl.runs.labels import MAX_NAME_LENGTH, Labels
from agentctl.runs.plans import Plan
from agentctl.runs.references import Model, pinned_model
from agentctl.runs.specs import group_spec, training_spec
from agentctl.runs.tasks import Task
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run, RunFacts
from agentctl.store.write.writer import RunWriter


class OpenGroup:
    """A group that is running. It ends as finished only if `left` has reached 0."""

    def __init__(self, scheduler: Scheduler, facts: RunFacts | Run, left: int = 1) -> None:
        self.writer = RunWriter(scheduler.store, facts)
        self.id = self.writer.id
        # Members that are not complete, and of those the ones that may still become so.
        self.left = self.unended = left
        self._stop, self._is_open = scheduler.stop, True

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        if not self.left or self._stop.is_set():
            self.writer.end("interrupted" if self.left else "finished")
        else:
            self.writer.end("failed", "Some of its runs did not finish.")


def experiment_facts(
    labels: Labels, specs: Sequence[TrainSpec], spec: Mapping[str, Any]
) -> RunFacts:
    envs, algos = (
        {planned.environment.id for planned in specs},
        {planned.agent.algo_name for planned in specs},
    )
    env, algo = (shared.pop() if len(shared) == 1 else None for shared in (envs, algos))
    return replace(group_facts(labels), env=env, algo=algo, spec=spec)


def design_facts(design: Design, labels: Labels) -> RunFacts:
    return experiment_facts(labels, [setting.spec for setting in design.settings], design.to_json())


def run_design(scheduler: Scheduler, group: OpenGroup, design: Design, experiment_id: str) -> None:
    """Makes the runs that the group lacks. `experiment_id` is this group, or one around it."""
    earlier: defaultdict[str | None, list[Run]] = defaultdict(list)
    for run in runs_inside(scheduler.store, group.id):
        earlier[run.outer_run].append(run)
    inner_groups = {
        grids.describe(variation): run
        for run in earlier[group.id]
        if (variation := group_spec(run).variation) is not None
    }
    first_input = design.settings[0].spec.model_input
    model = pinned_model(scheduler.store, first_input) if first_input else None

    todo = []
    for setting in design.settings:
        inner = inner_groups.get(grids.describe(setting.variation))
        home = group.id if design.kind == "seeds" else inner.id if inner else ""
        members = list(_members_left(setting, design.seeds, model, earlier[home]))
        if members:
            todo.append((setting, inner, members))
        elif inner and inner.status != "finished":
            # Its runs are all done, and only its status lags behind.
            OpenGroup(scheduler, inner, left=0).close()
    group.left = sum(len(members) for _, _, members in todo)

    def start(still_open: ExitStack) -> Iterator[Member]:
        for setting, inner, members in todo:
            home = group
            if design.kind == "sweep":
                facts = inner or _setting_facts(setting, group.id, experiment_id)
                home = OpenGroup(scheduler, facts, len(members))
                still_open.callback(home.close)
            labels, provenance = Labels(outer_run=home.id), {"experiment": experiment_id}
            for member in members:
                count_member = partial(_count_member, group, home)
                task = replace(member.task, labels=labels, provenance=provenance)
                yield replace(member, task=task, when_over=count_member)

    with ExitStack() as still_open:
        scheduler.run(start(still_open), group.left)


@contextmanager
def open_group(scheduler: Scheduler, facts: RunFacts | Run) -> Iterator[OpenGroup]:
    group = OpenGroup(scheduler, facts)
    try:
        yield group
    finally:
        group.close()


def _count_member(group: OpenGroup, home: OpenGroup, run: Run) -> None:
    for opened in {group, home}:
        opened.left -= is_complete(run)
    home.unended -= 1
    if home is not group and not home.unended:
        home.close()


def _setting_facts(setting: Setting, outer_run: str, experiment_id: str) -> RunFacts:
    name = " ".join(grids.describe(setting.variation).split())[:MAX_NAME_LENGTH]
    spec = {"variation": dict(setting.variation)}
    facts = experiment_facts(Labels(name, outer_run=outer_run), [setting.spec], spec)
    return replace(facts, provenance={**facts.provenance, "experiment": experiment_id})


def _members_left(
    setting: Setting, seeds: Sequence[int], model: Model | None, earlier: Sequence[Run]
) -> Iterator[Member]:
    planned = seal_again(setting.spec)
    tries: defaultdict[int | None, list[Run]] = defaultdict(list)
    for run in reversed(earlier):
        # Anyone can send a run that claims to be a seed of this group.
        if _has_plan(run, planned):
            tries[run.seed].append(run)
    for seed in seeds:
        label = f"{grids.describe(setting.variation)} seed {seed}".strip()
        spec = replace(planned, seed=seed)
        trained = next((run for run in tries[seed] if run.status == "finished"), None)
        saved = next(filter(None, map(Model.to_resume, tries[seed])), None)
        if any(map(is_complete, tries[seed])):
            continue
        if trained:
            yield Member(label, Task(Plan(spec, model)), trained.id)
        elif saved:
            rest = replace(spec, model_input=saved.pinned, resume=True)
            yield Member(label, Task(Plan(rest, saved)))
        else:
            yield Member(label, Task(Plan(spec, model)))


def _has_plan(run: Run, planned: TrainSpec) -> bool:
    """Whether a run is of this setting, on any version of the code: a fix undoes no seed."""
    own = training_spec(run)
    if own is None or not (own.resume or own.model_input == planned.model_input):
        return False
    plans = [spec.without_code() for spec in (own, planned)]
    first, second = ([s.agent, s.environment, s.steps, s.later_setting] for s in plans)
    return first == second
