"""Reads a run's curves and episodes: its own, or joined to the training behind it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from agentctl.agents.metrics.keys import EVALUATION_RETURN, EVALUATION_SUCCESS, TRAINING_RETURN
from agentctl.runs.specs import is_resume, offline_spec, training_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.read.lineage import model_chain
from agentctl.store.read.queries import later_scores
from agentctl.store.read.series import read_episodes, read_many_series
from agentctl.store.read.successes import notes_success
from agentctl.store.types import MAX_DRAWN_VALUE, SCRIPT_REWARD, Episode, Run, Series

# Steps or seconds, each with a value.
Points = Sequence[tuple[float, float]]
# For each success rate, the mean reward of the same episodes.
RETURN_BESIDE = {SUCCESS_RATE: TRAINING_RETURN, EVALUATION_SUCCESS: EVALUATION_RETURN}


@dataclass(frozen=True)
class Curve:
    run: Run
    key: str
    points: Points
    # The runs that it is made of, one per training seed.
    seeds: Sequence[Run] = ()
    # Those of its line. See lines.py.
    label: str = ""
    place: int = 0
    # For several seeds: the lowest and the highest at each point, and the bootstrap interval.
    extremes: tuple[Points, Points] | None = None
    interval: tuple[Points, Points] | None = None
    # How many of them have data, where the fewest do.
    fewest_seeds: int = 1
    # If they started from the same weights: how many trainings from scratch are behind them.
    parents: int | None = None
    # What went wrong with its line's seeds, if anything did.
    shortfall: str = ""

    @property
    def env(self) -> str | None:
        return (self.seeds[0] if self.seeds else self.run).env


class Link(NamedTuple):
    """A learn run's part of a curve."""

    run: Run
    # What to add to its steps, and then where it begins and where it is cut off.
    offset: int
    start: int
    end: float


def own_curves(store: Store, run: Run, keys: Sequence[str]) -> list[Curve]:
    """The run's curves of these keys. A very long one comes as fewer points that look the same."""
    (found,) = read_joined(store, [[own_link(run)]], keys, exact=False)
    return [Curve(run, key, found[key]) for key in keys if key in found]


def own_link(run: Run) -> Link:
    return Link(run, 0, first_step(run), math.inf)


def plan_links(store: Store, run: Run) -> list[Link]:
    """The run, after the parts of its plan that it resumes. They all count the plan's steps."""
    links = [own_link(run)]
    if run.model_input_run and is_resume(run):
        for part in reversed(model_chain(store, run.id)[:-1]):
            links.append(Link(part, 0, first_step(part), min(links[-1].start, links[-1].end)))
            if not is_resume(part):
                break
    return links[::-1]


def training_links(store: Store, run: Run) -> list[Link]:
    """The learn runs behind a run. Each counts up to the checkpoint that was taken from it."""
    links, end = [], math.inf
    for link in reversed(model_chain(store, run.id) if run.model_input_run else [run]):
        if offline_spec(run):
            # Its curves go by updates, which are no part of any curve by env steps.
            links.append(Link(link, 0, first_step(link), end))
            end = first_step(link)
            continue
        if link.type == "learn" and not offline_spec(link):
            start = link.prior_step_count
            links.append(Link(link, start - first_step(link), start, end))
        # The least so far, since a resumed run's `best` can be from before it began.
        end = min(end, link.prior_step_count)
    return links[::-1]


def read_joined(
    store: Store, chains: Iterable[Sequence[Link]], keys: Sequence[str], *, exact: bool
) -> list[dict[str, Points]]:
    """For each chain, the points of those keys that it has."""
    chains = list(chains)
    runs = {link.run.id: link.run for links in chains for link in links}
    series = read_many_series(store, runs, keys, for_drawing=not exact)
    for key in RETURN_BESIDE.keys() & set(keys):
        for run_id, rates in _success_curves(store, runs, key).items():
            series[run_id][key] = rates
    for run_id, step, reward in later_scores(store, runs) if SCRIPT_REWARD in keys else ():
        series[run_id].setdefault(SCRIPT_REWARD, []).append((step, reward))

    def joined(links: Sequence[Link], key: str) -> Points:
        points: list[tuple[float, float]] = []
        for run, offset, _, end in links:
            own = series[run.id].get(key, [])
            if offset or end < math.inf:
                own = [(step + offset, value) for step, value in own if step + offset <= end]
            points += own
        return points

    return [{key: points for key in keys if (points := joined(links, key))} for links in chains]


def _success_curves(store: Store, runs: Mapping[str, Run], key: str) -> dict[str, Series]:
    """By run id, a success rate's curve with the zeros that are not stored.

    If an env sets `is_success` only at its goal, a report of episodes that all failed has no rate.
    """
    beside = RETURN_BESIDE[key]
    stored = read_many_series(store, runs, [key])
    reporting = {
        run.environment_id
        for run in runs.values()
        if stored[run.id] or any(SUCCESS_RATE in r.metrics for r in (run, run.scored_run or run))
    }
    watched = [r.id for r in runs.values() if r.environment_id in reporting and notes_success(r)]
    found = {}
    for run_id, own in read_many_series(store, watched, [beside]).items():
        zeros = {step: 0.0 for step, _ in own[beside]}
        found[run_id] = sorted((zeros | dict(stored[run_id].get(key, []))).items())
    return found


def joined_episodes(
    store: Store, run: Run, *, periodic: bool = False, last: int | None = None
) -> list[Episode]:
    """The episodes of all the training behind the run, numbered through."""
    joined: list[Episode] = []
    for link in training_links(store, run):
        for episode in read_episodes(store, link.run.id, periodic=periodic):
            if (step := episode.step + link.offset) <= link.end:
                joined.append(replace(episode, index=len(joined), step=step))
    return joined[-last:] if last else joined


def finite_points(points: Points) -> Points:
    return [point for point in points if abs(point[1]) < MAX_DRAWN_VALUE]


def smoothed(points: Points, weight: float) -> Points:
    """An exponential moving average without a bias towards 0 at its start, as TensorBoard's."""
    averages, total, share = [], 0.0, 0.0
    for place, value in points:
        if is_finite := abs(value) < MAX_DRAWN_VALUE:
            total, share = weight * total + value, weight * share + 1
        averages.append((place, total / share if is_finite else value))
    return averages


def first_step(run: Run) -> int:
    """The step at which the run began. One that resumes a plan goes on counting its steps."""
    final = run.checkpoint("final")
    if final and not offline_spec(run):
        return final.step - (final.training_step_count - run.prior_step_count)
    spec = training_spec(run)
    return spec.first_step if spec else 0
