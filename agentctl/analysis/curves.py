"""Gathers the curves that a plot or a sparkline shows."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from agentctl.runs.specs import is_resume, training_spec
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import model_chain, runs_inside
from agentctl.store.read.series import read_episodes, read_series
from agentctl.store.types import MAX_DRAWN_VALUE, Episode, Run, Series


@dataclass(frozen=True)
class Curve:
    run: Run
    key: str
    points: Series
    # For the mean of several seeds: how many, and the lowest and the highest at each step.
    seed_count: int = 1
    band: tuple[Series, Series] | None = None


def own_curves(store: Store, run: Run, keys: Sequence[str], *, exact: bool = False) -> list[Curve]:
    """The run's curves of these keys.

    Unless `exact`, a very long series comes as fewer points that look the same.
    """
    found = read_series(store, run.id, keys, for_drawing=not exact)
    return [Curve(run, key, found[key]) for key in keys if key in found]


def joined_curves(store: Store, run: Run, keys: Sequence[str]) -> list[Curve]:
    """The curves over all the training behind the run.

    Each ancestor counts up to the checkpoint that was taken from it.
    """
    joined: dict[str, Series] = {key: [] for key in keys}
    for link, offset, end in _training_links(store, run.id):
        for key, points in read_series(store, link.id, keys).items():
            joined[key] += [
                (step + offset, value) for step, value in points if step + offset <= end
            ]
    return [Curve(run, key, points) for key, points in joined.items() if points]


def joined_episodes(
    store: Store, run_id: str, *, periodic: bool = False, last: int | None = None
) -> list[Episode]:
    """The episodes of all the training behind the run, numbered through.

    Each ancestor counts up to the checkpoint that was taken from it.
    """
    joined: list[Episode] = []
    for link, offset, end in _training_links(store, run_id):
        for episode in read_episodes(store, link.id, periodic=periodic):
            if episode.step + offset <= end:
                joined.append(replace(episode, index=len(joined), step=episode.step + offset))
    return joined[-last:] if last else joined


def _training_links(store: Store, run_id: str) -> list[tuple[Run, int, float]]:
    """The learn runs behind a run, each with what to add to its steps, and where it then ends."""
    links, end = [], math.inf
    for link in reversed(model_chain(store, run_id)):
        if link.type == "learn":
            links.append((link, link.prior_step_count - first_step(link), end))
        # The least so far, since a resumed run's `best` can be from before it began.
        end = min(end, link.prior_step_count)
    return links[::-1]


def group_curves(
    store: Store,
    group: Run,
    keys: Sequence[str],
    *,
    chain: bool,
    exact: bool = False,
    max_settings: int | None = None,
) -> list[Curve]:
    """For each setting in the group, the mean over its finished seeds, or all if none is."""
    inside = {run.id: run for run in runs_inside(store, group.id)} | {group.id: group}
    settings: defaultdict[str, list[Run]] = defaultdict(list)
    for run in inside.values():
        if run.type == "learn" and "trial" not in run.provenance:
            settings[run.setting_id or run.id].append(run)
    settings_per_group = Counter(runs[0].outer_run for runs in settings.values())
    curves = own_curves(store, group, keys, exact=exact)
    for runs in list(settings.values())[:max_settings]:
        finished = [run for run in runs if run.status == "finished"]
        seeds = {run.replicate: run for run in finished or runs}
        per_seed = [
            curve
            for run in seeds.values()
            for curve in (
                joined_curves(store, run, keys)
                if chain or is_resume(run)
                else own_curves(store, run, keys, exact=exact)
            )
        ]
        shown_as = (
            inside[runs[0].outer_run or ""]
            if settings_per_group[runs[0].outer_run] == 1
            else runs[0]
        )
        for key in keys:
            finite = [finite_points(curve.points) for curve in per_seed if curve.key == key]
            if any(finite):
                curves.append(_mean_curve(shown_as, key, list(filter(None, finite))))
    return curves


def finite_points(points: Series) -> Series:
    return [point for point in points if abs(point[1]) < MAX_DRAWN_VALUE]


def _mean_curve(run: Run, key: str, seeds: Sequence[Series]) -> Curve:
    """The mean and range of the seeds' curves.

    It has the steps of the longest, each from the seeds that have data around that step.
    """
    columns = [
        (step, [_value_at(curve, step) for curve in seeds if curve[0][0] <= step <= curve[-1][0]])
        for step, _ in max(seeds, key=len)
    ]
    mean, low, high = ([(step, of(values)) for step, values in columns] for of in (fmean, min, max))
    return Curve(run, key, mean, len(seeds), (low, high) if len(seeds) > 1 else None)


def _value_at(points: Series, step: int) -> float:
    index = bisect_left(points, step, key=lambda point: point[0])
    if points[index][0] == step:
        return points[index][1]
    (before, earlier), (after, later) = points[index - 1 : index + 1]
    return earlier + (later - earlier) * (step - before) / (after - before)


def first_step(run: Run) -> int:
    """The step at which the run began. One that resumes a plan goes on counting its steps."""
    final = run.checkpoint("final")
    if final:
        return final.step - (final.training_step_count - run.prior_step_count)
    spec = training_spec(run)
    return spec.first_step if spec else 0
