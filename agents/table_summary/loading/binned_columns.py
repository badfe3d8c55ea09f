"""Cuts columns into bins, and says in words what each bin holds."""

import hashlib
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np

from agentctl.agents.table_summary.loading.columns import RawColumn

MISSING, OTHER = "missing", "other"
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class BinnedColumn:
    """A column cut into bins. The first `ordered` have an order, and each has a condition."""

    raw: RawColumn
    codes: np.ndarray
    labels: list[str]
    conditions: list[str]
    ordered: int

    @property
    def name(self) -> str:
        return self.raw.name

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the values, which is the same however the file was saved."""
        values = np.where(np.isnan(self.raw.values), math.inf, self.raw.values)
        return hashlib.sha256(values.tobytes() + repr(list(self.raw.levels)).encode()).hexdigest()


def default_bins(rows: int, min_rows: int) -> int:
    """A number of bins so low that two conditions together can still hold `min_rows`."""
    return min(max(math.isqrt(rows // min_rows), 2), 10)


def reason_to_drop(column: RawColumn) -> str | None:
    present = column.values[~np.isnan(column.values)]
    if not len(present):
        return "empty"
    low, high = present.min(), present.max()
    if low == high and len(present) == len(column.values):
        return "constant"
    if column.kind == "category":
        return "id-like" if len(column.levels) > max(len(present) / 2, 10) else None
    is_named_id = column.name.lower().replace("_", " ").split()[-1:] == ["id"]
    is_counter = column.kind == "number" and (is_named_id or high - low < 1.1 * len(present))
    is_whole = is_counter and np.array_equal(present, present.round())
    return "id-like" if is_whole and len(np.unique(present)) == len(column.values) else None


def cut(column: RawColumn, bins: int) -> BinnedColumn:
    is_missing = np.isnan(column.values)
    present = column.values[~is_missing]
    if column.kind == "category":
        labels = list(column.levels)
        conditions = [f"{column.name} is {label}" for label in labels[:bins]]
        if len(labels) > bins:
            labels[bins - 1 :] = [OTHER]
            conditions[-1] = f"{column.name} is none of the {bins - 1} commonest"
        own_codes, ordered = np.minimum(present, bins - 1), 0
    else:
        ranges = _equal_ranges(present, bins)
        own_codes = np.searchsorted([high for _, high in ranges], present)
        texts = [[value_text(column, end) for end in dict.fromkeys(ends)] for ends in ranges]
        labels, ordered = [" to ".join(ends) for ends in texts], len(ranges)
        conditions = [f"{column.name} is {label}" for label in labels]
    codes = np.full(len(column.values), len(labels), np.uint8)
    codes[~is_missing] = own_codes
    if is_missing.any():
        labels, conditions = [*labels, MISSING], [*conditions, f"{column.name} is {MISSING}"]
    return BinnedColumn(column, codes, labels, conditions, ordered)


def value_text(column: RawColumn, value: float, digits: int = 7) -> str:
    if column.kind == "date":
        moment = datetime(1970, 1, 1) + timedelta(seconds=value)
        return moment.isoformat(" ", "minutes") if value % SECONDS_PER_DAY else str(moment.date())
    # No commas below 10,000, where they would disfigure years.
    if abs(value) >= 10**digits or (value == int(value) and abs(value) < 1e15):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.6g}"
    return f"{value:,.{digits}g}" if abs(value) >= 1e4 else f"{value:.{digits}g}"


def _equal_ranges(values: np.ndarray, bins: int) -> list[tuple[float, float]]:
    """The lowest and highest value of each bin. Equal edges merge."""
    ordered = np.sort(values)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    highs = distinct
    if len(distinct) > bins:
        highs = np.unique(ordered[np.arange(1, bins + 1) * len(ordered) // bins - 1])
    if len(highs) == 1 < len(distinct):
        # Nearly all rows hold the highest value. The rest still differ from it.
        highs = distinct[-2:]
    lows = distinct[np.append(0, distinct.searchsorted(highs[:-1]) + 1)]
    return list(zip(lows.tolist(), highs.tolist(), strict=True))
