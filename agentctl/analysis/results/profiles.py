"""What the figure of a comparison shows: interval estimates, and performance profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agentctl.analysis import estimates
from agentctl.analysis.results.comparison import ComparisonRow, ComparisonTable

MAX_THRESHOLDS = 500


@dataclass(frozen=True)
class Profile:
    row: ComparisonRow
    # By the statistic's name: its value, and its interval if there are several seeds.
    estimates: Mapping[str, tuple[float, tuple[float, float] | None]]
    thresholds: np.ndarray
    # The share of seeds that beat each threshold, and the two ends of its interval.
    shares: np.ndarray


def profiles(table: ComparisonTable, rows: Sequence[ComparisonRow]) -> list[Profile]:
    """The thresholds run from the worst score of these rows to the best, and a little beyond."""
    sign = table.objective.score(1)
    scores = np.unique([sign * score for row in rows for score in row.scores])
    margin = 0.03 * (scores[-1] - scores[0] or abs(scores[0]) or 1)
    if len(scores) > MAX_THRESHOLDS:
        scores = np.linspace(scores[0], scores[-1], MAX_THRESHOLDS)
    thresholds = np.concatenate([[scores[0] - margin], scores, [scores[-1] + margin]])
    return [
        Profile(
            row,
            {
                name: (float(statistic(row.strata)), estimates.interval(row.strata, name))
                for name, statistic in estimates.STATISTICS.items()
            },
            sign * thresholds,
            estimates.performance_profile([sign * own for own in row.strata], thresholds),
        )
        for row in rows
    ]
