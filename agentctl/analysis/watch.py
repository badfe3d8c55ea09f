"""Follows a run that another process is making, by polling the store."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentctl.agents.events import Progress
from agentctl.agents.metrics.keys import EPISODE_WINDOW
from agentctl.analysis.curves import Curve, first_step, own_curves
from agentctl.runs.specs import evaluation_spec, plans_evaluation, training_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE, measure_statistics
from agentctl.store.read.queries import get_run
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Run
from agentctl.store.write.liveness import mark_lost_runs

POLL_SECONDS = 1.0
# How long after a training's end its evaluation may still begin.
HANDOVER_SECONDS = 10.0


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
    while _awaits_evaluation(run):
        time.sleep(POLL_SECONDS / 5)
        run = get_run(store, run.id)
    if run.evaluation:
        show(run.evaluation, _updates(store, run.evaluation.id, curve_keys))
    return get_run(store, run.id)


def _awaits_evaluation(run: Run) -> bool:
    is_planned = run.status == "finished" and plans_evaluation(run)
    is_recent = abs(time.time() - (run.ended_at or 0)) < HANDOVER_SECONDS
    return is_planned and is_recent and not run.evaluation


def _updates(store: Store, run_id: str, curve_keys: Sequence[str]) -> Iterator[RunUpdate]:
    while (run := get_run(store, run_id)).status == "running":
        curves = own_curves(store, run, curve_keys) if curve_keys else []
        yield RunUpdate(run, _progress(store, run), curves)
        time.sleep(POLL_SECONDS)
        mark_lost_runs(store)


def _progress(store: Store, run: Run) -> Progress | None:
    steps = int(run.metrics.get("step_count", 0))
    if training := training_spec(run):
        done, total = first_step(run) + steps, training.steps
    elif evaluation := evaluation_spec(run):
        done, total = int(run.metrics.get("episode_count", 0)), evaluation.protocol.episodes
    else:
        return None
    recent = read_episodes(store, run.id, last=EPISODE_WINDOW)
    reward = sum(episode.reward for episode in recent) / len(recent) if recent else None
    measures = measure_statistics((episode.info for episode in recent), len(recent))
    return Progress(done, total, steps, reward, measures.get(SUCCESS_RATE))
