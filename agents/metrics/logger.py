"""Collects values under path-like keys, and reduces them to one flat report at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Self, cast

from agentctl.agents.metrics.reducers import Reducer, Sum, Timer, make_reducer

Key = str | tuple[str, ...]
Rule = tuple[str, int | None, bool]


class MetricsLogger:
    """Values by key. The first write to a key fixes its reducer, which later ones may leave out."""

    def __init__(self) -> None:
        self._reducers: dict[str, Reducer] = {}
        self._rules: dict[str, Rule] = {}
        self._period_began = perf_counter()

    def restart_clock(self) -> None:
        """Leaves the time so far out of this period's throughputs."""
        self._period_began = perf_counter()

    def log_value(
        self,
        key: Key,
        value: float,
        *,
        reduce: str | None = None,
        window: int | None = None,
        throughput: bool = False,
    ) -> None:
        self.reducer(key, reduce, window=window, throughput=throughput).push(float(value))

    def log_dict(self, values: Mapping[str, Any], *, key: Key = (), **rule: Any) -> None:
        """Logs every leaf of a nested dict beneath `key`, all by the same rule."""
        prefix = (key,) if isinstance(key, str) else key
        for name, value in values.items():
            if isinstance(value, Mapping):
                self.log_dict(value, key=(*prefix, name), **rule)
            else:
                self.log_value((*prefix, name), value, **rule)

    @contextmanager
    def log_time(self, key: Key) -> Iterator[None]:
        timer, began = self.timer(key), perf_counter()
        try:
            yield
        finally:
            timer.add(perf_counter() - began)

    def reducer(
        self,
        key: Key,
        reduce: str | None = None,
        *,
        window: int | None = None,
        throughput: bool = False,
    ) -> Reducer:
        """The key's reducer. A hot loop keeps it, and so skips the look-up."""
        path = _path(key)
        if path not in self._reducers:
            rule = reduce or "mean", window, throughput
            self._reducers[path], self._rules[path] = make_reducer(*rule), rule
        for asked, fixed in zip((reduce, window, throughput), self._rules[path], strict=True):
            if asked and asked != fixed:
                raise ValueError(f"{path} was first logged with {fixed!r}, and now with {asked!r}.")
        return self._reducers[path]

    def timer(self, key: Key) -> Timer:
        return cast(Timer, self.reducer(key, "timer"))

    def lifetime_sum(self, key: Key, *, throughput: bool = False) -> Sum:
        return cast(Sum, self.reducer(key, "lifetime_sum", throughput=throughput))

    def peek(self, key: Key, default: Any = None) -> Any:
        """What `reduce` would report for the key now. Changes nothing."""
        reducer = self._reducers.get(_path(key))
        value = reducer.peek() if reducer else None
        return default if value is None else value

    def reduce(self) -> dict[str, float]:
        """Reports every key that has a value, and starts a new period."""
        now = perf_counter()
        seconds, self._period_began = now - self._period_began, now
        report = {}
        for path, reducer in self._reducers.items():
            value = reducer.peek()
            if isinstance(value, dict):
                report.update({f"{path}/{name}": part for name, part in value.items()})
            elif value is not None:
                report[path] = value
            if reducer.nan_count:
                report[f"{path}_nan_count"] = reducer.nan_count
            if type(reducer) is Sum and reducer.throughput and seconds > 0:
                report[f"{path}_throughput"] = reducer.in_period / seconds
            reducer.end_period()
        return report

    def merge(self, other: Self) -> None:
        """Takes in all that a worker's logger holds. Merging it again would count it again."""
        for path, (reduce, window, throughput) in other._rules.items():
            ours = self.reducer(path, reduce, window=window, throughput=throughput)
            if self._rules[path] != other._rules[path]:
                raise ValueError(f"{path} is reduced differently in the two loggers.")
            ours.merge(other._reducers[path])

    def timer_totals(self) -> dict[str, tuple[float, int]]:
        return {
            path: (timer.seconds, timer.calls)
            for path, timer in self._reducers.items()
            if type(timer) is Timer and timer.calls
        }

    def state(self) -> dict[str, Any]:
        """A checkpoint's `metrics.json`: all but the timers, which describe one process's time."""
        return {
            path: {"rule": list(self._rules[path]), "state": reducer.state()}
            for path, reducer in self._reducers.items()
            if not isinstance(reducer, Timer)
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        for path, saved in state.items():
            reduce, window, throughput = saved["rule"]
            reducer = self.reducer(path, reduce, window=window, throughput=throughput)
            reducer.load_state(saved["state"])


class Counter:
    """Counts under `key` since the last report, and under `key_lifetime` in all.

    The name of an agent or a policy that it is `of` follows either key, after a slash.
    """

    def __init__(
        self, metrics: MetricsLogger, key: str, *, of: str = "", throughput: bool = False
    ) -> None:
        owner = f"/{of}" if of else ""
        self._period = cast(Sum, metrics.reducer(key + owner, "sum"))
        self._lifetime = metrics.lifetime_sum(f"{key}_lifetime{owner}", throughput=throughput)

    def add(self, count: float) -> None:
        self._period.in_period += count
        self._lifetime.in_period += count

    @property
    def lifetime(self) -> float:
        return self._lifetime.peek()


def _path(key: Key) -> str:
    return key if isinstance(key, str) else "/".join(key)
