"""Starts or resumes an experiment on local workers or on a cluster."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from agentctl.agents.allowed import unlisted_names
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.spec import TrainSpec
from agentctl.errors import InputError, RecordingError
from agentctl.experiments.designs import Design
from agentctl.experiments.dispatching import Dispatcher, Member, PoolObserver
from agentctl.experiments.groups import open_group, run_design
from agentctl.experiments.local import LocalPool
from agentctl.experiments.messages import Executor, Pool
from agentctl.experiments.search_spaces import extremes, read_space
from agentctl.labels import Labels
from agentctl.planning import Plan
from agentctl.signals import stop_on_signals
from agentctl.store.database import Store
from agentctl.store.errors import StoreError
from agentctl.store.queries import get_run
from agentctl.store.values import Run, RunFacts


@dataclass(frozen=True)
class Outcome:
    run: Run
    shortfalls: list[Run]
    signal: int | None


def run_experiment(
    store: Store, facts: RunFacts | Run, pool: Pool, observer: PoolObserver
) -> Outcome:
    """`facts` describe a new group, or are the group to resume. Its spec says what to do."""
    if isinstance(facts, Run) and facts.status in ("running", "finished"):
        raise InputError(f"Run {facts.short_id} is {facts.status}, so there is nothing to resume.")
    carry_out = _procedure(facts.spec)
    device = facts.spec["base"]["device"]
    with _dispatching(store, pool, device, observer) as dispatcher:
        with open_group(dispatcher, facts) as group, suppress(KeyboardInterrupt):
            observer.remark(f"Group {group.id[:8]}")
            try:
                carry_out(dispatcher, group)
            except (StoreError, SpecError) as error:
                raise RecordingError(f"Group {group.id[:8]} could not go on. {error}") from error
        return Outcome(get_run(store, group.id), dispatcher.shortfalls, dispatcher.stop.signal)


def names_needing_trust(spec: Mapping[str, Any]) -> list[str]:
    """Those that an experiment's settings hold, and any text that its search could pick."""
    try:
        if spec["experiment"] == "tune":
            specs = [TrainSpec.from_json(spec["base"])]
            space = read_space(spec["space"].items())
        else:
            specs, space = [each.spec for each in Design.from_json(spec).settings], {}
        names = [name for each in specs for name in unlisted_names(each.environment, each.agent)]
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
) -> Outcome:
    """One training, with no group around it."""
    over: list[Run] = []
    member = Member(f"seed {plan.spec.seed}", plan.spec, plan.model, labels, when_over=over.append)
    with _dispatching(store, pool, plan.spec.device, observer) as dispatcher:
        dispatcher.run(iter([member]), 1)
    if not over:
        raise KeyboardInterrupt
    return Outcome(over[0], dispatcher.shortfalls, dispatcher.stop.signal)


def _procedure(spec: Mapping[str, Any]) -> Callable[..., None]:
    if spec["experiment"] == "tune":
        from agentctl.experiments.tuning import Search

        return Search.from_json(spec).run
    design = Design.from_json(spec)
    return lambda dispatcher, group: run_design(dispatcher, group, design, group.id)


@contextmanager
def _dispatching(
    store: Store, pool: Pool, device: str, observer: PoolObserver
) -> Iterator[Dispatcher]:
    # Ray installs signal handlers when it connects, so ours come after.
    with closing(_executor(pool, device)) as executor, stop_on_signals() as stop:
        yield Dispatcher(store, executor, observer, stop)


def _executor(pool: Pool, device: str) -> Executor:
    if pool.ray is not None:
        from agentctl.experiments.cluster import Cluster

        return Cluster(pool.ray, pool.jobs, needs_gpu=device.startswith("cuda"))
    from agentctl.agents.placement import usable_cores

    return LocalPool(pool.jobs or usable_cores())
