"""The results of an experiment: its trials, its winner, and the comparison of its settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentctl.agents.specs.objectives import Objective
from agentctl.analysis.comparison import Comparison, compare
from agentctl.analysis.comparison_options import CompareOptions
from agentctl.analysis.objectives import objective_of
from agentctl.analysis.trials import is_trial
from agentctl.runs.specs import group_spec
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run


@dataclass(frozen=True)
class ExperimentResults:
    """What the runs inside a group have come to. Only a search has trials and a winner."""

    trials: list[Run]
    winner: Run | None
    comparison: Comparison
    objective: Objective


def experiment_results(store: Store, group: Run) -> ExperimentResults:
    inside = runs_inside(store, group.id)
    trials = [run for run in inside if run.type == "learn" and is_trial(run)]
    objective = objective_of(group)
    comparison = compare(store, [group], CompareOptions(objective, curve=None))
    return ExperimentResults(trials, _winner(inside), comparison, objective)


def find_winner(store: Store, group: Run) -> Run | None:
    """The group that trains a search's best setting on fresh seeds, if the search got that far."""
    return _winner(runs_inside(store, group.id)) if group_spec(group).experiment == "tune" else None


def _winner(inside: Sequence[Run]) -> Run | None:
    return next((run for run in inside if group_spec(run).config is not None), None)
