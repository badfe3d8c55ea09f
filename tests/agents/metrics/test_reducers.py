"""Each reducer against a plain computation."""

import json
import math
import statistics
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl.agents.metrics.logger import MetricsLogger

NUMBERS = st.floats(-1e6, 1e6) | st.just(math.nan)
VALUES = st.lists(NUMBERS, max_size=12)
PERIODS = st.lists(VALUES, min_size=1, max_size=4)


def ema(values):
    ages = reversed(range(len(values) - 1))
    weights = [0.99 ** (len(values) - 1), *(0.01 * 0.99**age for age in ages)]
    return float(np.dot(weights, values))


# The rule, and what it reports given this period's values and all values.
RULES = {
    "mean": ({"reduce": "mean"}, lambda now, ever: now and statistics.fmean(now)),
    "min": ({"reduce": "min"}, lambda now, ever: now and min(now)),
    "max": ({"reduce": "max"}, lambda now, ever: now and max(now)),
    "mean of 3": ({"window": 3}, lambda now, ever: ever and statistics.fmean(ever[-3:])),
    "min of 3": ({"reduce": "min", "window": 3}, lambda now, ever: ever and min(ever[-3:])),
    "max of 3": ({"reduce": "max", "window": 3}, lambda now, ever: ever and max(ever[-3:])),
    "sum": ({"reduce": "sum"}, lambda now, ever: math.fsum(now)),
    "lifetime_sum": ({"reduce": "lifetime_sum"}, lambda now, ever: math.fsum(ever)),
    "ema": ({"reduce": "ema"}, lambda now, ever: ever and ema(ever)),
}


def numbers(values):
    return [value for value in values if not math.isnan(value)]


def close_to(expected):
    return None if expected == [] else pytest.approx(expected, abs=1e-6)


def logged(values, **rule):
    metrics = MetricsLogger()
    metrics.reducer("key", **rule)
    for value in values:
        metrics.log_value("key", value)
    return metrics


@pytest.mark.parametrize("name", RULES)
@given(periods=PERIODS)
@pytest.mark.slow
def test_each_report_is_the_plain_computation_also_across_a_saved_state(name, periods):
    rule, expected = RULES[name]
    metrics, ever = logged([], **rule), []
    for period in periods:
        for value in period:
            metrics.log_value("key", value)
            state = json.loads(json.dumps(metrics.state()))
            metrics = MetricsLogger()
            metrics.load_state(state)
        ever += period
        peeked, report = metrics.peek("key"), metrics.reduce()
        assert report.get("key") == peeked == close_to(expected(numbers(period), numbers(ever)))
        assert report.get("key_nan_count", 0) == len(ever) - len(numbers(ever))


@given(values=VALUES)
def test_percentiles(values):
    report, kept = logged(values, reduce="percentiles").reduce(), numbers(values)
    assert report.get("key/p0") == close_to(kept and min(kept))
    assert report.get("key/p50") == close_to(kept and statistics.median(kept))
    assert report.get("key/p100") == close_to(kept and max(kept))
    if len(kept) > 1:
        assert report["key/p90"] == close_to(
            statistics.quantiles(kept, n=10, method="inclusive")[8]
        )


@pytest.mark.parametrize("name", ["mean", "min", "max", "sum", "lifetime_sum"])
@given(workers=PERIODS)
def test_merged_workers_report_as_one_logger_would(name, workers):
    rule, expected = RULES[name]
    merged, together = MetricsLogger(), numbers([value for each in workers for value in each])
    for values in workers:
        merged.merge(logged(values, **rule))
    assert merged.reduce().get("key") == close_to(expected(together, together))


def test_merged_windows_and_moving_averages_are_weighted_by_count():
    for rule in ({"window": 3}, {"reduce": "ema"}):
        metrics = logged([1, 1, 1], **rule)
        metrics.merge(logged([5], **rule))
        assert metrics.peek("key") == pytest.approx(2)


def test_the_first_write_fixes_the_reducer():
    metrics = logged([1], reduce="sum")
    with pytest.raises(ValueError, match="first logged with 'sum'"):
        metrics.log_value("key", 1, reduce="max")
    with pytest.raises(ValueError, match="first logged"):
        metrics.merge(logged([1], reduce="min"))
    with pytest.raises(ValueError, match="Unknown reducer"):
        metrics.log_value("other", 1, reduce="median")


def test_keys_are_paths():
    metrics = MetricsLogger()
    metrics.log_dict({"b": {"c": 1}, "d": 2}, key="a", reduce="sum")
    metrics.log_value(("a", "b", "c"), 3)
    assert metrics.reduce() == {"a/b/c": 4, "a/d": 2}


def test_a_timer_is_seconds_per_call_and_logs_when_its_block_raises():
    metrics, began = MetricsLogger(), time.perf_counter()
    with metrics.log_time("nap"):
        time.sleep(0.01)
    with pytest.raises(KeyError), metrics.log_time("nap"):
        time.sleep(0.03)
        raise KeyError
    seconds, calls = metrics.timer_totals()["nap"]
    assert calls == 2
    assert 0.04 <= seconds <= time.perf_counter() - began
    assert metrics.reduce() == {"nap": seconds / 2}
    assert metrics.reduce() == {}
    assert metrics.timer_totals() == {"nap": (seconds, 2)}


def test_throughput_is_the_periods_sum_over_its_seconds():
    metrics = logged([1000], reduce="lifetime_sum", throughput=True)
    began = time.perf_counter()
    metrics.reduce()
    metrics.log_value("key", 10)
    time.sleep(0.02)
    report = metrics.reduce()
    assert report["key"] == 1010
    assert 10 / (time.perf_counter() - began) <= report["key_throughput"] <= 10 / 0.02
