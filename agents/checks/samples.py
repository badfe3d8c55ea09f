"""Compares small samples of episode rewards, without NumPy."""

import math
from collections.abc import Sequence
from statistics import fmean

Rewards = Sequence[float]


def error_of_mean(rewards: Rewards) -> float:
    mean, count = fmean(rewards), len(rewards)
    deviations = math.hypot(*(reward - mean for reward in rewards))
    return deviations / math.sqrt(count * max(count - 1, 1))


def is_better(ours: Rewards, theirs: Rewards, errors: float = 2.0) -> bool:
    """Whether our mean is above theirs by more than so many standard errors of the difference."""
    noise = math.hypot(error_of_mean(ours), error_of_mean(theirs))
    # The rounding of two equal means is no difference.
    return fmean(ours) - fmean(theirs) > max(errors * noise, 1e-6 * abs(fmean(theirs)))


def wins(ours: Rewards, theirs: Rewards) -> bool:
    """Whether ours is better, where both have played the same seeds in the same order."""
    differences = [own - other for own, other in zip(ours, theirs, strict=False)]
    return fmean(differences) > max(2 * error_of_mean(differences), 1e-6 * abs(fmean(theirs)))
