"""Tells which trainings a run or a group stands for, where their models are to be scored."""

from collections.abc import Sequence

from agentctl.analysis.grouping.parents import origins
from agentctl.analysis.grouping.resumes import latest_parts, without_earlier_calls
from agentctl.analysis.grouping.trials import set_aside_by_searches
from agentctl.store.db.connection import Store
from agentctl.store.types import Run


def trainings_among(store: Store, runs: Sequence[Run]) -> list[Run]:
    """Returns each seed of each setting once: the newest that finished, or else the last try.

    A search is represented by its winner, and a training that was stopped by its resume.
    """
    aside = set_aside_by_searches(runs, shows_trials=False)
    counted = [run for run in runs if run.type == "learn" and not {run.id, run.outer_run} & aside]
    trainings = [run for run, _ in latest_parts(store, without_earlier_calls(counted))]
    starts = origins(store, trainings)
    by_seed: dict[object, Run] = {}
    for run in trainings:
        seed = run.setting_id or run.id, run.replicate, starts[run.id]
        if run.status == "finished" or by_seed.get(seed, run).status != "finished":
            by_seed[seed] = run
    return list(by_seed.values())
