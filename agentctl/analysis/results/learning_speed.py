"""How soon a setting learns: the area under its seeds' curves, and the steps to a threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from agentctl.agents.metrics.keys import EVALUATION_RETURN, PERIODIC, TRAINING_RETURN
from agentctl.agents.specs.objectives import MEAN_REWARD, Objective
from agentctl.analysis.figures import curves
from agentctl.analysis.figures.curves import Link, Points
from agentctl.analysis.results.scores import Cell, Score
from agentctl.runs.specs import is_resume
from agentctl.store.db.connection import Store
from agentctl.store.measures import is_measure

EPISODES_SO_FAR = "env_runners/num_episodes_lifetime"
# A training curve begins with the mean of very few episodes, which luck can lift over a threshold.
MIN_EPISODES = 10


@dataclass(frozen=True)
class LearningSpeed:
    """One setting on one env, with a value for each seed."""

    # The curve's mean height between the two steps, which all rows of this env share.
    areas: list[float] | None = None
    span: tuple[int, int] | None = None
    threshold: float | None = None
    # The first step at which the curve is at the threshold or beyond. None if it never is.
    steps: list[int | None] | None = None
    # For a fine-tune: the steps behind the model that it started from, which count too.
    inherited_steps: int = 0

    @property
    def median_steps(self) -> float | None:
        """A seed that never gets there counts as later than all, and so can leave no median."""
        found = median(math.inf if step is None else step for step in self.steps or [None])
        return found if found < math.inf else None


def curve_key(objective: Objective, curve: str) -> str | None:
    """The metric that follows the score through a training, if there is one."""
    if objective.key == MEAN_REWARD:
        return TRAINING_RETURN if curve == "training" else EVALUATION_RETURN
    if not is_measure(objective.key):
        return None
    return objective.key if curve == "training" else PERIODIC + objective.key


def learning_speeds(
    store: Store, cells: Sequence[Cell], objective: Objective, curve: str, threshold: float | None
) -> list[LearningSpeed]:
    """One for each of an env's cells. It is empty unless every seed of the cell has the curve."""
    key = curve_key(objective, curve)
    if key is None:
        return [LearningSpeed() for _ in cells]
    keys, by_cell = [key] if threshold is None else [key, EPISODES_SO_FAR], []
    # A cell at a time, since points take far less room once they are in an array.
    for cell in cells:
        chains = [_links(store, score) for score in cell]
        pairs = zip(curves.read_joined(store, chains, keys, exact=True), chains, strict=True)
        by_cell.append([_Seed(series, links, key, curve) for series, links in pairs])
    by_cell = [own if all(len(seed.steps) for seed in own) else [] for own in by_cell]
    first = int(max((seed.steps[0] for own in by_cell for seed in own), default=0))
    last = int(min((seed.steps[-1] for own in by_cell for seed in own), default=0))

    def speed(own: list[_Seed]) -> LearningSpeed:
        inherited = max(seed.inherited_steps for seed in own)
        # Otherwise it would be the area of the model that a fine-tune started from.
        has_area = max(first, inherited) < last
        return LearningSpeed(
            [seed.mean_height(first, last) for seed in own] if has_area else None,
            (first, last) if has_area else None,
            threshold,
            None if threshold is None else [seed.reached(threshold, objective) for seed in own],
            inherited,
        )

    return [speed(own) if own else LearningSpeed() for own in by_cell]


def _links(store: Store, score: Score) -> list[Link]:
    """All the training behind the weights that were scored."""
    model = score.model
    if model is None:
        return []
    links = curves.training_links(store, model)
    end = score.evaluation.prior_step_count
    return [link._replace(end=min(link.end, end)) for link in links]


class _Seed:
    """The curve behind one score."""

    def __init__(
        self, series: Mapping[str, Points], links: Sequence[Link], key: str, curve: str
    ) -> None:
        table = np.array(curves.finite_points(series.get(key, [])), float).reshape(-1, 2)
        self.steps, self.values = table[table[:, 0].argsort(kind="stable")].T
        plans = (link.start for link in links if not is_resume(link.run))
        self.inherited_steps = max(plans, default=0)
        counts = dict(series.get(EPISODES_SO_FAR, ())) if curve == "training" else {}
        enough = min(MIN_EPISODES, max(counts.values(), default=0))
        self._too_early = [step for step, count in counts.items() if count < enough]

    def mean_height(self, first: int, last: int) -> float:
        inner = self.steps[(first < self.steps) & (self.steps < last)]
        grid = np.concatenate([[first], inner, [last]])
        heights = np.interp(grid, self.steps, self.values)
        return float(np.trapezoid(heights, (grid - first) / (last - first)))

    def reached(self, threshold: float, objective: Objective) -> int | None:
        is_there = objective.score(1) * self.values >= objective.score(threshold)
        steps = self.steps[is_there & ~np.isin(self.steps, self._too_early)]
        return int(steps[0]) if len(steps) else None
