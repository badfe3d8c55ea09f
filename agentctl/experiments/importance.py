"""Tells which settings of a search mattered, by Optuna's fANOVA (Hutter et al., 2014).

Optuna's default, PED-ANOVA, needs no scikit-learn, but overlooks a setting with a list of values.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import NamedTuple

from agentctl.agents.errors import missing_extra
from agentctl.analysis.grouping.trials import PRUNED_NOTE
from agentctl.analysis.objectives import finite_value
from agentctl.analysis.results.experiment import ExperimentResults
from agentctl.experiments.search_spaces import distribution, read_space
from agentctl.store.types import Run

# With fewer trials, the first place often goes to a setting that has no effect.
MIN_TRIALS, TRIALS_PER_SETTING = 10, 2
TREES, DEPTH = 16, 4
MIN_EXPLAINED_VARIANCE = 0.15


class Importance(NamedTuple):
    """Each setting's share of the differences in score, the largest first, or why none is known."""

    shares: Mapping[str, float] | None
    note: str | None = None


def importance_of(search: Run, results: ExperimentResults) -> Importance:
    """Returns the shares. A trial that fell behind or failed counts with the worst score."""
    objective, space = results.objective, search.spec["space"]
    values = {run.id: finite_value(run, objective) for run in results.trials}
    scores = {key: objective.score(value) for key, value in values.items() if value is not None}
    worst = min(scores.values(), default=0.0)
    judged = [
        (run.provenance["parameters"], scores.get(run.id, worst))
        for run in results.trials
        if run.id in scores or run.status == "failed" or PRUNED_NOTE in run.notes
    ]
    needed = max(MIN_TRIALS, TRIALS_PER_SETTING * len(space))
    if len(judged) < needed:
        counts = f"{len(judged)} of the {needed} that it takes"
        return Importance(None, f"Too few trials to tell which settings matter: {counts}.")
    if len(set(scores.values())) < 2:
        return Importance(None, "The trials score alike, so no setting can be told to matter.")
    if not (find_spec("optuna") and find_spec("sklearn")):
        return Importance(None, str(missing_extra("Telling which settings matter", "tune")))
    if shares := _shares(json.dumps([space, judged])):
        return Importance(shares)
    reason = "their scores differ more by chance than by their settings"
    return Importance(None, f"Too few trials to tell which settings matter: {reason}.")


# A page asks again every few seconds.
@lru_cache(8)
def _shares(request: str) -> dict[str, float] | None:
    import optuna
    from sklearn.ensemble import RandomForestRegressor

    space, judged = json.loads(request)
    distributions = {key: distribution(each) for key, each in read_space(space.items()).items()}
    rows = [
        [each.to_internal_repr(of[key]) for key, each in distributions.items()] for of, _ in judged
    ]
    forest = RandomForestRegressor(4 * TREES, max_depth=DEPTH, oob_score=True, random_state=0)
    # fANOVA shares out pure noise too, so the settings first have to foretell unseen scores.
    if forest.fit(rows, [score for _, score in judged]).oob_score_ < MIN_EXPLAINED_VARIANCE:
        return None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=parameters, distributions=distributions, value=score)
        for parameters, score in judged
    )
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=TREES, max_depth=DEPTH, seed=0)
    shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {key: float(share) for key, share in shares.items()}
