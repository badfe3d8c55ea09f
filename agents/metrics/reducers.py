"""The ways in which many logged values become one reported value.

A *period* is the time between two reports. All reducers skip NaN, and count how often they did.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

EMA_COEFFICIENT = 0.01
PERCENTILES = (0, 50, 75, 90, 95, 99, 100)


class Reducer(ABC):
    """Reduces the values of one key."""

    # The attributes that a checkpoint's `metrics.json` holds, under these names. All are JSON
    # values. Released checkpoints have these keys, so none can be renamed.
    STORED: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        self.nan_count = 0

    def state(self) -> dict[str, Any]:
        return {key: copy(getattr(self, key)) for key in self.STORED}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Takes back what `state` gave. An attribute that is newer than it keeps its value."""
        for key in state.keys() & self.STORED:
            setattr(self, key, copy(state[key]))

    def push(self, value: float) -> None:
        if value != value:
            self.nan_count += 1
        else:
            self._add(value)

    def push_all(self, values: Sequence[float]) -> None:
        for value in values:
            self.push(value)

    @abstractmethod
    def _add(self, value: float) -> None: ...

    @abstractmethod
    def peek(self) -> Any:
        """The value to report, or None while there is none."""

    @abstractmethod
    def end_period(self) -> None: ...

    def merge(self, other: Self) -> None:
        self.nan_count += other.nan_count


class Mean(Reducer):
    STORED = ("nan_count", "total", "count")

    def __init__(self) -> None:
        super().__init__()
        self.total = 0.0
        self.count = 0

    def _add(self, value: float) -> None:
        self.total += value
        self.count += 1

    def peek(self) -> float | None:
        return self.total / self.count if self.count else None

    def end_period(self) -> None:
        self.total, self.count = 0.0, 0

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.total += other.total
        self.count += other.count


class Extreme(Reducer):
    STORED = ("nan_count", "kind", "value")

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.value: float | None = None

    def _add(self, value: float) -> None:
        pick = min if self.kind == "min" else max
        self.value = value if self.value is None else pick(self.value, value)

    def peek(self) -> float | None:
        return self.value

    def end_period(self) -> None:
        self.value = None

    def merge(self, other: Self) -> None:
        super().merge(other)
        if other.value is not None:
            self._add(other.value)


def _percentiles(values: list[float]) -> dict[str, float]:
    with np.errstate(invalid="ignore"):
        found = np.percentile(values, PERCENTILES)
    return {f"p{rank}": float(value) for rank, value in zip(PERCENTILES, found, strict=True)}


_OF_VALUES: dict[str, Callable[[list[float]], Any]] = {
    "mean": lambda values: sum(values) / len(values),
    "min": min,
    "max": max,
    "percentiles": _percentiles,
}


class Window(Reducer):
    """Reduces the last `size` values, across periods. Without a size, the period's values."""

    STORED = ("nan_count", "kind", "size", "values")

    def __init__(self, kind: str, size: int | None) -> None:
        super().__init__()
        self.kind = kind
        self.size = size
        self.values: list[float] = []

    def push_all(self, values: Sequence[float]) -> None:
        if math.isnan(sum(values)) or not self.size:
            super().push_all(values)
        else:
            self.values += values
            del self.values[: -self.size]

    def _add(self, value: float) -> None:
        self.values.append(value)
        if self.size:
            del self.values[: -self.size]

    def peek(self) -> Any:
        return _OF_VALUES[self.kind](self.values) if self.values else None

    def end_period(self) -> None:
        if not self.size:
            self.values = []

    def merge(self, other: Self) -> None:
        # Both windows count in full until the next value: neither worker's is the newer one.
        super().merge(other)
        self.values += other.values


class Sum(Reducer):
    STORED = ("nan_count", "lifetime", "throughput", "before_period", "in_period")

    def __init__(self, lifetime: bool, throughput: bool) -> None:
        super().__init__()
        self.lifetime = lifetime
        self.throughput = throughput
        self.before_period = 0.0
        self.in_period = 0.0

    def _add(self, value: float) -> None:
        self.in_period += value

    def peek(self) -> float:
        return self.before_period + self.in_period

    def end_period(self) -> None:
        self.before_period = self.peek() if self.lifetime else 0.0
        self.in_period = 0.0

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.before_period += other.before_period
        self.in_period += other.in_period


class Ema(Reducer):
    STORED = ("nan_count", "value", "count")

    def __init__(self) -> None:
        super().__init__()
        self.value = 0.0
        self.count = 0

    def _add(self, value: float) -> None:
        weight = EMA_COEFFICIENT if self.count else 1.0
        self.value = (1 - weight) * self.value + weight * value
        self.count += 1

    def peek(self) -> float | None:
        return self.value if self.count else None

    def end_period(self) -> None:
        """Does nothing, since an average over all time has no periods."""

    def merge(self, other: Self) -> None:
        super().merge(other)
        if other.count:
            count = self.count + other.count
            self.value = (self.value * self.count + other.value * other.count) / count
            self.count = count


class Timer(Reducer):
    """Reports seconds per call in the period, and keeps the totals for the profile."""

    STORED = ()

    def __init__(self) -> None:
        super().__init__()
        self.seconds = 0.0
        self.calls = 0
        self.seconds_before_period = 0.0
        self.calls_before_period = 0

    def add(self, seconds: float, calls: int = 1) -> None:
        """`push` for hot loops: no check for NaN, and many calls at once."""
        self.seconds += seconds
        self.calls += calls

    def _add(self, value: float) -> None:
        self.add(value)

    def peek(self) -> float | None:
        calls = self.calls - self.calls_before_period
        return (self.seconds - self.seconds_before_period) / calls if calls else None

    def end_period(self) -> None:
        self.seconds_before_period, self.calls_before_period = self.seconds, self.calls

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.add(other.seconds, other.calls)
        self.seconds_before_period += other.seconds_before_period
        self.calls_before_period += other.calls_before_period


REDUCERS = ("mean", "min", "max", "sum", "lifetime_sum", "ema", "percentiles", "timer")


def make_reducer(name: str, window: int | None, throughput: bool) -> Reducer:
    if name not in REDUCERS:
        raise ValueError(f"Unknown reducer {name!r}. Choose from {', '.join(REDUCERS)}.")
    is_sum = name in ("sum", "lifetime_sum")
    if window is not None and (name not in _OF_VALUES or not 1 <= window < math.inf):
        raise ValueError(f"A window is 1 or more, and only for {', '.join(_OF_VALUES)}.")
    if throughput and not is_sum:
        raise ValueError("Only sums have a throughput.")
    if is_sum:
        return Sum(name == "lifetime_sum", throughput)
    if window or name == "percentiles":
        return Window(name, window)
    if name in ("min", "max"):
        return Extreme(name)
    return {"mean": Mean, "ema": Ema, "timer": Timer}[name]()  # type: ignore[abstract]
