"""The env's own measures: how an episode's are stored, and the metrics that sum them up."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

from pydantic_core import SchemaValidator, ValidationError, core_schema

IS_SUCCESS = "is_success"
SUCCESS_RATE = "success_rate"
INFO_PREFIX = "info/"
# Of a two-player game against an opponent. Each is also kept per seat, as `win_rate/<agent>`.
RESULT_RATES = ("win_rate", "draw_rate", "loss_rate")
_RATES = (SUCCESS_RATE, *RESULT_RATES)
# Both are made once, since a run can have millions of episodes.
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_DECODER = SchemaValidator(core_schema.dict_schema(None, core_schema.float_schema(strict=True)))


def is_result(key: str) -> bool:
    return key.partition("/")[0] in RESULT_RATES


def is_rate(key: str) -> bool:
    return key == SUCCESS_RATE or is_result(key)


def is_measure(key: str) -> bool:
    return key.startswith(INFO_PREFIX) or is_rate(key)


def measure_keys(metrics: Iterable[Mapping[str, float]]) -> list[str]:
    """The measures that any of these have: the rates first, then the others by name."""
    keys = {key for values in metrics for key in values if is_measure(key)}
    keys -= {f"{key}_nan_count" for key in keys}
    return sorted(keys, key=_place)


def _place(key: str) -> tuple[bool, str, int]:
    name, _, seat = key.partition("/")
    return (False, seat, _RATES.index(name)) if is_rate(key) else (True, key, 0)


def encode_info(info: Mapping[str, float] | None) -> str | None:
    """The column's text, which records hash. It spells NaN and Infinity as Python's JSON does."""
    if not info:
        return None
    return _ENCODER.encode({key: float(value) for key, value in info.items()})


def decode_info(text: str | None) -> dict[str, float]:
    """Undoes `encode_info`. Damaged text gives nothing here, and `doctor` reports its run."""
    if not text:
        return {}
    try:
        info: dict[str, float] = _DECODER.validate_json(text)
    except ValidationError:
        return {}
    return info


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


def result_rates(games: Iterable[tuple[str, Mapping[str, float]]]) -> dict[str, float]:
    """The shares of wins, draws and losses, from each game's seat and its players' rewards."""
    leads: defaultdict[str, list[float]] = defaultdict(list)
    for seat, rewards in games:
        lead = rewards.get(seat, 0.0) - sum(v for agent, v in rewards.items() if agent != seat)
        leads[""].append(lead)
        leads[f"/{seat}"].append(lead)
    rates: dict[str, float] = {}
    for suffix, own in leads.items():
        counts = sum(lead > 0 for lead in own), own.count(0), sum(lead < 0 for lead in own)
        rates |= {name + suffix: n / len(own) for name, n in zip(RESULT_RATES, counts, strict=True)}
    return rates


def _mean(values: list[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return math.nan
    return statistics.mean(known) if all(map(math.isfinite, known)) else sum(known)
