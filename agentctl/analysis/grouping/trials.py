"""What became of the trials of a search."""

from collections.abc import Iterable

from agentctl.runs.specs import group_spec
from agentctl.store.types import Run

# Stored values, not only messages: they are all that marks a run as pruned. Never reword them.
PRUNED_NOTE = "Pruned: its periodic evaluations fell behind those of other trials."
OUT_OF_TIME_NOTE = "Pruned: the rest of the search's time was needed to train its winner."


def was_pruned(run: Run) -> bool:
    """Whether a search stopped this trial for falling behind, or to keep to its time."""
    return PRUNED_NOTE in run.notes or OUT_OF_TIME_NOTE in run.notes


def is_trial(run: Run) -> bool:
    """Whether it is a trial of a search, or the final evaluation of one."""
    return "trial" in run.provenance


def winners(runs: Iterable[Run]) -> list[Run]:
    """The groups that train a search's best setting, oldest first. An extension can add one."""
    found = (run for run in runs if group_spec(run).config is not None)
    return sorted(found, key=lambda run: run.created_at)


def set_aside_by_searches(runs: Iterable[Run], *, shows_trials: bool) -> set[str]:
    """The ids of the trials and trainings that do not stand for their search.

    A search is represented by its newest winner, since the trials' scores are those that picked
    it. If `shows_trials`, those stand in while the winner has no score.
    """
    runs = list(runs)
    newest = {winner.outer_run: winner.id for winner in winners(runs)}
    replaced = {winner.id for winner in winners(runs)} - set(newest.values())
    scored = {run.outer_run for run in runs if run.type == "learn" and run.scored_run}
    return {
        run.id
        for run in runs
        if run.outer_run in replaced
        or (
            is_trial(run)
            and run.type == "learn"
            and not (
                shows_trials and run.scored_run and newest.get(run.outer_run, "") not in scored
            )
        )
    }
