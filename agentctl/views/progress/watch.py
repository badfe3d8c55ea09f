"""Progress on stderr of a run that another process is making."""

import time
from collections.abc import Iterator

from rich.console import Group
from rich.live import Live

from agentctl.agents.metrics import keys
from agentctl.analysis.figures.plots import TITLES
from agentctl.analysis.watch import RunUpdate
from agentctl.store.types import Run
from agentctl.views.charts import plots
from agentctl.views.progress.single import Meter, is_live
from agentctl.views.runs import report
from agentctl.views.tables import facts_grid
from agentctl.views.terminal import stderr


def curve_keys() -> list[str]:
    """The metrics that `show_updates` draws: none, unless stderr is a terminal."""
    return list(TITLES) if is_live(stderr()) else []


def show_updates(run: Run, updates: Iterator[RunUpdate]) -> None:
    """Shows a live panel on a terminal, and plain lines anywhere else, until the updates end."""
    meter = Meter(run.type == "learn", elapsed=time.time() - run.created_at)
    console = stderr()
    if not is_live(console):
        for update in updates:
            _update_meter(meter, update)
            meter.print_if_due()
        meter.print_last()
        return
    with Live(console=console, transient=True, auto_refresh=False) as live:
        for update in updates:
            _update_meter(meter, update)
            curves = facts_grid(plots.sparkline_facts(update.curves))
            live.update(Group(report.heading(update.run), "", meter, "", curves), refresh=True)


def _update_meter(meter: Meter, update: RunUpdate) -> None:
    if update.progress:
        meter.take(update.progress)
        meter.evaluation_reward = update.run.metrics.get(keys.EVALUATION_RETURN)
        meter.evaluation_success = update.run.metrics.get(keys.EVALUATION_SUCCESS)
