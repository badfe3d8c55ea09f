"""Starts or resumes an experiment on local workers or on a cluster."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentctl.agents.errors import SpecError, describe
from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.scope import current_snapshot
from agentctl.analysis.grouping.slots import slots_of
from agentctl.errors import InputError, OutOfTimeError, RecordingError
from agentctl.experiments.designs import Design, check
from agentctl.experiments.evaluations.design import EvaluationDesign
from agentctl.experiments.evaluations.running import run_evaluations
from agentctl.experiments.executors.local import LocalPool
from agentctl.experiments.executors.messages import Executor, Pool
from agentctl.experiments.groups import open_group, run_design
from agentctl.experiments.members import find_slots
from agentctl.experiments.scheduler import Member, PoolObserver, Scheduler
from agentctl.experiments.search_spaces import extremes, read_space
from agentctl.runs.execution import Result, execute
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.specs import EVALUATIONS, is_complete
from agentctl.runs.tasks import Task
from agentctl.store.db.connection import Store
from agentctl.store.errors import ClaimedError, StoreError
from agentctl.store.read.names import runs_named
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run, RunFacts, short_id
from agentctl.store.write.groups import GroupWriter
from agentctl.system.signals import stop_on_signals


@dataclass(frozen=True)
class ExperimentPlan:
    """The group to open, or to open again, and where its runs are made."""

    group: RunFacts
    pool: Pool
    # The position of the one run to make, while other processes may make the rest.
    only: int | None = None
    # Whether a new group is refused, with ClaimedError, if its name has been taken meanwhile.
    has_sole_name: bool = False
    # What to note on the group before it goes on.
    note: str | None = None


@dataclass(frozen=True)
class Outcome:
    run: Run
    shortfalls: Sequence[Run] = ()
    signal: int | None = None
    is_out_of_time: bool = False
    # The run that `only` stands for, once there is one.
    member: Run | None = None


def run_experiment(store: Store, plan: ExperimentPlan, observer: PoolObserver) -> Outcome:
    """Runs what a group's spec asks for, and the group still lacks."""
    facts, only = plan.group, plan.only
    carry_out = _procedure(facts.spec, only)
    device = facts.spec["base"]["device"]
    evaluations = sum(not slot.scored_by for slot in slots_of(facts))

    def refuse_namesake() -> None:
        if plan.has_sole_name and runs_named(store, facts.name or ""):
            raise ClaimedError(f"Another process has just made {facts.name!r}.")

    with _scheduling(store, plan.pool, device, observer, evaluations) as scheduler:
        code, stop = current_snapshot().files, scheduler.stop
        writer = GroupWriter(store, facts, part=only, code=code, find=refuse_namesake)
        with open_group(scheduler, writer) as group, suppress(KeyboardInterrupt):
            observer.remark(f"Group {short_id(group.id)}")
            try:
                if plan.note:
                    writer.add_note(plan.note)
                carry_out(scheduler, group)
            except (StoreError, SpecError) as error:
                raise RecordingError(
                    f"Group {short_id(group.id)} could not go on. {error}"
                ) from error
        run, member = get_run(store, group.id), None
        status = run.status
        if only is not None:
            (slot,) = find_slots(store, group.id, Design.from_json(facts.spec), only)
            member = slot.newest
            status = group.own_status()
        return Outcome(run, scheduler.shortfalls, stop.signal, stop.has_timed_out(status), member)


def planned_specs(spec: Mapping[str, Any]) -> list[TrainSpec]:
    """The spec of each of an experiment's settings, or the one that its search starts from."""
    if spec["experiment"] == "tune":
        return [parse_training(spec["base"])]
    return [setting.spec for setting in Design.from_json(spec).settings]


def names_needing_trust(spec: Mapping[str, Any]) -> list[str]:
    """The unlisted names in an experiment's settings, and any text that its search could pick."""
    try:
        space = read_space(spec["space"].items()) if spec["experiment"] == "tune" else {}
        names = unlisted_names(*planned_specs(spec))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The experiment's spec cannot be read: {describe(error)}") from None
    names += [
        f"{key}={value}"
        for key, dimension in space.items()
        for value in extremes(dimension)
        if not re.fullmatch(r"[\d\s.,e+\[\]-]*|True|False|None", value)
    ]
    return list(dict.fromkeys(names))


def run_remotely(
    store: Store, plan: Plan[TrainSpec], labels: Labels, pool: Pool, observer: PoolObserver
) -> Result:
    """Makes one training on a cluster, with no group around it."""
    if plan.trained and is_complete(plan.trained):
        return execute(store, plan, labels, observer)
    check(store, plan, observer, is_remote=True)
    over: list[Run] = []
    member = Member(f"seed {plan.spec.seed}", Task(plan, labels), when_over=over.append)
    with _scheduling(store, pool, plan.spec.device, observer) as scheduler:
        scheduler.run(iter([member]), 1)
    stop = scheduler.stop
    if over:
        return Result(over[0], stop.signal, stop.has_timed_out(over[0].status))
    if stop.has_timed_out("interrupted"):
        raise OutOfTimeError("--max-time ran out before a worker was free.")
    raise KeyboardInterrupt


def _procedure(spec: Mapping[str, Any], only: int | None) -> Callable[..., None]:
    if spec["experiment"] == "tune":
        from agentctl.experiments.search import Search

        return Search.from_json(spec).run
    if spec["experiment"] == EVALUATIONS:
        return partial(run_evaluations, EvaluationDesign.from_json(spec))
    design = Design.from_json(spec)
    return lambda scheduler, group: run_design(scheduler, group, design, group.id, only)


@contextmanager
def _scheduling(
    store: Store, pool: Pool, device: str, observer: PoolObserver, evaluations: int = 0
) -> Iterator[Scheduler]:
    """Yields a scheduler. If its work is only so many `evaluations`, it may need no workers."""
    # Ray installs signal handlers when it connects, so ours come after.
    with closing(_executor(pool, device)) as executor, stop_on_signals(pool.deadline) as stop:
        workers = executor
        if evaluations and isinstance(executor, LocalPool):
            from agentctl.experiments.executors.lazy import LazyPool

            workers = LazyPool(executor, evaluations, stop)
        yield Scheduler(store, workers, observer, stop)


def _executor(pool: Pool, device: str) -> Executor:
    if pool.ray is not None:
        from agentctl.experiments.executors.ray_cluster import Cluster

        return Cluster(pool.ray, pool.jobs, needs_gpu=device.startswith("cuda"))
    from agentctl.agents.sb3.machine.devices import usable_cores

    return LocalPool(pool.jobs or usable_cores())
