"""Follows a training that was stopped to the run that went on with it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from agentctl.analysis.grouping.trials import is_trial
from agentctl.runs.specs import OF_SCRIPT
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import resumption
from agentctl.store.types import Run


def latest_part(store: Store, run: Run) -> Run:
    """The run that last resumed this one, under this one's name. Else the run itself."""
    resumed = None if is_trial(run) else resumption(store, run)
    return replace(resumed, name=resumed.name or run.name) if resumed else run


def latest_parts(store: Store, runs: Iterable[Run]) -> list[tuple[Run, float]]:
    """Each training once, as its latest part, with the start of its earliest part among these."""
    found: dict[str, tuple[Run, float]] = {}
    for run in runs:
        latest = latest_part(store, run)
        known, began = found.get(latest.id, (latest, run.created_at))
        found[latest.id] = known if known.name else latest, min(began, run.created_at)
    return list(found.values())


def without_earlier_calls(runs: Sequence[Run]) -> list[Run]:
    """The runs, less each `learn` of a script that a later one of that script goes on from."""
    continued = {
        (run.model_input_run, run.provenance[OF_SCRIPT])
        for run in runs
        if run.type == "learn" and run.provenance.get(OF_SCRIPT)
    }
    return [run for run in runs if (run.id, run.provenance.get(OF_SCRIPT)) not in continued]
