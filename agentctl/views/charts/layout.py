"""What every drawing of curves shares: titles, legends, thinning and ticks."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import fmean

from rich.text import Text

from agentctl.agents.metrics import keys
from agentctl.analysis.curves import Curve, finite_points
from agentctl.store.measures import SUCCESS_RATE, measure_keys
from agentctl.store.types import Run, Series
from agentctl.views import formats
from agentctl.views.terminal import visible

TITLES = {
    keys.TRAINING_RETURN: "training reward",
    keys.EVALUATION_RETURN: "eval reward",
    SUCCESS_RATE: "training success",
    keys.EVALUATION_SUCCESS: "eval success",
    "env_runners/episode_len_mean": "episode length",
    "train/loss": "loss",
    "train/critic_loss": "critic loss",
    keys.THROUGHPUT: "steps/s",
}
TICKS = 6
MAX_NAME_LENGTH = 32


def overview_keys(run: Run) -> list[str]:
    """The curves that sum a run up: the usual ones, then those of its `--info` keys."""
    kept = [key for key in measure_keys([run.metrics]) if key not in TITLES]
    return [*TITLES, *(prefix + key for key in kept for prefix in ("", keys.PERIODIC))]


def panels(curves: Sequence[Curve]) -> list[tuple[str, list[Curve]]]:
    order = list(dict.fromkeys(curve.key for curve in curves))
    by_key = sorted(curves, key=lambda curve: order.index(curve.key))
    return [(key, list(panel)) for key, panel in groupby(by_key, lambda curve: curve.key)]


def title(key: str) -> str:
    return f"{TITLES[key]} ({key})" if key in TITLES else key


def legend(curve: Curve) -> str:
    run = curve.run
    skipped = len(curve.points) - len(finite_points(curve.points))
    note = skipped and f"({formats.counted(skipped, 'non-finite point')} left out)"
    name = Text(visible(run.name or " ".join(filter(None, [run.algo, run.env]))))
    # A legend that is wider than its plot would squeeze the curves out of the image.
    name.truncate(MAX_NAME_LENGTH, overflow="ellipsis")
    band = curve.band and f"(mean and range of {curve.seed_count} seeds)"
    return " ".join(str(part) for part in (run.short_id, name.plain, band, note) if part)


def thinned(points: Series, limit: int) -> Series:
    """Means of equal stretches, when there are more points than could be told apart."""
    if len(points) <= limit:
        return points
    edges = [len(points) * index // limit for index in range(limit + 1)]
    return [
        (points[end - 1][0], fmean(value for _, value in points[start:end]))
        for start, end in pairwise(edges)
    ]


def ticks(values: Sequence[float]) -> tuple[list[float], list[str]]:
    """Round numbers within the range."""
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-9):
        return [low], [formats.compact(low)]
    rough = (high - low) / TICKS
    power = 10 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= rough)
    places = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return places, [formats.compact(place) for place in places]
