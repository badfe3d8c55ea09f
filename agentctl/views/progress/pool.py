"""Progress of many runs on stderr: a line as each ends, and a live table of the rest."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from agentctl.agents import events
from agentctl.experiments.scheduler import PoolObserver
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.types import Run, RunFacts
from agentctl.views import formats
from agentctl.views.progress.single import MAX_GAP_SECONDS, Meter, is_live
from agentctl.views.terminal import stderr, visible, visible_lines

MAX_ROWS = 16
BAR_WIDTH = 10


class PoolTable(PoolObserver):
    def __init__(self) -> None:
        self.console = stderr()
        self._labels: dict[str, str] = {}
        self._meters: dict[str, Meter] = {}
        self._notices: set[str] = set()
        self._ended = self._expected = 0
        self._began = self._printed_at = monotonic()

    def remark(self, text: str) -> None:
        self._print(Text(visible_lines(text)))

    def expect(self, count: int) -> None:
        self._expected += count

    def member_began(self, run_id: str, label: str) -> None:
        self._labels[run_id] = label

    @contextmanager
    def following(self, run_id: str, facts: RunFacts) -> Iterator[events.Emit]:
        meter = self._meters[run_id] = Meter(facts.type == "learn")
        if facts.type == "learn" and (reason := facts.provenance.get("engine_reason")):
            self._note_once(f"Engine: {facts.engine} ({reason})")

        def show(event: events.Event) -> None:
            if isinstance(event, events.Remarks):
                self._note_once(event.text)
            else:
                meter.take(event)
            if monotonic() - self._printed_at > MAX_GAP_SECONDS and not is_live(self.console):
                self.remark(self._totals())

        try:
            yield show
        finally:
            del self._meters[run_id], self._labels[run_id]

    def member_ended(self, label: str, run: Run) -> None:
        self._ended += 1
        outcome = formats.status(run)
        if run.scored_run:
            metrics = run.scored_run.metrics
            success = formats.success_remark(metrics.get(SUCCESS_RATE))
            where = f" on {env}" if (env := formats.scored_on(run)) else ""
            best = (
                f", best {formats.reward(run.best_evaluation.reward)}"
                if run.best_evaluation
                else ""
            )
            outcome = Text(
                visible(f"eval {formats.reward_over_episodes(metrics)}{where}{success}{best}")
            )
        line = Text.assemble(f"[{self._ended}/{self._expected}] ", (run.short_id, "bold"))
        line += Text.assemble(f"  {visible(label)}  ", outcome)
        self._print(line)

    def __rich__(self) -> Group:
        grid = Table.grid(padding=(0, 2))
        meters = list(self._meters.items())[:MAX_ROWS]
        taken = max([50, *(len(meter.brief()) + BAR_WIDTH + 4 for _, meter in meters)])
        grid.add_column(
            no_wrap=True, overflow="ellipsis", max_width=max(self.console.width - taken, 12)
        )
        grid.add_column()
        grid.add_column(no_wrap=True)
        for run_id, meter in meters:
            if progress := meter.progress:
                grid.add_row(
                    Text(visible(self._labels.get(run_id, ""))),
                    ProgressBar(progress.total, progress.done, width=BAR_WIDTH),
                    Text(meter.brief()),
                )
        return Group(grid, Text(self._totals(), "dim"))

    def _totals(self) -> str:
        seconds, running = monotonic() - self._began, len(self._meters)
        text = f"{self._ended:,} of {self._expected:,} ended, "
        text += f"{running} running" if running else "waiting for workers"
        shares = [
            m.progress.done / m.progress.total for m in list(self._meters.values()) if m.progress
        ]
        if self._ended and (left := self._expected - (done := self._ended + sum(shares))) > 0:
            text += f", about {formats.duration(seconds * left / done)} left"
        return text

    def _note_once(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._print(Text.assemble(("note: ", "yellow"), visible_lines(text)))

    def _print(self, line: Text) -> None:
        self._printed_at = monotonic()
        # A closed pipe or terminal is no reason to stop the runs.
        with suppress(OSError):
            self.console.print(line, soft_wrap=not is_live(self.console))


@contextmanager
def following_pool() -> Iterator[PoolTable]:
    table = PoolTable()
    live = Live(table, console=table.console, transient=True, refresh_per_second=2)
    if is_live(table.console):
        live.start()
    try:
        yield table
    finally:
        with suppress(OSError):
            live.stop()
