"""What the agent sees, all in [0, 1]: the slots, then the episode, then facts about each action."""

import math
from dataclasses import dataclass

import numpy as np

from agentctl.agents.table_summary.moves import K, move_count
from agentctl.agents.table_summary.sets import Description, Sets

EPISODE_FEATURES = 5
ACTION_FEATURES = ("is_legal", "utility", "uniformity", "diversity", "novelty", "count", "size")


@dataclass(frozen=True)
class Layout:
    columns: int

    @classmethod
    def for_actions(cls, actions: int) -> "Layout":
        return cls(((actions - 1) // K - 2) // 2)

    @property
    def actions(self) -> int:
        return K * move_count(self.columns) + 1

    @property
    def slot_features(self) -> int:
        return 4 + 4 * self.columns

    @property
    def parts(self) -> list[int]:
        return [K * self.slot_features, EPISODE_FEATURES, len(ACTION_FEATURES) * self.actions]


def slot_features(sets: Sets, description: Description, times_shown: int) -> np.ndarray:
    """The features of one shown set.

    Presence, size, uniformity and times shown; then per column whether it is constrained, its bin,
    the share of its bins that are occupied, and its entropy.
    """
    profile = sets.profile(description)
    size, widths = int(profile.sizes[0]), np.diff(sets.first_items, append=len(sets.bin_of))
    own = [
        1,
        math.log(size) / math.log(sets.row_count),
        profile.uniformities[0] / (1 + profile.uniformities[0]),
        1 - 1 / times_shown,
    ]
    columns = np.zeros((4, len(widths)))
    for item in description:
        column = sets.column_of[item]
        columns[:2, column] = 1, sets.bin_of[item] / (widths[column] - 1)
    shares = profile.item_counts[0] / size
    columns[2] = np.add.reduceat(np.sign(shares), sets.first_items) / widths
    surprises = -shares * np.log(np.maximum(shares, 1e-12))
    columns[3] = np.add.reduceat(surprises, sets.first_items) / np.log(widths)
    return np.append(own, columns)
