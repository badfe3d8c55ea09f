"""Follows a run that another process is making, by polling the store."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentctl.agents.events import Progress
from agentctl.analysis.figures.curves import Curve, own_curves
from agentctl.analysis.progress import awaits_evaluation, run_progress
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run
from agentctl.store.write.liveness import mark_lost_runs

POLL_SECONDS = 1.0


@dataclass(frozen=True)
class RunUpdate:
    """A running run at one poll. A group has no progress."""

    run: Run
    progress: Progress | None
    curves: list[Curve]


def watch_run(
    store: Store,
    run: Run,
    show: Callable[[Run, Iterator[RunUpdate]], None],
    curve_keys: Sequence[str],
) -> Run:
    """Returns the run once it has ended, and with it the evaluation that ends a training.

    `show` is given each of the two, with its updates until it ends.
    """
    show(run, _updates(store, run.id, curve_keys))
    run = get_run(store, run.id)
    while awaits_evaluation(run):
        time.sleep(POLL_SECONDS / 5)
        run = get_run(store, run.id)
    if run.evaluation:
        show(run.evaluation, _updates(store, run.evaluation.id, curve_keys))
    return get_run(store, run.id)


def _updates(store: Store, run_id: str, curve_keys: Sequence[str]) -> Iterator[RunUpdate]:
    while (run := get_run(store, run_id)).status == "running":
        curves = own_curves(store, run, curve_keys) if curve_keys else []
        yield RunUpdate(run, run_progress(store, run), curves)
        time.sleep(POLL_SECONDS)
        mark_lost_runs(store)
