"""What became of the trials of a search."""

from agentctl.store.types import Run

# A stored value, not only a message: this note is all that marks a run as pruned. Never reword it.
PRUNED_NOTE = "Pruned: its periodic evaluations fell behind those of other trials."


def was_pruned(run: Run) -> bool:
    """Whether a search stopped this trial for falling behind."""
    return PRUNED_NOTE in run.notes


def is_trial(run: Run) -> bool:
    """Whether it is a trial of a search, or the final evaluation of one."""
    return "trial" in run.provenance
