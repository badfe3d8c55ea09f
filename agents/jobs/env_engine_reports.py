"""Turns what the env engines of a training report into the run's facts, its metric and a notice."""

from collections.abc import Iterable

from agentctl.agents.events import Emit, FactsFound, Notice
from agentctl.agents.specs.env_engines import SHARE, EnvEngineReport, facts_of


class EnvEngineReporter:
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
        emit(FactsFound(facts))
        if was_sound and (
            name := next((r.difference for r in self._reports.values() if r.difference), None)
        ):
            emit(
                Notice(
                    f"A compiled step differed from Python's in {name}. It was undone, and Python "
                    "has taken that step and all since. Earlier steps were only sampled, so to be "
                    "sure of them, train again with --env-engine python."
                )
            )
        return {SHARE: facts[SHARE]}
