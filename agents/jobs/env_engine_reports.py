"""Turns what the env engines of a training report into the run's facts, its metric and a notice."""

from collections.abc import Iterable

from agentctl.agents.events import Emit, EnvsStepped, Notice
from agentctl.agents.specs.env_engines import SHARE, EnvEngineReport, facts_of


class EnvEngineReporter:
    """Sums up the reports of one training."""

    def __init__(self) -> None:
        # The last of each process, also of a runner that has since been replaced.
        self._reports: dict[str, EnvEngineReport] = {}

    def report(
        self, reports: Iterable[EnvEngineReport], steps: int, emit: Emit
    ) -> dict[str, float]:
        """Emits the facts after so many steps, and returns the metric."""
        was_sound = not any(report.difference for report in self._reports.values())
        self._reports |= {report.source: report for report in reports}
        facts = facts_of(self._reports.values(), steps)
        emit(EnvsStepped(facts))
        if was_sound and (found := next((r for r in self._reports.values() if r.difference), None)):
            advice = " To be sure of them, run it again with --env-engine python."
            text = difference_in(found) + advice * bool(found.doubtful_steps)
            emit(Notice(f"{text} Python has taken that step, and all since."))
        return {SHARE: facts[SHARE]}


def difference_in(report: EnvEngineReport) -> str:
    """Returns what a check has found, in a sentence."""
    count = report.doubtful_steps
    doubt = f", and {count:,} earlier ones were not checked" if count else ""
    return f"A compiled step differed from Python's in {report.difference}{doubt}."
