"""The env's own measures over many episodes: the success rate, and the means of `--info` keys."""

import math
from collections import Counter

from agentctl.agents.errors import did_you_mean, listed
from agentctl.agents.events import Outcome
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.info_keys import INFO_PREFIX, IS_SUCCESS, SUCCESS_RATE

# A training is told of a missing key after so many episodes, rather than hours later at its end.
PATIENCE = 100
MAX_KEYS_LISTED = 20


class Measures:
    """Logs a key only once an episode has had it, so an env without any adds no metric."""

    def __init__(self, metrics: MetricsLogger, prefix: str, window: int | None) -> None:
        self._metrics, self._prefix, self._window = metrics, prefix, window
        self._episode_count = 0
        # How many episodes had each key, and in how many of those it was NaN.
        self._present, self._nan = Counter[str](), Counter[str]()
        # The keys that the env has set. A sum is present even without that.
        self._seen: set[str] = set()
        self._missing: dict[str, str] = {}
        self._numeric_keys: dict[str, None] = {}
        self._warned: set[str] = set()

    @property
    def success_rate(self) -> float | None:
        rate: float | None = self._metrics.peek(self._prefix + SUCCESS_RATE)
        return rate

    def add(self, episode: Outcome, earlier_count: int) -> None:
        """`earlier_count` is the number of episodes before it, also those before a resume."""
        self._episode_count += 1
        # An episode without the key has failed: many envs set it only at their goal.
        if self.success_rate is not None:
            self._log(SUCCESS_RATE, episode.info.get(IS_SUCCESS, 0.0))
        elif IS_SUCCESS in episode.info:
            for _ in range(min(earlier_count, self._window or earlier_count)):
                self._log(SUCCESS_RATE, 0.0)
            self._log(SUCCESS_RATE, episode.info[IS_SUCCESS])
        for key, value in episode.info.items():
            self._present[key] += 1
            self._nan[key] += math.isnan(value)
            if key != IS_SUCCESS:
                self._log(INFO_PREFIX + key, value)
        gaps = episode.info_gaps
        self._seen.update(key for key in episode.info if not (gaps and key in gaps.kinds))
        if gaps:
            self._missing |= {k: kind or self._missing.get(k, "") for k, kind in gaps.kinds.items()}
            self._numeric_keys |= dict.fromkeys(gaps.numeric_keys)

    def add_unmeasured(self, count: int) -> None:
        """Counts episodes that have no numbers from `info`."""
        self._episode_count += count
        for _ in range(0 if self.success_rate is None else count):
            self._log(SUCCESS_RATE, 0.0)

    def early_warnings(self) -> list[str]:
        """Once, in a long run: the keys that no episode has had so far."""
        if self._episode_count != PATIENCE:
            return []
        return self._never_seen(f"None of the first {PATIENCE} episodes had")

    def last_warnings(self) -> list[str]:
        """The keys that no episode had, and those whose mean leaves some episodes out."""
        warnings = self._never_seen("No episode had")
        for key, count in self._present.items():
            absent = self._episode_count - count
            if (left_out := absent + self._nan[key]) and key != IS_SUCCESS:
                hint = f" --info {key}:sum counts an absence as 0." if absent else ""
                warnings.append(
                    f"The mean of {INFO_PREFIX}{key} leaves out {left_out:,} of "
                    f"{self._episode_count:,} episodes, where it was absent or NaN.{hint}"
                )
        return warnings

    def _log(self, key: str, value: float) -> None:
        self._metrics.log_value(self._prefix + key, value, window=self._window)

    def _never_seen(self, opening: str) -> list[str]:
        keys = [key for key in self._missing if key not in self._seen | self._warned]
        self._warned.update(keys)
        others = sorted(self._numeric_keys)
        named = listed(others, MAX_KEYS_LISTED)
        choices = f" The keys with numbers: {named}." if others else " No key had a number."
        return [
            f"In the env's info, {key!r} is of type {kind}, and not one number."
            f"{choices if others else ''}"
            if (kind := self._missing[key])
            else f"{opening} {key!r} in its info.{did_you_mean(key, others)}{choices}"
            for key in keys
        ]
