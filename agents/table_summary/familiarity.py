"""Scores against what the user already knows: target rows, and labels."""

from collections.abc import Sequence

import numpy as np

from agentctl.agents.errors import SpecError, unknown_choice
from agentctl.agents.table_summary.loading.binned_columns import BinnedColumn
from agentctl.agents.table_summary.sets import bitset, count_bits, rows_in

SCATTERED_PER_LABEL = 100
Targets = str | float | Sequence[int]


def target_choices(targets: Targets, label: BinnedColumn | None, rows: int) -> list[np.ndarray]:
    """The arrays of target rows, of which each episode takes one."""
    if isinstance(targets, list | tuple):
        if not targets or not all(type(row) is int and 0 <= row < rows for row in targets):
            raise SpecError(f"A list of targets holds row numbers from 0 to {rows - 1:,}.")
        return [np.unique(targets)]
    if label is None:
        raise SpecError(f"targets={targets} needs a label column. Add --env-arg label=COLUMN.")
    by_label = {name: np.flatnonzero(label.codes == code) for code, name in enumerate(label.labels)}
    if targets == "concentrated":
        return list(by_label.values())
    if targets == "scattered":
        generator = np.random.default_rng(0)
        some = [
            generator.choice(bits, min(-(-len(bits) // 10), SCATTERED_PER_LABEL), replace=False)
            for bits in by_label.values()
        ]
        return [np.sort(np.concatenate(some))]
    if str(targets) not in by_label:
        raise unknown_choice("target", str(targets), ["scattered", "concentrated", *by_label])
    return [by_label[str(targets)]]


class Familiarity:
    """DORA's score, in which each target keeps the best purity that it was shown in."""

    def __init__(self, targets: np.ndarray, rows: int) -> None:
        is_target = np.zeros(rows, bool)
        is_target[targets] = True
        self._targets, self._bits, self._best = targets, bitset(is_target), np.zeros(len(targets))

    def show(self, shown: Sequence[np.ndarray]) -> float:
        """Takes in the shown sets, and returns the mean increase over the targets."""
        before = self._best.sum()
        for bits in shown:
            found = self._targets.searchsorted(rows_in(bits & self._bits))
            self._best[found] = np.maximum(self._best[found], len(found) / count_bits(bits))
        return float(self._best.sum() - before) / len(self._targets)


class LabelPurity:
    """Tracks each label's largest share of any set that was shown."""

    def __init__(self, label: BinnedColumn) -> None:
        self._bits = {name: bitset(label.codes == code) for code, name in enumerate(label.labels)}
        self.reset()

    def reset(self) -> None:
        self.best = dict.fromkeys(self._bits, 0.0)

    def show(self, shown: Sequence[np.ndarray]) -> None:
        for bits in shown:
            size = count_bits(bits)
            self.best = {
                k: max(v, count_bits(bits & self._bits[k]) / size) for k, v in self.best.items()
            }
