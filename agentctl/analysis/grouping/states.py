"""How a training ended, its final evaluation included."""

from collections import Counter
from collections.abc import Sequence

from agentctl.analysis.grouping.trials import was_pruned
from agentctl.store.types import Run

SOUND = ("finished", "running")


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
