"""Finds the rows of a description, and measures them.

An item is one bin of one column, numbered across the table. A description is a sorted tuple of
items, at most one per column.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from agentctl.agents.table_summary.loading.binned_columns import BinnedColumn

Description = tuple[int, ...]
CLIP = 5.0
SPREAD_FLOOR = 0.01
CACHED_SETS = 30_000
# Sums of so many rows stay accurate in float32, and their one-hot form stays in the CPU's cache.
ROWS_AT_ONCE = 4096


class Profiles(NamedTuple):
    """The measurements of several sets, a row each."""

    sizes: np.ndarray
    # Equal for sets with the same rows, whatever their descriptions. Never 0.
    keys: np.ndarray
    uniformities: np.ndarray
    # The distance between two sets is the sum of the gaps between their positions.
    positions: np.ndarray
    item_counts: np.ndarray


def joined(parts: Sequence[Profiles]) -> Profiles:
    return Profiles(*map(np.concatenate, zip(*parts, strict=True)))


def bitset(is_member: np.ndarray) -> np.ndarray:
    padded = np.append(is_member, np.zeros(-len(is_member) % 64, bool))
    return np.packbits(padded, bitorder="little").view(np.uint64)


def count_bits(bits: np.ndarray) -> int:
    return int(np.bitwise_count(bits).sum())


def rows_in(bits: np.ndarray) -> np.ndarray:
    words = np.flatnonzero(bits)
    found = np.flatnonzero(np.unpackbits(bits[words].view(np.uint8), bitorder="little").view(bool))
    return np.asarray(words[found >> 6] * 64 + (found & 63))


class Sets:
    def __init__(self, columns: Sequence[BinnedColumn], min_rows: int) -> None:
        self.columns, self.min_rows, self.row_count = columns, min_rows, len(columns[0].codes)
        widths = [len(column.labels) for column in columns]
        self.first_items = np.cumsum([0, *widths[:-1]])
        self.column_of = np.repeat(np.arange(len(columns)), widths).tolist()
        self.bin_of = [code for width in widths for code in range(width)]
        self._bitsets = [bitset(c.codes == code) for c in columns for code in range(len(c.labels))]
        self._everything = bitset(np.ones(self.row_count, bool))
        pairs = zip(columns, self.first_items, strict=True)
        self._items = np.stack([c.codes + np.uint16(first) for c, first in pairs], axis=1)

        numeric = [column for column in columns if column.ordered]
        self._scores = np.empty((self.row_count, len(numeric)), np.float32)
        for index, column in enumerate(numeric):
            self._scores[:, index] = _standardised(column.raw.values)
        self._is_category = np.array([not column.ordered for column in columns])
        self._is_level = self._is_category[self.column_of]
        # Two sets have the same rows exactly if the same items hold for all their rows.
        self._item_keys = np.random.default_rng(0).integers(
            2**63, size=sum(widths), dtype=np.uint64
        )
        shares = np.array([count_bits(bitsets) for bitsets in self._bitsets]) / self.row_count
        self._table_gini = self._gini(shares[None])
        self.size = lru_cache(CACHED_SETS)(self._size)
        self.profile = lru_cache(CACHED_SETS)(self._profile)

    def bits(self, description: Description) -> np.ndarray:
        bits = self._bitsets[description[0]] if description else self._everything
        for item in description[1:]:
            bits = bits & self._bitsets[item]
        return bits

    def text(self, description: Description) -> str:
        conditions = (
            self.columns[self.column_of[i]].conditions[self.bin_of[i]] for i in description
        )
        return " and ".join(conditions) or "all rows"

    # More threads gain little on these products, and lose much when the cores are busy.
    @ThreadpoolController().select(user_api="blas").wrap(limits=1)  # type: ignore[untyped-decorator]
    def parts(self, description: Description) -> Profiles:
        """Returns, for every item, the profile of the set's rows that have it.

        All come from one matrix product.
        """
        rows, items, numbers = (
            rows_in(self.bits(description)),
            len(self.bin_of),
            self._scores.shape[1],
        )
        counts, moments = np.zeros((items, items)), np.zeros((items, 2 * numbers))
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = rows[start : start + ROWS_AT_ONCE]
            has = np.zeros((len(chunk), items), np.float32)
            has.ravel()[self._items.take(chunk, 0) + np.arange(0, has.size, items)[:, None]] = 1
            scores = self._scores.take(chunk, 0)
            counts += has.T @ has
            moments += has.T @ np.hstack([scores, scores * scores])
        return self._measure(counts.diagonal(), counts, moments[:, :numbers], moments[:, numbers:])

    def _size(self, description: Description) -> int:
        return count_bits(self.bits(description))

    def _profile(self, description: Description) -> Profiles:
        rows = rows_in(self.bits(description))
        counts = np.bincount(self._items.take(rows, 0).ravel(), minlength=len(self.bin_of))
        scores, ones = self._scores.take(rows, 0).astype(float), np.ones((1, len(rows)))
        return self._measure(np.array([len(rows)]), counts[None], ones @ scores, ones @ scores**2)

    def _measure(
        self, sizes: np.ndarray, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray
    ) -> Profiles:
        divisors = np.maximum(sizes, 1)[:, None]
        shares, means = counts / divisors, sums / divisors
        spreads = np.sqrt(np.maximum(squares / divisors - means**2, 0)).sum(1)
        spreads += np.sqrt(self._gini(shares) / self._table_gini).sum(1)
        positions = np.hstack([means, shares[:, self._is_level] / 2]) / len(self.columns)
        return Profiles(
            sizes.astype(np.int64),
            ((counts == divisors) @ self._item_keys) | np.uint64(1),
            1 / (spreads / len(self.columns) + SPREAD_FLOOR),
            positions.astype(np.float32),
            counts.astype(np.int32),
        )

    def _gini(self, shares: np.ndarray) -> np.ndarray:
        """The Gini impurity of each category column."""
        squares = np.add.reduceat(shares**2, self.first_items, axis=1)[:, self._is_category]
        return np.asarray(np.maximum(1 - squares, 0))


def _standardised(values: np.ndarray) -> np.ndarray:
    """The values as clipped z-scores. A missing value counts as the mean."""
    # Scaled first, since the square of a huge number overflows.
    values = values / (np.nanmax(np.abs(values)) or 1)
    scores = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
    return np.asarray(np.nan_to_num(scores).clip(-CLIP, CLIP))
