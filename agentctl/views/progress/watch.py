"""Follows a run that another process is making, by looking at the store."""

import time
from collections.abc import Iterator

from rich.console import Group
from rich.live import Live

from agentctl.agents.events import Progress
from agentctl.agents.metrics import keys
from agentctl.analysis.curves import first_step, own_curves
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import get_run
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Run
from agentctl.store.write.liveness import mark_lost_runs
from agentctl.views.charts import layout, plots
from agentctl.views.progress.single import Meter, is_live
from agentctl.views.runs import report
from agentctl.views.tables import facts_grid
from agentctl.views.terminal import stderr

POLL_SECONDS = 1.0
# How long after a training's end its evaluation may still begin.
HANDOVER_SECONDS = 10.0


def watch_run(store: Store, run: Run) -> Run:
    """Returns the run once it has ended, and with it the evaluation that ends a training."""
    run = _follow(store, run)
    while _awaits_evaluation(run):
        time.sleep(POLL_SECONDS / 5)
        run = get_run(store, run.id)
    if run.evaluation:
        _follow(store, get_run(store, run.evaluation.id))
    return get_run(store, run.id)


def _awaits_evaluation(run: Run) -> bool:
    is_planned = run.status == "finished" and bool(run.spec.get("eval_episodes"))
    is_recent = abs(time.time() - (run.ended_at or 0)) < HANDOVER_SECONDS
    return is_planned and is_recent and not run.evaluation


def _follow(store: Store, run: Run) -> Run:
    meter = Meter(run.type == "learn", elapsed=time.time() - run.created_at)
    console = stderr()
    if not is_live(console):
        for now in _while_running(store, run.id):
            _update(store, now, meter)
            meter.print_if_due()
        return get_run(store, run.id)
    with Live(console=console, transient=True, auto_refresh=False) as live:
        for now in _while_running(store, run.id):
            _update(store, now, meter)
            curves = plots.sparkline_facts(own_curves(store, now, list(layout.TITLES)))
            live.update(Group(report.heading(now), "", meter, "", facts_grid(curves)), refresh=True)
    return get_run(store, run.id)


def _while_running(store: Store, run_id: str) -> Iterator[Run]:
    while (run := get_run(store, run_id)).status == "running":
        yield run
        time.sleep(POLL_SECONDS)
        mark_lost_runs(store)


def _update(store: Store, run: Run, meter: Meter) -> None:
    steps = int(run.metrics.get("step_count", 0))
    if run.type == "learn":
        done, total = first_step(run) + steps, run.spec["steps"]
    elif run.type == "evaluate":
        done, total = int(run.metrics.get("episode_count", 0)), run.spec["protocol"]["episodes"]
    else:
        return
    rewards = [each.reward for each in read_episodes(store, run.id, last=keys.EPISODE_WINDOW)]
    meter.take(Progress(done, total, steps, sum(rewards) / len(rewards) if rewards else None))
    meter.evaluation_reward = run.metrics.get(keys.EVALUATION_RETURN)
