"""The env's own measures: how an episode's are stored, and the metrics that sum them up."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

IS_SUCCESS = "is_success"
SUCCESS_RATE = "success_rate"
INFO_PREFIX = "info/"


def is_measure(key: str) -> bool:
    return key == SUCCESS_RATE or key.startswith(INFO_PREFIX)


def measure_keys(metrics: Iterable[Mapping[str, float]]) -> list[str]:
    """The measures that any of these have: the success rate first, then by name."""
    keys = {key for values in metrics for key in values if is_measure(key)}
    keys -= {f"{key}_nan_count" for key in keys}
    return sorted(keys, key=lambda key: (key != SUCCESS_RATE, key))


def encode_info(info: Mapping[str, float] | None) -> str | None:
    """The column's text, which records hash. It spells NaN and Infinity as Python's JSON does."""
    if not info:
        return None
    return json.dumps({key: float(value) for key, value in info.items()}, separators=(",", ":"))


def decode_info(text: str | None) -> dict[str, float]:
    """Undoes `encode_info`. Damaged text gives nothing here, and `doctor` reports its run."""
    if not text:
        return {}
    try:
        return {key: float(value) for key, value in json.loads(text).items()}
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
        return {}


def measure_statistics(
    infos: Iterable[Mapping[str, float]], episode_count: int
) -> dict[str, float]:
    """The success rate, and each other key's mean over the episodes where it is not NaN.

    There is a rate only if some episode has `is_success`. The others then count as failures.
    """
    columns: defaultdict[str, list[float]] = defaultdict(list)
    for info in infos:
        for key, value in info.items():
            columns[key].append(value)
    successes = columns.pop(IS_SUCCESS, None)
    rate = {SUCCESS_RATE: sum(successes) / episode_count} if successes else {}
    return rate | {INFO_PREFIX + key: _mean(values) for key, values in columns.items()}


def _mean(values: list[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return math.nan
    return statistics.mean(known) if all(map(math.isfinite, known)) else sum(known)
