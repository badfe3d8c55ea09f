"""The results of an experiment: its trials, its winner, and the comparison of its settings."""

from collections.abc import Mapping
from dataclasses import dataclass

from agentctl.agents.specs.objectives import Objective
from agentctl.analysis.grouping.methods import variation_of
from agentctl.analysis.grouping.resumes import latest_parts
from agentctl.analysis.grouping.slots import varied_keys
from agentctl.analysis.grouping.states import SOUND, state_of
from agentctl.analysis.grouping.trials import is_trial, winners
from agentctl.analysis.objectives import objective_of, with_metric
from agentctl.analysis.results.comparison import Comparison, compare
from agentctl.analysis.results.comparison_options import CompareOptions
from agentctl.analysis.results.grids.findings import Grids, find_grids
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run


@dataclass(frozen=True)
class ExperimentResults:
    """What the runs inside a group have come to. Only a search has trials and a winner."""

    trials: list[Run]
    winner: Run | None
    comparison: Comparison
    grids: Grids
    objective: Objective
    # The trainings that ended without a score, each with what the experiment chose for it.
    unscored: list[tuple[Run, Mapping[str, str]]]


def experiment_results(store: Store, group: Run) -> ExperimentResults:
    inside = runs_inside(store, group.id)
    objective = objective_of(group)
    trainings = [run for run in inside if run.type == "learn"]
    trials = list(with_metric(store, filter(is_trial, trainings), objective.key).values())
    groups = {run.id: run for run in [group, *inside]}
    last_tries = {(run.setting_id, run.replicate): run for run, _ in latest_parts(store, trainings)}
    unscored = [
        (run, run.provenance["variation"] if is_trial(run) else variation_of(run, groups))
        for run in last_tries.values()
        if state_of(run) not in SOUND
    ]
    grids = find_grids(store, [group], objective)
    compared = [] if varied_keys(group) and grids.tables else [group]
    comparison = compare(store, compared, CompareOptions(objective, curve=None, shows_trials=False))
    return ExperimentResults(
        trials, next(reversed(winners(inside)), None), comparison, grids, objective, unscored
    )
