"""Statistics over training seeds, as Agarwal et al. (2021) recommend them.

Each takes one array of scores per env. The envs may have different numbers of seeds.
"""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 50_000
CONFIDENCE = 0.95
MAX_NUMBERS_AT_ONCE = 2_000_000
Strata = Sequence[np.ndarray]


def mean(strata: Strata) -> float:
    return float(np.mean([scores.mean() for scores in strata]))


def median(strata: Strata) -> float:
    """The median over seeds for one env, and over the envs' means for several."""
    return float(np.median(strata[0] if len(strata) == 1 else [scores.mean() for scores in strata]))


def interquartile_mean(strata: Strata) -> float:
    return float(_trimmed_mean(np.concatenate(strata)))


def interval(strata: Strata) -> tuple[float, float] | None:
    """A percentile bootstrap of the interquartile mean, which redraws seeds within each env."""
    if min(map(len, strata)) < 2:
        return None
    # Seeded and sorted, so that the same scores always give the same interval.
    generator, strata = np.random.default_rng(0), [np.sort(scores) for scores in strata]
    rows = max(MAX_NUMBERS_AT_ONCE // sum(map(len, strata)), 1)
    means = []
    for done in range(0, RESAMPLES, rows):
        count = min(rows, RESAMPLES - done)
        redrawn = [generator.choice(scores, (count, len(scores))) for scores in strata]
        means.append(_trimmed_mean(np.hstack(redrawn)))
    low, high = np.quantile(np.concatenate(means), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def chance_to_beat(ours: Strata, theirs: Strata) -> float:
    """The chance that a seed of ours beats one of theirs on the same env. A tie counts half."""
    chances = []
    for scores, others in zip(ours, map(np.sort, theirs), strict=True):
        beaten = others.searchsorted(scores, "left") + others.searchsorted(scores, "right")
        chances.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(chances))


def normalised(scores: np.ndarray, low: float, high: float) -> np.ndarray:
    """The scores on a scale where `low` is 0 and `high` is 1.

    An env on which all scores are equal tells no row from another, and counts as 0.5.
    """
    return (scores - low) / (high - low) if high != low else np.full(len(scores), 0.5)


def _trimmed_mean(scores: np.ndarray) -> np.ndarray:
    size = scores.shape[-1]
    return np.asarray(np.sort(scores)[..., size // 4 : size - size // 4].mean(-1))
