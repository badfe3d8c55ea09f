"""Progress on stderr: a live bar on a terminal, and plain lines anywhere else."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from agentctl.agents import events
from agentctl.agents.metrics import keys
from agentctl.runs.facts import lost_speed
from agentctl.runs.recorder import Observer
from agentctl.runs.specs import training_spec
from agentctl.store.types import RunFacts, short_id
from agentctl.views import formats
from agentctl.views.terminal import note, say, stderr

MIN_GAP_SECONDS = 2.0
MAX_GAP_SECONDS = 60.0


class TerminalObserver(Observer):
    def remark(self, text: str) -> None:
        say(text)

    @contextmanager
    def following(self, run_id: str, facts: RunFacts) -> Iterator[events.Emit]:
        if spec := training_spec(facts):
            say(_announcement(run_id, facts, f"{spec.steps:,} {spec.STEP_UNIT}s"))
        elif warning := lost_speed(facts):
            note(warning)
        meter = Meter(facts.type == "learn")
        console = stderr()
        if is_live(console):
            live = Live(meter, console=console, transient=True, refresh_per_second=4)
            live.start()
            try:
                yield meter.take
            finally:
                # After a hang-up there is no terminal left, and the run must still be ended.
                with suppress(OSError):
                    live.stop()
        else:
            yield meter.take_and_print
            meter.print_last()


def is_live(console: Console) -> bool:
    return console.is_terminal and not console.is_dumb_terminal


def _announcement(run_id: str, facts: RunFacts, budget: str) -> str:
    where = facts.provenance
    threads = formats.counted(where["threads"], "thread")
    reason = f" ({where['engine_reason']})" if where.get("engine_reason") else ""
    return (
        f"Run {short_id(run_id)}: {facts.algo} on {formats.datasets(facts) or facts.env}, "
        f"{budget}, seed {facts.seed}\nEngine: {facts.engine}, {where['device']}, {threads}{reason}"
    )


def _share(progress: events.Progress) -> float:
    return progress.done / progress.total if progress.total else 1.0


class Meter:
    def __init__(self, is_training: bool, elapsed: float = 0.0) -> None:
        self._is_training = is_training
        self._began = self._printed_at = monotonic() - elapsed
        self._printed: events.Progress | None = None
        self.progress: events.Progress | None = None
        self._seconds, self._is_waiting = 0.0, False
        self.evaluation_reward: float | None = None
        self.evaluation_success: float | None = None

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.Waiting) and not (self.progress and self.progress.done):
            self._is_waiting = True
        if isinstance(event, events.Progress):
            if self._is_waiting and event.done < event.total:
                # The wait says nothing of the speed.
                self._began, self._is_waiting = monotonic(), False
            self.progress, self._seconds = event, monotonic() - self._began
        elif isinstance(event, events.MetricsReported):
            if keys.EVALUATION_RETURN in event.values:
                self.evaluation_reward = event.values[keys.EVALUATION_RETURN]
                self.evaluation_success = event.values.get(keys.EVALUATION_SUCCESS)
        elif isinstance(event, events.Notice | events.Waiting):
            with suppress(OSError):
                note(event.text)

    def take_and_print(self, event: events.Event) -> None:
        self.take(event)
        if isinstance(event, events.Progress):
            self.print_if_due()

    def print_if_due(self) -> None:
        """Prints a line for each tenth of the work, but neither a flood nor a long silence."""
        if not (event := self.progress):
            return
        printed = _share(self._printed) if self._printed else 0.0
        gap = monotonic() - self._printed_at
        has_advanced = _share(event) - printed >= 0.1 or not printed
        if gap >= (MIN_GAP_SECONDS if has_advanced else MAX_GAP_SECONDS):
            self._print(event)

    def print_last(self) -> None:
        """Prints where a training ended that has done its plan, which a rollout can overshoot."""
        event = self.progress
        if event and self._is_training and _share(event) >= 1 and event != self._printed:
            self._print(event)

    def brief(self) -> str:
        """The speed and the most telling reward, for a row among many."""
        if not self.progress or not self._is_training:
            return "evaluating"
        return "  ".join([*self._position(self.progress)[1:2], *self._rewards(self.progress)[-1:]])

    def __rich__(self) -> Table:
        progress, grid = self.progress, Table.grid(padding=(0, 2))
        if progress:
            bar = ProgressBar(progress.total, progress.done, width=18)
            grid.add_row(bar, Text("  ".join(self._position(progress))))
            grid.add_row("", Text("  ".join(self._rewards(progress))))
        return grid

    def _print(self, event: events.Progress) -> None:
        self._printed, self._printed_at = event, monotonic()
        # A closed pipe is no reason to fail a run.
        with suppress(OSError):
            say("  ".join([*self._position(event), *self._rewards(event)]))

    def _position(self, progress: events.Progress) -> list[str]:
        work, work_unit = progress.step_count, "steps"
        if progress.update_count is not None:
            work, work_unit = progress.update_count, "updates"
        own, unit = (work, work_unit) if self._is_training else (progress.done, "episodes")
        parts = [f"{progress.done:,}/{progress.total:,} {unit}"]
        # The very first step has paid for all the setting up, and says nothing about speed.
        if own and (self._seconds > 0.5 or progress.done >= progress.total):
            left = max(progress.total - progress.done, 0) * self._seconds / own
            parts.append(f"{work / self._seconds:,.0f} {work_unit}/s")
            parts += [f"{formats.duration(left)} left"] if left else []
        return parts

    def _rewards(self, progress: events.Progress) -> list[str]:
        own = "recent reward" if self._is_training else "eval reward"
        figures = {
            own: (progress.recent_reward, progress.success_rate),
            "eval": (self.evaluation_reward, self.evaluation_success),
        }
        return [
            f"{label} {formats.reward(reward)}{formats.success_remark(success)}"
            for label, (reward, success) in figures.items()
            if reward is not None
        ]
