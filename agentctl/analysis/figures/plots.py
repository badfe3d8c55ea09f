"""Works out the curves that `runs plot`, the API and the pages show."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agentctl.agents.errors import unknown_choice
from agentctl.agents.metrics.keys import (
    EVALUATION_RETURN,
    EVALUATION_SUCCESS,
    PERIODIC,
    THROUGHPUT,
    TRAINING_RETURN,
    UPDATE_THROUGHPUT,
    VALIDATION_LOSS,
)
from agentctl.analysis.figures import curves
from agentctl.analysis.figures.curves import Curve, Link, Points
from agentctl.analysis.figures.lines import Line, find_lines
from agentctl.analysis.grouping.parents import shared_parents
from agentctl.analysis.grouping.resumes import latest_parts
from agentctl.analysis.grouping.slots import holds_evaluations
from agentctl.errors import InputError
from agentctl.runs.filters import matching_keys
from agentctl.runs.specs import OF_SCRIPT, offline_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE, is_measure
from agentctl.store.read.queries import later_scores
from agentctl.store.read.series import series_keys
from agentctl.store.types import SCRIPT_REWARD, SUMMARY_METRICS, Run

MAX_PLOTS = 8
REWARD_KEYS = (TRAINING_RETURN, EVALUATION_RETURN)
TITLES = {
    TRAINING_RETURN: "training reward",
    EVALUATION_RETURN: "eval reward",
    SCRIPT_REWARD: "script's own eval",
    SUCCESS_RATE: "training success",
    EVALUATION_SUCCESS: "eval success",
    "env_runners/episode_len_mean": "episode length",
    VALIDATION_LOSS: "validation loss",
    "train/loss": "loss",
    "train/critic_loss": "critic loss",
    THROUGHPUT: "steps/s",
    UPDATE_THROUGHPUT: "updates/s",
}
CHOICES = {"x": ("steps", "time"), "statistic": ("mean", "iqm"), "band": ("interval", "range")}
SeedCurves = Sequence[tuple[Run, Points]]


@dataclass(frozen=True)
class PlotOptions:
    x: str = "steps"
    statistic: str = "mean"
    band: str = "interval"
    # The weight of the past in a moving average.
    smooth: float = 0.0
    # Whether a run is joined to the training that it started from.
    chain: bool = False
    # Whether a setting's seeds get a curve each.
    each_seed: bool = False
    # Whether a search's trials are drawn beside its winner.
    trials: bool = False
    # For a document. Otherwise a very long series comes as fewer points that look the same.
    exact: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown_choice(f"--{name}", getattr(self, name), choices)
        if not 0 <= self.smooth < 1:
            raise InputError(f"--smooth is from 0 to below 1, as 0.9, and not {self.smooth:g}.")


def plotted_curves(
    store: Store,
    runs: Sequence[Run],
    wanted: Sequence[str],
    options: PlotOptions,
    note: Callable[[str], None],
) -> list[Curve]:
    """The runs' curves of the metrics that match `wanted`, or else of their rewards.

    `note` is told of each run that has none of them. If no run has any, it raises.
    """
    if not options.chain and (scored := [run for run in runs if run.type == "evaluate"]):
        raise InputError(
            f"Run {scored[0].short_id} is an evaluation, and has no curve. "
            "--chain plots the training behind it."
        )
    lines = find_lines(store, runs, with_trials=options.trials)
    keys = chosen_keys(known_keys(store, lines, chain=options.chain), wanted, lines)
    if len(keys) > MAX_PLOTS and not options.exact:
        raise InputError(f"That matches {len(keys)} metrics, such as {keys[0]}. Be more exact.")
    found = line_curves(store, lines, keys, options)
    what = "such curve with its wall time" if options.x == "time" else "such curve"
    if not found and (scores := next(filter(holds_evaluations, runs), None)):
        raise InputError(f"Evaluations have no curve. Use: agentctl compare {scores.short_id}")
    if not found:
        raise InputError(f"There is no {what} yet. `agentctl runs metrics RUN` lists the others.")
    seeds = [seed for curve in found for seed in curve.seeds]
    if options.x == "steps" and any(map(offline_spec, seeds)):
        note("The steps of an offline run are its gradient updates.")
    drawn = {seed.id for seed in seeds}
    shown = {line.source.id for line in lines if any(seed.id in drawn for seed in line.seeds)}
    for run, _ in latest_parts(store, runs):
        if run.id not in shown | drawn:
            note(f"Run {run.short_id} has no {what}.")
    return found


def known_keys(store: Store, lines: Sequence[Line], *, chain: bool) -> list[str]:
    """Every key that one of the lines can be drawn by."""
    chains = (_links(store, seed, chain) for line in lines for seed in line.seeds)
    return curve_keys(store, [link.run for links in chains for link in links])


def curve_keys(store: Store, runs: Sequence[Run]) -> list[str]:
    """The keys of the runs' metrics. With one success rate, each mean reward has its own."""
    keys = set(series_keys(store, {run.id for run in runs}))
    if keys & curves.RETURN_BESIDE.keys() or any(SUCCESS_RATE in run.metrics for run in runs):
        keys |= {rate for rate, beside in curves.RETURN_BESIDE.items() if beside in keys}
    if later_scores(store, [run.id for run in runs if OF_SCRIPT in run.provenance]):
        keys.add(SCRIPT_REWARD)
    return sorted(keys)


def chosen_keys(known: Sequence[str], wanted: Sequence[str], lines: Sequence[Line]) -> list[str]:
    """The keys that match `wanted`, each measure of the env with its curve in periodic evaluation.

    A chart's title matches too. By default they are the rewards, or the first that the runs have,
    if they only have their own.
    """
    keys = []
    for key in (key for text in wanted for key in matching_keys(known, text, TITLES)):
        keys += [key, PERIODIC + key] if is_measure(key) and PERIODIC + key in known else [key]
    if keys:
        return list(dict.fromkeys(keys))
    if set(known) & set(REWARD_KEYS) or not any(map(has_own_keys, lines)):
        return [*REWARD_KEYS, *sorted({SCRIPT_REWARD, VALIDATION_LOSS} & set(known))]
    return rewards_first(known)[: len(REWARD_KEYS)]


def has_own_keys(line: Line) -> bool:
    """Whether another tool or a user's program chose its keys."""
    return any(seed.source or seed.type == "group" for seed in line.seeds)


def rewards_first(keys: Sequence[str]) -> list[str]:
    """Those of the keys that are curves."""
    drawable = set(keys) - set(SUMMARY_METRICS)
    return sorted(drawable, key=lambda key: (not re.search("rew|return", key), key))


def line_curves(
    store: Store, lines: Sequence[Line], keys: Sequence[str], options: PlotOptions
) -> list[Curve]:
    """Each line's curves of those keys that it has."""
    chains = [_links(store, seed, options.chain) for line in lines for seed in line.seeds]
    series = curves.read_joined(store, chains, keys, exact=options.exact)
    prepared = (_prepared(store, *pair, options) for pair in zip(chains, series, strict=True))
    found = []
    for line in lines:
        by_seed = [(seed, next(prepared)) for seed in line.seeds]
        parents = shared_parents(store, line.seeds)
        for key in keys:
            having = [(seed, own[key]) for seed, own in by_seed if key in own]
            pooled, apart = _pooled_and_apart(line, having, options)
            drawn = _over_seeds(line, key, pooled, options) if pooled else []
            drawn += [Curve(run, key, own, [run], line.label, line.place) for run, own in apart]
            found += [replace(curve, parents=parents, shortfall=line.shortfall) for curve in drawn]
    return found


def _pooled_and_apart(
    line: Line, seeds: SeedCurves, options: PlotOptions
) -> tuple[SeedCurves, SeedCurves]:
    """A running seed is drawn by itself, since a mean would jump where that has got to.

    A document keeps one curve for a setting: of the seeds that have ended, if any has.
    """
    if options.each_seed or not line.is_of_group:
        return [], seeds
    running = [seed for seed in seeds if seed[0].status == "running"]
    ended = [seed for seed in seeds if seed[0].status != "running"]
    return (ended or running, []) if options.exact else (ended, running)


def _links(store: Store, seed: Run, chain: bool) -> list[Link]:
    if (script := seed.provenance.get(OF_SCRIPT)) and seed.type == "learn" and not chain:
        # A script's calls of one model's `learn` are one training.
        links = curves.training_links(store, seed)
        return [link for link in links if link.run.provenance.get(OF_SCRIPT) == script]
    is_joined = chain and seed.type != "group"
    return curves.training_links(store, seed) if is_joined else curves.plan_links(store, seed)


def _prepared(
    store: Store, links: Sequence[Link], series: dict[str, Points], options: PlotOptions
) -> dict[str, Points]:
    if options.smooth:
        series = {key: curves.smoothed(points, options.smooth) for key, points in series.items()}
    if options.x == "steps" or not series:
        return series
    # Like the next, it imports NumPy, which a plain plot of one run does without.
    from agentctl.analysis.figures.wall_time import Clock

    clock = Clock(store, links)
    return {key: clock.timed(points) for key, points in series.items() if clock.is_known}


def _over_seeds(line: Line, key: str, having: SeedCurves, options: PlotOptions) -> list[Curve]:
    from agentctl.analysis.figures.bands import summarise

    finite = [(seed, kept) for seed, points in having if (kept := curves.finite_points(points))]
    if not finite:
        return []
    seeds, series = zip(*finite, strict=True)
    if len(seeds) == 1:
        return [Curve(line.run, key, series[0], seeds, line.label, line.place)]
    # Equal plans end at different times, and the curve would jump wherever one seed ends.
    found = summarise(series, options.statistic, needs_all=options.x == "time")
    bands = found.extremes, found.interval
    return [Curve(line.run, key, found.centre, seeds, line.label, line.place, *bands, found.fewest)]
