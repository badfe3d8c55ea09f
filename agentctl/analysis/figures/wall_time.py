"""Puts a curve on an axis of wall time, which the run's throughput gives for each period."""

import math
from collections.abc import Sequence

import numpy as np

from agentctl.agents.metrics.keys import THROUGHPUT, UPDATE_THROUGHPUT
from agentctl.analysis.figures.curves import Link, Points
from agentctl.store.db.connection import Store
from agentctl.store.read.series import read_series

# What SB3's own logger calls it. Imported logs have this.
_SB3_SECONDS = "time/time_elapsed"


class Clock:
    """The seconds of training at each step. Pauses between the links of a chain do not count."""

    def __init__(self, store: Store, links: Sequence[Link]) -> None:
        self._steps: list[float] = []
        self._seconds: list[float] = []
        times = [_own_seconds(store, link) for link in links]
        # A run that was stopped before its first step has no times, and took none.
        self.is_known = any(times) and all(
            own or link.run.metrics.get("step_count") == 0
            for link, own in zip(links, times, strict=True)
        )
        for link, own in zip(links, times, strict=True):
            before = float(self.seconds_at([link.start])[0]) if self._steps else 0.0
            kept = sum(step < link.start for step in self._steps)
            self._steps[kept:] = [link.start, *(step + link.offset for step, _ in own)]
            self._seconds[kept:] = [before, *(before + seconds for _, seconds in own)]

    def seconds_at(self, steps: Sequence[float]) -> np.ndarray:
        return np.asarray(np.interp(steps, self._steps, self._seconds))

    def timed(self, points: Points) -> Points:
        seconds = self.seconds_at([step for step, _ in points]).tolist()
        return list(zip(seconds, (value for _, value in points), strict=True))


def _own_seconds(store: Store, link: Link) -> Points:
    series = read_series(store, link.run.id, [THROUGHPUT, UPDATE_THROUGHPUT, _SB3_SECONDS])
    if not (rates := series.get(THROUGHPUT) or series.get(UPDATE_THROUGHPUT)):
        return [point for point in series.get(_SB3_SECONDS, ()) if math.isfinite(point[1])]
    points, previous, seconds = [], link.start - link.offset, 0.0
    for step, per_second in rates:
        if per_second > 0 and step > previous:
            seconds += (step - previous) / per_second
            points.append((step, seconds))
            previous = step
    return points
