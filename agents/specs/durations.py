"""Reads a length of time, as people or SLURM write it."""

import re
from datetime import timedelta
from typing import Any

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_FORMS = (
    "".join(rf"(?:(?P<{unit}>\d+(?:\.\d+)?) ?{unit} ?)?" for unit in _SECONDS),
    r"(?:(?P<h>\d+):)?(?P<m>\d+):(?P<s>[0-5]\d)",
    r"(?P<d>\d+)-(?P<h>\d+)(?::(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?)?",
)


def duration(value: Any) -> float:
    """Seconds. Text needs a unit, since a bare 30 means minutes to SLURM and seconds to others."""
    seconds = 0.0
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(min(value, 1e18))
    elif isinstance(value, str):
        matches = (re.fullmatch(form, value.strip().lower()) for form in _FORMS)
        if match := next(filter(None, matches), None):
            counts = match.groupdict("0")
            seconds = sum(float(count) * _SECONDS[unit] for unit, count in counts.items())
    if not seconds > 0:
        raise ValueError(f"expected a time above 0, as 90s, 15m, 1h30m or 2:00:00, not {value!r}")
    return seconds
