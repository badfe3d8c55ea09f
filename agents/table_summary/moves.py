"""The four operators: what each makes of a set, and how uniform and diverse that is.

A set's moves are numbered: by_superset, by_distribution, then by_facet and by_neighbors for
each column.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agentctl.agents.table_summary.sets import Description, Sets, joined

K = 10
SUPERSETS = 3
OPERATORS = ("all", "traditional")
CACHED_MOVE_TABLES = 20_000
Summary = tuple[Description, ...]


class MoveTable(NamedTuple):
    """The results of one set's moves, a row each. Under two resulting sets, the count is 0."""

    counts: np.ndarray
    # Those of the resulting sets, padded with 0.
    keys: np.ndarray
    uniformities: np.ndarray
    diversities: np.ndarray
    mean_log_sizes: np.ndarray
    # Per resulting set: the item that a facet adds, or past the last item, a place in `others`.
    sources: np.ndarray
    others: Summary


def move_count(columns: int) -> int:
    return 2 + 2 * columns


def operator_of(move: int, columns: int) -> tuple[str, int | None]:
    """The name of a move's operator, and the column that it works on."""
    if move < 2:
        return ("by_superset", "by_distribution")[move], None
    kind, column = divmod(move - 2, columns)
    return ("by_facet", "by_neighbors")[kind], column


def least_distances(positions: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """The least distance between two sets of each summary. Summaries are rows of equal length."""
    first, second = _pairs(positions.shape[1])
    gaps = np.abs(positions[:, first] - positions[:, second]).sum(2)
    return np.asarray(np.where(is_present[:, first] & is_present[:, second], gaps, np.inf).min(1))


class Moves:
    def __init__(self, sets: Sets, operators: str) -> None:
        self.sets, self._is_traditional = sets, operators == "traditional"
        self.count = move_count(len(sets.columns))
        self.table = lru_cache(CACHED_MOVE_TABLES)(self._table)

    def result(self, description: Description, move: int) -> Summary:
        table, items = self.table(description), len(self.sets.bin_of)
        return tuple(
            tuple(sorted((*description, source)))
            if source < items
            else table.others[source - items]
            for source in table.sources[move, : table.counts[move]].tolist()
        )

    def _table(self, description: Description) -> MoveTable:
        sets, parts = self.sets, self.sets.parts(description)
        sources = np.full((self.count, K), -1, np.int16)
        constrained, sizes = {sets.column_of[item] for item in description}, parts.sizes.tolist()
        for index, (column, first) in enumerate(
            zip(sets.columns, sets.first_items.tolist(), strict=True)
        ):
            items = [
                i for i in range(first, first + len(column.labels)) if sizes[i] >= sets.min_rows
            ]
            if index not in constrained:
                largest = sorted(sorted(items, key=lambda item: -sizes[item])[:K])
                sources[2 + index, : len(largest)] = largest
        others: list[Description] = []
        for move, candidates in self._other_results(description).items():
            found = self._largest(candidates, SUPERSETS if move == 0 else K)
            start = len(sizes) + len(others)
            sources[move, : len(found)] = range(start, start + len(found))
            others += found

        profiles = joined([parts, *map(sets.profile, others)])
        is_present = (sources >= 0) & (sources[:, 1:2] >= 0)
        counts = is_present.sum(1)
        diversities, possible = np.zeros(self.count, np.float32), counts > 0
        diversities[possible] = least_distances(
            profiles.positions[sources[possible]], is_present[possible]
        )
        log_sizes = np.log(np.where(is_present, profiles.sizes[sources], 1))
        return MoveTable(
            counts,
            profiles.keys[sources] * is_present,
            np.where(is_present, profiles.uniformities[sources], np.inf).min(1).astype(np.float32),
            diversities,
            (log_sizes.sum(1) / np.maximum(counts, 1)).astype(np.float32),
            sources,
            tuple(others),
        )

    def _other_results(self, description: Description) -> dict[int, list[Description]]:
        sets, results = self.sets, {}
        if len(description) >= 2:
            results[0] = [tuple(i for i in description if i != dropped) for dropped in description]
        if self._is_traditional:
            return results
        # For each ordered item, how far it can move down and up within its column.
        reach = {
            item: (-sets.bin_of[item], last - sets.bin_of[item])
            for item in description
            if sets.bin_of[item] <= (last := sets.columns[sets.column_of[item]].ordered - 1)
        }
        if len(reach) >= 2:
            downs, ups = zip(*reach.values(), strict=True)
            shifts = [shift for shift in range(max(downs), min(ups) + 1) if shift]
            results[1] = [
                tuple(i + shift if i in reach else i for i in description) for shift in shifts
            ]
        for item, (down, up) in reach.items():
            shifts = [shift for shift in (-1, 0, 1) if down <= shift <= up]
            move = 2 + len(sets.columns) + sets.column_of[item]
            results[move] = [
                tuple(i + shift if i == item else i for i in description) for shift in shifts
            ]
        return results

    def _largest(self, candidates: list[Description], max_count: int) -> list[Description]:
        """The largest distinct sets that are large enough, in their own order."""
        sets, kept = self.sets, dict[int, Description]()
        large = [candidate for candidate in candidates if sets.size(candidate) >= sets.min_rows]
        if len(large) < 2:
            return []
        for candidate in sorted(large, key=lambda found: -sets.size(found)):
            if len(kept) < max_count:
                kept.setdefault(int(sets.profile(candidate).keys[0]), candidate)
        return [candidate for candidate in large if candidate in kept.values()]


@lru_cache
def _pairs(count: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(count, 1)
