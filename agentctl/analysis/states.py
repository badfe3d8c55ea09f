"""What has become of a training: the run that went on with it, and how that ended."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agentctl.analysis.trials import is_trial, was_pruned
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import resumption
from agentctl.store.types import Run

SOUND = ("finished", "running")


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


def deciding_part(run: Run) -> Run:
    """A training's final evaluation if that went wrong, and else the run itself."""
    is_unscored = run.status == "finished" and run.evaluation and run.evaluation.status not in SOUND
    return run.evaluation if run.evaluation and is_unscored else run


def state_of(run: Run) -> str:
    """Its status, or else `pruned`, or that of its final evaluation, as `evaluation failed`."""
    if was_pruned(run):
        return "pruned"
    part = deciding_part(run)
    return run.status if part is run else f"evaluation {part.status}"


def shortfall(seeds: Sequence[Run]) -> str:
    """What went wrong with a setting, as `failed` or `1 of 5 failed`. Empty if nothing did."""
    counts = Counter(state for state in map(state_of, seeds) if state not in SOUND)
    return ", ".join(
        state if count == len(seeds) else f"{count} of {len(seeds)} {state}"
        for state, count in counts.items()
    )
