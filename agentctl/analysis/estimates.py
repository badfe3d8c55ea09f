"""Statistics over training seeds, as Agarwal et al. (2021) recommend them.

Each takes one array of scores per env. The envs may have different numbers of seeds.
"""

from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 50_000
# For a band, which has an interval at each of hundreds of points.
BAND_RESAMPLES = 2_000
CONFIDENCE = 0.95
_ENDS = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
MAX_NUMBERS_AT_ONCE = 2_000_000
Strata = Sequence[np.ndarray]


def _means(strata: Strata) -> np.ndarray:
    return np.asarray(np.mean([scores.mean(-1) for scores in strata], axis=0))


def _medians(strata: Strata) -> np.ndarray:
    """The median over seeds for one env, and over the envs' means for several."""
    means = np.stack([scores.mean(-1) for scores in strata], axis=-1)
    return np.asarray(np.median(strata[0] if len(strata) == 1 else means, axis=-1))


def _interquartile_means(strata: Strata) -> np.ndarray:
    """Every env counts the same, however many seeds it has."""
    pooled, counts = np.concatenate(strata, axis=-1), [scores.shape[-1] for scores in strata]
    if len(set(counts)) == 1:
        return np.asarray(_middle_half(np.sort(pooled)).mean(-1))
    shares = np.repeat([1 / count / len(counts) for count in counts], counts)
    cut = sum(counts) // 4 / sum(counts)
    weights = np.diff(shares[pooled.argsort()].cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return np.asarray((np.sort(pooled) * weights).sum(-1) / (1 - 2 * cut))


# Each works along the last axis, and so on many resamples at once.
STATISTICS: dict[str, Callable[[Strata], np.ndarray]] = {
    "median": _medians,
    "iqm": _interquartile_means,
    "mean": _means,
}


def mean(strata: Strata) -> float:
    return float(_means(strata))


def median(strata: Strata) -> float:
    return float(_medians(strata))


def interquartile_mean(strata: Strata) -> float:
    return float(_interquartile_means(strata))


def interval(strata: Strata, statistic: str = "iqm") -> tuple[float, float] | None:
    """A percentile bootstrap, which redraws seeds within each env."""
    if min(map(len, strata)) < 2:
        return None
    # Seeded and sorted, so that the same scores always give the same interval.
    generator, strata = np.random.default_rng(0), [np.sort(scores) for scores in strata]
    rows = max(MAX_NUMBERS_AT_ONCE // sum(map(len, strata)), 1)
    found = []
    for done in range(0, RESAMPLES, rows):
        count = min(rows, RESAMPLES - done)
        redrawn = [generator.choice(scores, (count, len(scores))) for scores in strata]
        found.append(STATISTICS[statistic](redrawn))
    low, high = np.quantile(np.concatenate(found), _ENDS)
    return float(low), float(high)


def crossed_interval(values: np.ndarray) -> tuple[float, float]:
    """Student's interval of the mean of a table with a row per seed and a column per episode.

    Seeds and episodes are crossed random effects, with Satterthwaite's degrees of freedom. A
    bootstrap would be too narrow for the usual five seeds.
    """
    (seeds, episodes), centre = values.shape, float(values.mean())
    of_seeds, of_episodes = 0.0, values.mean(0).var(ddof=1) / episodes
    if seeds > 1:
        of_seeds = values.mean(1).var(ddof=1) / seeds
        # Both of those variances include this one.
        residuals = values - values.mean(0) - values.mean(1, keepdims=True) + centre
        shared = (residuals**2).sum() / (seeds - 1) / (episodes - 1) / values.size
        of_episodes = max(of_episodes - shared, 0.0)
    if not (variance := of_seeds + of_episodes):
        return centre, centre
    share = of_seeds / variance
    freedom = 1 / (share**2 / max(seeds - 1, 1) + (1 - share) ** 2 / (episodes - 1))
    margin = _student_bound(freedom) * float(variance) ** 0.5
    return centre - margin, centre + margin


def _student_bound(freedom: float) -> float:
    """The t between whose negative and itself lies CONFIDENCE of Student's distribution.

    SciPy is no dependency. Over the angle atan(t / √freedom), the density is a power of the cosine.
    """
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = (np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1)).cumsum()
    return float(freedom**0.5 * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:])))


def pointwise(values: np.ndarray, *, is_trimmed: bool) -> np.ndarray:
    """The mean or IQM of each sorted column, and the two ends of its bootstrap interval."""
    count = len(values)
    # With the values sorted, the statistic of a resample is a weighted sum of them.
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(BAND_RESAMPLES, count)))
    ranks = _middle_half(ranks) if is_trimmed else ranks
    weights = np.zeros((BAND_RESAMPLES, count))
    np.add.at(weights, (np.arange(BAND_RESAMPLES)[:, None], ranks), 1 / ranks.shape[1])
    parts = np.array_split(values.T, values.shape[1] * BAND_RESAMPLES // MAX_NUMBERS_AT_ONCE + 1)
    ends = np.hstack([np.quantile(np.sort(part @ weights.T), _ENDS, axis=1) for part in parts])
    centres = (_middle_half(values.T) if is_trimmed else values.T).mean(-1)
    return np.vstack([centres, ends.clip(values[0], values[-1])])


def performance_profile(strata: Strata, thresholds: np.ndarray) -> np.ndarray:
    """The share of seeds that score above each threshold, and the two ends of its interval.

    Every env counts the same, however many seeds it has.
    """
    generator = np.random.default_rng(0)
    shares, redrawn = [], []
    for scores in map(np.sort, strata):
        is_above, count = (scores[:, None] > thresholds).astype(float), len(scores)
        draws = generator.multinomial(count, np.full(count, 1 / count), BAND_RESAMPLES)
        shares.append(is_above.mean(0))
        redrawn.append(draws @ is_above / count)
    return np.vstack([np.mean(shares, axis=0), np.quantile(np.mean(redrawn, axis=0), _ENDS, 0)])


def deviation(values: Sequence[float]) -> float | None:
    """The sample standard deviation. One value has none."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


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


def _middle_half(ordered: np.ndarray) -> np.ndarray:
    size = ordered.shape[-1]
    return ordered[..., size // 4 : size - size // 4]
