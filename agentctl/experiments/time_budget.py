"""Shares a search's time between its trials and the training of its winner."""

import math
from contextlib import closing
from dataclasses import replace
from statistics import median
from time import monotonic, perf_counter
from typing import Any

from agentctl.agents.jobs.kinds import build_job
from agentctl.agents.specs.evaluation import TUNING_SEED
from agentctl.agents.specs.training import TrainSpec

# A training of the winner may take this much longer than its trial, and so many seconds more.
SLACK, SPARE_SECONDS = 1.25, 1.0
# Picking the winner reads every trial back from the store.
READING_SECONDS = 0.003


class TimeBudget:
    """Ends the trials while there is still time to train any one of them on the winner's seeds."""

    def __init__(self, deadline: float, seeds: int, workers: int) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self._deadline, self._rounds = deadline, math.ceil(seeds / workers)
        self._seconds: list[float] = []
        self._more = 0.0
        self._best_score, self._best_seconds = -math.inf, 0.0

    def note_trial(self, score: float, seconds: float, more_for_winner: float = 0.0) -> None:
        """`more_for_winner` is how much longer a test env makes the scoring of a winner."""
        self._more = max(self._more, more_for_winner)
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
        longest = max(seconds, self._best_seconds) + self._more
        reserve = self._rounds * (SLACK * longest + SPARE_SECONDS)
        reserve += READING_SECONDS * len(self._seconds)
        return monotonic() + after + reserve < self._deadline


def scoring_ratio(base: TrainSpec) -> float:
    """Returns how many times as long a winner takes to score as a trial, by a random episode.

    With a test env, a winner plays that twice, for `best` and for `final`.
    """
    if not base.other_envs.test:
        return 1.0
    return 2 * max(_episode_seconds(base) / _episode_seconds(base.without_test()), 1.0)


def _episode_seconds(training: TrainSpec) -> float:
    spec = training.evaluation(TUNING_SEED)
    spec = replace(spec, agent=None, baseline="random", engine="auto", opponents=())
    spec = replace(spec, protocol=replace(spec.protocol, episodes=1), n_envs=1, env_runners=0)
    job: Any
    with closing(build_job(spec, None, {})) as job:
        began = perf_counter()
        list(job.episodes(lambda: False))
        return perf_counter() - began
