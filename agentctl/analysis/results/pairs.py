"""How much each row of a comparison differs from a baseline, episode by episode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agentctl.agents.specs.objectives import MEAN_REWARD, Objective
from agentctl.analysis import estimates
from agentctl.analysis.results.scores import Cell, Score
from agentctl.store.db.connection import Store
from agentctl.store.measures import INFO_PREFIX, IS_SUCCESS, SUCCESS_RATE, is_result, result_rates
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Episode


@dataclass(frozen=True)
class Paired:
    """A row's score less a baseline's on one env, as a mean over its seeds and their episodes."""

    difference: float
    # One episode gives none.
    interval: tuple[float, float] | None
    # The share of its episodes in which the row does better. A tie counts half.
    wins: float
    seeds: int
    episodes: int


def paired_with(
    store: Store, baseline: Cell, cells: Sequence[Cell], objective: Objective
) -> list[Paired | None]:
    """Returns each cell's difference. None for the baseline, and where an episode has no score."""
    theirs = _episode_scores(store, baseline[0], objective.key)
    found: list[Paired | None] = []
    for cell in cells:
        is_wanted = cell is not baseline and theirs
        ours = [_episode_scores(store, score, objective.key) for score in cell if is_wanted]
        is_whole = ours and all(len(own) == len(theirs) for own in ours)
        found.append(paired(np.array(ours) - theirs, objective) if is_whole else None)
    return found


def paired(differences: np.ndarray, objective: Objective) -> Paired:
    """Sums up the differences of each seed, a row, in each episode, a column."""
    seeds, episodes = differences.shape
    interval = estimates.crossed_interval(differences) if episodes > 1 else None
    wins = (objective.score(float(np.sign(differences).mean())) + 1) / 2
    return Paired(float(differences.mean()), interval, wins, seeds, episodes)


def _episode_scores(store: Store, score: Score, key: str) -> list[float]:
    """Returns the score of each episode, or none unless the run's score is their mean."""
    values = [_value(episode, key) for episode in read_episodes(store, score.evaluation.id)]
    is_mean = values and math.isclose(sum(values) / len(values), score.value, abs_tol=1e-6)
    return values if is_mean else []


def _value(episode: Episode, key: str) -> float:
    if key == SUCCESS_RATE:
        return episode.info.get(IS_SUCCESS, 0.0)
    if is_result(key) and episode.seat:
        return result_rates([(episode.seat, episode.agents)]).get(key, math.nan)
    if key.startswith(INFO_PREFIX):
        return episode.info.get(key.removeprefix(INFO_PREFIX), math.nan)
    return episode.reward if key == MEAN_REWARD else math.nan
