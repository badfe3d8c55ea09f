"""Runs what is left of a design inside its group, so that starting and resuming are one thing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import seal_again
from agentctl.experiments import grids
from agentctl.experiments.designs import Design, Setting
from agentctl.experiments.members import find_slots, status_of
from agentctl.experiments.scheduler import Member, Scheduler
from agentctl.runs.facts import group_facts
from agentctl.runs.labels import MAX_NAME_LENGTH, Labels
from agentctl.runs.references import model_input_of
from agentctl.runs.specs import is_complete
from agentctl.runs.tasks import Task
from agentctl.store.db.connection import Store
from agentctl.store.read.names import runs_named
from agentctl.store.types import Run, RunFacts
from agentctl.store.write.groups import Ending, GroupWriter
from agentctl.store.write.liveness import mark_lost_runs


class OpenGroup:
    """A group that this process works in. It ends as finished only if no member is left."""

    def __init__(self, scheduler: Scheduler, writer: GroupWriter, left: int = 1) -> None:
        self.writer, self.id = writer, writer.id
        # Members that are not complete, and of those the ones that may still become so.
        self.left = self.unended = left
        # Set if other processes make members too, so that only the store knows how they stand.
        self.read_status: Callable[[], str] | None = None
        self._store, self._stop, self._is_open = scheduler.store, scheduler.stop, True

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        if self.read_status:
            mark_lost_runs(self._store)
        self.writer.leave(self._ending)

    def own_status(self) -> str:
        """How the members stand that this process had to make."""
        return "finished" if not self.left else "interrupted" if self._stop.is_set() else "failed"

    def _ending(self) -> Ending:
        status = (self.read_status or self.own_status)()
        return status, "Some of its runs did not finish." if status == "failed" else None


def shared_by(values: Iterable[str | None]) -> str | None:
    """Returns the env or the algorithm that all of a group's runs have, if they have the same."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def experiment_facts(
    labels: Labels, specs: Sequence[TrainSpec], spec: Mapping[str, Any]
) -> RunFacts:
    env = shared_by(planned.environment.id for planned in specs)
    algo = shared_by(planned.algo_name for planned in specs)
    return replace(group_facts(labels), env=env, algo=algo, spec=spec)


def design_facts(design: Design, labels: Labels) -> RunFacts:
    return experiment_facts(labels, [setting.spec for setting in design.settings], design.to_json())


def run_design(
    scheduler: Scheduler,
    group: OpenGroup,
    design: Design,
    experiment_id: str,
    only: int | None = None,
) -> None:
    """Makes the runs that the group lacks, or the one at position `only`.

    `experiment_id` is this group, or one around it.
    """
    store = scheduler.store

    def share(opened: OpenGroup, settings: Sequence[Setting]) -> None:
        if only is not None:
            part = replace(design, settings=settings)
            opened.read_status = lambda: status_of(find_slots(store, group.id, part))

    def open_inner(setting: Setting, inner: Run | None, left: int) -> OpenGroup:
        facts = inner or _setting_facts(setting, group.id, experiment_id)
        writer = GroupWriter(store, facts, part=only, find=partial(_find_twin, store, facts))
        opened = OpenGroup(scheduler, writer, left)
        share(opened, [setting])
        return opened

    share(group, design.settings)
    model = model_input_of(store, design.settings[0].spec)
    todo = []
    for setting, grouped in groupby(
        find_slots(store, group.id, design, only), lambda slot: slot.setting
    ):
        slots = list(grouped)
        inner = slots[0].inner_group
        if left := [slot for slot in slots if not slot.is_complete]:
            todo.append((setting, inner, seal_again(setting.spec), left))
        elif inner and inner.status != "finished":
            # These runs are done, and only its status may lag behind.
            open_inner(setting, inner, 0).close()
    group.left = sum(len(slots) for *_, slots in todo)

    def start(still_open: ExitStack) -> Iterator[Member]:
        for setting, inner, planned, slots in todo:
            home = group
            if design.kind == "sweep":
                home = open_inner(setting, inner, len(slots))
                still_open.callback(home.close)
            labels, provenance = Labels(outer_run=home.id), {"experiment": experiment_id}
            for slot in slots:
                task = Task(slot.plan_rest(planned, model), labels, provenance)
                yield Member(slot.label, task, when_over=partial(_count_member, group, home))

    with ExitStack() as still_open:
        scheduler.run(start(still_open), group.left)


@contextmanager
def open_group(scheduler: Scheduler, source: RunFacts | GroupWriter) -> Iterator[OpenGroup]:
    """Opens a group by its facts, or takes over the writer of one that is open."""
    writer = source if isinstance(source, GroupWriter) else GroupWriter(scheduler.store, source)
    group = OpenGroup(scheduler, writer)
    try:
        yield group
    finally:
        group.close()


def _count_member(group: OpenGroup, home: OpenGroup, run: Run) -> None:
    for opened in {group, home}:
        if is_complete(run):
            opened.left -= 1
    home.unended -= 1
    if home is not group and not home.unended:
        home.close()


def _setting_facts(setting: Setting, outer_run: str, experiment_id: str) -> RunFacts:
    name = " ".join(grids.describe(setting.variation).split())[:MAX_NAME_LENGTH]
    spec = {"variation": dict(setting.variation)}
    facts = experiment_facts(Labels(name, outer_run=outer_run), [setting.spec], spec)
    return replace(facts, provenance={**facts.provenance, "experiment": experiment_id})


def _find_twin(store: Store, facts: RunFacts) -> Run | None:
    """The group that another task has just made for the same setting."""
    named = runs_named(store, facts.name or "")
    return next(
        (run for run in named if (run.outer_run, run.spec) == (facts.outer_run, facts.spec)), None
    )
