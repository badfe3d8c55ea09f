"""What every drawing of curves shares: titles, legends, thinning and ticks."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean

from agentctl.agents.metrics import keys
from agentctl.analysis.figures.curves import Curve, Points, finite_points
from agentctl.analysis.figures.plots import REWARD_KEYS, TITLES, PlotOptions
from agentctl.store.measures import is_result, measure_keys
from agentctl.views import formats

TICKS = 6
MAX_AGENTS_IN_OVERVIEW = 6
X_LABELS = {"steps": "steps", "time": "wall time in seconds"}


def overview_keys(known: Iterable[str]) -> list[str]:
    """The curves that sum a run up: the usual ones, then its measures, policies and agents."""
    own = {key.removeprefix(keys.PERIODIC): 0 for key in known}
    # Of a game's results, the draws follow from the other two, and each seat's are details.
    kept = [
        key
        for key in measure_keys([own])
        if key not in TITLES and (key in ("win_rate", "loss_rate") or not is_result(key))
    ]
    for name in (keys.POLICY_RETURNS, keys.AGENT_RETURNS):
        returns = sorted(key for key in own if key.startswith(f"env_runners/{name}/"))
        kept += returns if 1 < len(returns) <= MAX_AGENTS_IN_OVERVIEW else []
    return [*TITLES, *(prefix + key for key in kept for prefix in ("", keys.PERIODIC))]


def panels(curves: Sequence[Curve]) -> dict[tuple[str, str | None], list[Curve]]:
    """The curves by key and env."""
    order = list(dict.fromkeys(curve.key for curve in curves))
    if set(order) == set(REWARD_KEYS):
        # The first line may lack one of them.
        order = list(REWARD_KEYS)
    found: dict[tuple[str, str | None], list[Curve]] = {}
    for curve in sorted(curves, key=lambda curve: (order.index(curve.key), curve.env or "")):
        found.setdefault((curve.key, curve.env), []).append(curve)
    return found


def band(curve: Curve, options: PlotOptions) -> tuple[Points, Points] | None:
    return curve.interval if options.band == "interval" else curve.extremes


def method_note(curves: Sequence[Curve], options: PlotOptions) -> str:
    """What the lines and bands are, and what was done to the points."""
    ended = [
        curve for curve in curves if curve.run.type != "learn" or curve.run.status != "running"
    ]
    counts = {count for curve in ended for count in (len(curve.seeds), curve.fewest_seeds)}
    parts = []
    if counts - {1}:
        number = min(counts) if len(counts) == 1 else f"{min(counts)} to {max(counts)}"
        statistic = "IQM" if options.statistic == "iqm" else "Mean"
        edges = "a 95% bootstrap interval" if options.band == "interval" else "their range"
        parts.append(f"{statistic} of {number} seeds, with {edges}")
        if shared := {curve.label: curve.parents for curve in ended if curve.parents}:
            count = max(shared.values())
            whose = "They" if len(shared) == len({curve.label for curve in ended}) else ""
            whose = whose or f"Those of {'; '.join(shared)}"
            parts.append(f"{whose} are {formats.of_parents(count)}")
        if len(ended) < len(curves):
            parts.append("A running seed has a line of its own")
    if options.smooth:
        parts.append(f"Smoothed by {options.smooth:g}")
    if skipped := sum(len(curve.points) - len(finite_points(curve.points)) for curve in curves):
        parts.append(f"{formats.counted(skipped, 'non-finite point')} left out")
    return ". ".join(parts)


def legend_text(curve: Curve) -> str:
    return f"{curve.label} ({curve.shortfall})" if curve.shortfall else curve.label


def title(key: str) -> str:
    return f"{TITLES[key]} ({key})" if key in TITLES else key


def thinned(points: Points, limit: int) -> Points:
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
