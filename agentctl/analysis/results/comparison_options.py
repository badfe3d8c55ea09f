"""What a comparison is asked for, and how that is read from text."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agentctl.agents.errors import unknown_choice
from agentctl.agents.specs.objectives import BY_REWARD, Objective
from agentctl.analysis.objectives import read_objective
from agentctl.errors import InputError
from agentctl.store.db.connection import Store

CURVES = ("training", "evaluation")
ScoreRange = tuple[float, float]


@dataclass(frozen=True)
class CompareOptions:
    objective: Objective = BY_REWARD
    ranges: Mapping[str, ScoreRange] = field(default_factory=dict)
    # By env. That under the empty name is for all others.
    thresholds: Mapping[str, float] = field(default_factory=dict)
    # The curve that tells how soon a setting learns. With None, no curve is read.
    curve: str | None = CURVES[0]
    # Whether its trials stand in for a search whose winner has no score.
    shows_trials: bool = True


def read_options(
    store: Store, metric: str | None, ranges: Iterable[str], thresholds: Iterable[str], curve: str
) -> CompareOptions:
    if curve not in CURVES:
        raise unknown_choice("--curve", curve, CURVES)
    scales, bounds = dict(map(_read_range, ranges)), dict(map(_read_threshold, thresholds))
    return CompareOptions(read_objective(store, metric), scales, bounds, curve)


def _read_range(text: str) -> tuple[str, ScoreRange]:
    env, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(","))
    except ValueError:
        low = high = math.nan
    if not (env and -math.inf < low < high < math.inf):
        raise InputError(f"--range: expected ENV=LOW,HIGH, as in CartPole-v1=0,500, not {text!r}.")
    return env, (low, high)


def _read_threshold(text: str) -> tuple[str, float]:
    env, _, number = text.rpartition("=")
    try:
        score = float(number)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"--threshold: expected a score, or one as CartPole-v1=475, not {text!r}.")
    return env.strip(), score
