"""The findings that a training's records give. Nothing is played, and nothing heavy imported."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from agentctl.agents.checks import records
from agentctl.agents.checks import training as record_checks
from agentctl.agents.checks.findings import Finding, ranked
from agentctl.agents.checks.records import Records
from agentctl.analysis.grouping.resumes import latest_parts
from agentctl.analysis.grouping.trials import winners
from agentctl.analysis.objectives import finite_value, objective_of, with_metric
from agentctl.runs.specs import EVALUATIONS, group_spec, is_resume, script_spec, training_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.read.lineage import model_chain, runs_inside
from agentctl.store.read.queries import get_run
from agentctl.store.read.series import read_series, sample_rewards
from agentctl.store.types import MAX_DRAWN_VALUE, Run

SAMPLED_EPISODES = 1_000
# So many episodes at the start count as untrained, unless they take over a tenth of the steps.
FIRST_EPISODES = 30
# One of these has to be found for a training to count as having gone badly.
_SIGNS_OF_FAILURE = {
    *("not_finite", "never_ends", "updates_unstable", "updates_too_small", "policy_collapsed"),
    *("overfits", "no_better_than_random"),
}


def recorded_findings(store: Store, run: Run) -> list[Finding]:
    """Returns the findings of a training that has gone badly, and none for any other run.

    For an experiment or a script, they are those of the training that stands for it.
    """
    is_experiment = group_spec(run).experiment not in (None, EVALUATIONS)
    if run.status not in ("finished", "failed"):
        return []
    training = typical_training(store, run) if is_experiment or script_spec(run) else run
    if not (training and (found := read_records(store, training))):
        return []
    if found.evaluation_metrics.get(SUCCESS_RATE, 0) >= records.SUCCESSFUL:
        return []
    faults = record_checks.CHECKS.run(found)
    return [] if _SIGNS_OF_FAILURE.isdisjoint(faults) else ranked(faults, found.settings)


def typical_training(store: Store, group: Run) -> Run | None:
    """Returns the median seed of a group's best setting, or a script's last training.

    The best setting of a search is its winner, once that has trainings.
    """
    inside = runs_inside(store, group.id)
    trainings = [run for run in inside if run.type == "learn"]
    if not trainings or script_spec(group):
        return get_run(store, trainings[-1].id) if trainings else None
    winner = next((run.id for run in reversed(winners(inside))), None)
    trainings = [run for run in trainings if winner and run.outer_run == winner] or trainings
    objective = objective_of(group)
    latest = with_metric(store, (run for run, _ in latest_parts(store, trainings)), objective.key)

    def score(run: Run) -> float:
        value = finite_value(run, objective)
        return -math.inf if value is None else objective.score(value)

    by_setting = defaultdict(list)
    for run in sorted(latest.values(), key=score):
        by_setting[run.setting_id].append(run)
    medians = [seeds[(len(seeds) - 1) // 2] for seeds in by_setting.values()]
    return get_run(store, max(reversed(medians), key=score).id)


def read_records(store: Store, run: Run) -> Records | None:
    """Returns what a training has recorded. None for a run that has no training's spec."""
    if (spec := training_spec(run)) is None:
        return None
    parts = _parts(store, run)
    curves: dict[str, list[float]] = {}
    episodes = []
    for part in parts:
        for key, points in read_series(store, part.id, records.CURVES).items():
            curves.setdefault(key, []).extend(value for _, value in points if _is_usable(value))
        episodes += sample_rewards(store, part.id, SAMPLED_EPISODES, FIRST_EPISODES)
    episodes = [(step, reward) for step, reward in episodes if _is_usable(reward)]
    step_count = spec.first_step + int(run.metrics.get("step_count", 0))
    is_new = not (parts[0].model_input_run or parts[0].absent_model_input_run)
    early = len(list(takewhile(lambda episode: episode[0] <= step_count / 10, episodes)))
    untrained = episodes[: min(max(early, records.MIN_EPISODES), FIRST_EPISODES)] if is_new else []
    scored = run.scored_run
    scores = sample_rewards(store, scored.id, SAMPLED_EPISODES, 1) if scored else []
    return Records(
        spec=spec,
        curves={key: values for key, values in curves.items() if values},
        metrics=run.metrics,
        evaluation_metrics=scored.metrics if scored else {},
        step_count=step_count,
        episodes=episodes,
        untrained=[reward for _, reward in untrained]
        if len(episodes) >= 2 * len(untrained)
        else [],
        evaluation=[reward for _, reward in scores if _is_usable(reward)],
        error=(run.error or "").strip().rpartition("\n")[2],
    )


def _is_usable(value: float) -> bool:
    """Whether a value is a number of which sums do not overflow."""
    return abs(value) < MAX_DRAWN_VALUE


def _parts(store: Store, run: Run) -> Sequence[Run]:
    """Returns the runs that make up one training: those that were resumed, and the run itself."""
    if not is_resume(run):
        return [run]
    chain = model_chain(store, run.id)
    return chain[-1 - len(list(takewhile(is_resume, reversed(chain)))) :]
