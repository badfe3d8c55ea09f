"""Shares a search's time between its trials and the training of its winner."""

import math
from statistics import median
from time import monotonic

# A training of the winner may take this much longer than its trial, and so many seconds more.
SLACK, SPARE_SECONDS = 1.25, 1.0


class TimeBudget:
    """Ends the trials while there is still time to train any one of them on the winner's seeds."""

    def __init__(self, deadline: float, seeds: int, workers: int) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self._deadline, self._rounds = deadline, math.ceil(seeds / workers)
        self._seconds: list[float] = []
        self._best_score, self._best_seconds = -math.inf, 0.0

    def note_trial(self, score: float, seconds: float) -> None:
        self._seconds.append(seconds)
        if score > self._best_score:
            self._best_score, self._best_seconds = score, seconds

    def allows_another(self) -> bool:
        """Whether a trial of the usual length could end, and then win."""
        usual = median(self._seconds or [0.0])
        return not self._seconds or self._has_room(usual, after=usual)

    def is_over_for(self, began: float) -> bool:
        """Whether a trial that began then has to stop. None has to while there is no winner."""
        return bool(self._seconds) and not self._has_room(monotonic() - began)

    def _has_room(self, seconds: float, after: float = 0.0) -> bool:
        reserve = self._rounds * (SLACK * max(seconds, self._best_seconds) + SPARE_SECONDS)
        return monotonic() + after + reserve < self._deadline
