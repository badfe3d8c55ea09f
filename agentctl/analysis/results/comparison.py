"""Compares settings over their training seeds, and only where they played the same episodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from agentctl.agents.specs.objectives import MEAN_REWARD, Objective
from agentctl.analysis import estimates
from agentctl.analysis.grouping.labels import Description, label_all
from agentctl.analysis.grouping.parents import shared_parents
from agentctl.analysis.grouping.resumes import latest_parts
from agentctl.analysis.grouping.settings import (
    Settings,
    differing,
    over_envs,
    played_with,
    trained_with,
)
from agentctl.analysis.objectives import mean_over, with_metric
from agentctl.analysis.results.code_copies import mixed_copies_notes
from agentctl.analysis.results.comparison_options import CURVES, CompareOptions, ScoreRange
from agentctl.analysis.results.learning_speed import LearningSpeed, learning_speeds
from agentctl.analysis.results.pairs import Paired, paired_with
from agentctl.analysis.results.scores import Cell, Method, gather
from agentctl.errors import InputError
from agentctl.runs.code_versions import code_notes
from agentctl.runs.specs import evaluation_spec, training_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.read.lineage import model_chain
from agentctl.store.read.queries import get_runs
from agentctl.store.types import Run

# Chances are given against so many of the best rows: all pairs of a large sweep would be too many.
MAX_RIVALS = 50
# Those rows get their paired differences from so many of the best baselines.
MAX_BASELINES = 3


@dataclass(frozen=True)
class ComparisonRow:
    run: Run
    label: str
    # Its turn among the rows of all tables, which gives its colour.
    place: int
    variation: Mapping[str, str]
    # These three have an entry for each env. `strata` are the scores, on the table's scale.
    cells: list[Cell]
    strata: list[np.ndarray]
    speeds: list[LearningSpeed]
    scores: list[float]
    mean: float
    median: float
    iqm: float
    interval: tuple[float, float] | None
    # If seeds started from the same weights: how many trainings from scratch are behind them.
    parents: int | None
    # The share of pairs of seeds that it wins, by the other row's run id.
    beats: Mapping[str, float]
    # Those that are not the same in all rows.
    settings: Mapping[str, Any]
    training_steps: float
    training_seconds: float
    # Means over all seeds, whatever the rows are scored by. None unless every seed has one.
    success_rate: float | None
    mean_reward: float | None

    @property
    def is_baseline(self) -> bool:
        spec = evaluation_spec(self.cells[0][0].evaluation)
        return bool(spec and spec.baseline)

    def chance_against(self, other: "ComparisonRow") -> float | None:
        """The chance that a seed beats one of the other row's, if it is known how both vary.

        One seed does not tell that, and a baseline has no training that could vary.
        """
        trained = [cell for cell in (*self.cells, *other.cells) if cell[0].evaluation.replicate]
        return self.beats.get(other.run.id) if min(map(len, trained), default=0) > 1 else None


@dataclass(frozen=True)
class Pairing:
    """The rows' differences from one baseline on one env, by their run ids."""

    baseline: ComparisonRow
    env: str | None
    by_row: Mapping[str, Paired]


@dataclass(frozen=True)
class ComparisonTable:
    """Rows that share a protocol for each env. Only normalised scores have `ranges`."""

    rows: list[ComparisonRow]
    ranges: Mapping[str, ScoreRange]
    objective: Objective
    curve: str | None
    pairings: Sequence[Pairing] = ()

    @property
    def ranked(self) -> list[ComparisonRow]:
        return sorted(self.rows, key=lambda row: -self.objective.score(row.iqm))

    @property
    def examples(self) -> list[Run]:
        return [cell[0].evaluation for cell in self.rows[0].cells]


@dataclass(frozen=True)
class Comparison:
    tables: list[ComparisonTable]
    left_out: Mapping[str, str]
    # For envs whose code has several versions here: which one, by the id of a table's example.
    code_notes: Mapping[str, str]
    # On files that differ between the runs of one row.
    copy_notes: Sequence[str]
    # On what was asked of the curves, and could not be told.
    curve_notes: Sequence[str]


def compare(store: Store, named: Sequence[Run], options: CompareOptions) -> Comparison:
    by_protocols: defaultdict[tuple[str | None, ...], dict[str, Method]] = defaultdict(dict)
    left_out: dict[str, str] = {}
    places: dict[str, int] = {}
    for run, _ in latest_parts(store, named):
        methods, omitted = gather(store, run, options.objective, shows_trials=options.shows_trials)
        left_out |= omitted
        for method in methods:
            protocols = tuple(cell[0].evaluation.protocol_id for cell in method.cells)
            by_protocols[protocols][method.run.id] = method
            places.setdefault(method.run.id, len(places))
    tables = [
        _table(store, list(alike.values()), places, options) for alike in by_protocols.values()
    ]
    examples = [run for table in tables for run in table.examples]
    scaled, played = {env for table in tables for env in table.ranges}, {r.env for r in examples}
    unmet = {
        env: f"--range names {env}, and no row here spans it and another env"
        for env in sorted(options.ranges.keys() - scaled)
    } | {
        env: f"--threshold names {env}, and no row here is on that env"
        for env in sorted(set(filter(None, options.thresholds)) - played)
    }
    for env, text in unmet.items():
        if not _may_get_a_score(store, env, named, left_out):
            raise InputError(f"{text}.")
    cells = (cell for table in tables for row in table.rows for cell in row.cells)
    pools = ([run for score in cell for run in (score.model, score.evaluation)] for cell in cells)
    copy_notes = mixed_copies_notes(store, pools)
    on_curves = [*(f"{text} yet." for text in unmet.values()), *_curve_notes(tables, options)]
    return Comparison(tables, left_out, code_notes(store, examples), copy_notes, on_curves)


def _may_get_a_score(store: Store, env: str, named: Sequence[Run], left_out: Iterable[str]) -> bool:
    """Whether a run on the env has none so far, or an experiment may still come to the env."""
    if any(run.type == "group" and run.status != "finished" for run in named):
        return True
    return any(run.env == env for run in get_runs(store, left_out).values())


def _curve_notes(tables: Sequence[ComparisonTable], options: CompareOptions) -> list[str]:
    is_asked_for = options.thresholds or options.curve not in (None, CURVES[0])
    lacking, fine_tunes = dict[str, None](), dict[str, None]()
    for table in tables:
        for row in table.rows:
            for run, speed in zip(table.examples, row.speeds, strict=True):
                if is_asked_for and speed == LearningSpeed():
                    lacking[f"{row.label} on {run.env}"] = None
                if speed.inherited_steps:
                    fine_tunes[row.label] = None
    notes = {
        f"Not every seed has the {options.curve} curve of {options.objective.key} in": lacking,
        "Areas and steps include the training that these started from": fine_tunes,
    }
    return [f"{text}: {'; '.join(labels)}." for text, labels in notes.items() if labels]


def _table(
    store: Store, methods: list[Method], places: Mapping[str, int], options: CompareOptions
) -> ComparisonTable:
    objective = options.objective
    envs = [cell[0].evaluation.env or "" for cell in methods[0].cells]
    strata = [[np.array([s.value for s in cell]) for cell in method.cells] for method in methods]
    ranges = {}
    for index, env in enumerate(envs) if len(envs) > 1 else ():
        seen = np.concatenate([by_env[index] for by_env in strata])
        ranges[env] = options.ranges.get(env, (float(seen.min()), float(seen.max())))
        for by_env in strata:
            by_env[index] = estimates.normalised(by_env[index], *ranges[env])

    iqms = list(map(estimates.interquartile_mean, strata))
    rivals = sorted(range(len(strata)), key=lambda index: -objective.score(iqms[index]))[
        :MAX_RIVALS
    ]
    turned = [[-scores for scores in own] if objective.lower_is_better else own for own in strata]
    descriptions = list(map(_description, methods))
    labels, settings = label_all(descriptions), differing([dict(d.settings) for d in descriptions])
    speeds = [_speeds(store, methods, index, env, options) for index, env in enumerate(envs)]
    played = [score.evaluation for method in methods for cell in method.cells for score in cell]
    if any(SUCCESS_RATE in run.metrics for run in played):
        by_id = with_metric(store, played, SUCCESS_RATE)
    else:
        by_id = {run.id: run for run in played}
    rows = []
    for index, (method, own) in enumerate(zip(methods, strata, strict=True)):
        scores = [score for cell in method.cells for score in cell]
        evaluations = [by_id[score.evaluation.id] for score in scores]
        parents = (shared_parents(store, [s.origin for s in cell]) for cell in method.cells)
        beats = {
            methods[rival].run.id: estimates.chance_to_beat(turned[index], turned[rival])
            for rival in rivals
            if rival != index
        }
        rows.append(
            ComparisonRow(
                run=method.run,
                label=labels[index],
                place=places[method.run.id],
                variation=method.variation,
                cells=method.cells,
                strata=own,
                speeds=[by_method[index] for by_method in speeds],
                scores=np.concatenate(own).tolist(),
                mean=estimates.mean(own),
                median=estimates.median(own),
                iqm=iqms[index],
                interval=estimates.interval(own),
                parents=min(filter(None, parents), default=None),
                beats=beats,
                settings=settings[index],
                training_steps=fmean(score.evaluation.prior_step_count for score in scores),
                training_seconds=fmean(_seconds(store, score.model) for score in scores),
                success_rate=mean_over(evaluations, SUCCESS_RATE),
                # Rewards of different envs have no common scale.
                mean_reward=mean_over(evaluations, MEAN_REWARD) if len(envs) == 1 else None,
            )
        )
    table = ComparisonTable(rows, ranges, objective, options.curve)
    return replace(table, pairings=list(_pairings(store, table)))


def _pairings(store: Store, table: ComparisonTable) -> Iterator[Pairing]:
    """Yields the differences from each baseline. Without a model, the best one is enough."""
    ranked = table.ranked
    baselines, rows = [row for row in ranked if row.is_baseline], ranked[:MAX_RIVALS]
    for baseline in baselines[: MAX_BASELINES if len(baselines) < len(ranked) else 1]:
        for index, own in enumerate(baseline.cells):
            found = paired_with(store, own, [row.cells[index] for row in rows], table.objective)
            if by_row := {row.run.id: each for row, each in zip(rows, found, strict=True) if each}:
                yield Pairing(baseline, own[0].evaluation.env, by_row)


def _speeds(
    store: Store, methods: Sequence[Method], index: int, env: str, options: CompareOptions
) -> list[LearningSpeed]:
    if options.curve is None:
        return [LearningSpeed() for _ in methods]
    threshold = options.thresholds.get(env, options.thresholds.get(""))
    cells = [method.cells[index] for method in methods]
    return learning_speeds(store, cells, options.objective, options.curve, threshold)


def _seconds(store: Store, model: Run | None) -> float:
    """The wall time of the learn runs behind a model."""
    if model is None:
        return 0.0
    chain = model_chain(store, model.id) if model.model_input_run else [model]
    return sum((run.ended_at or run.created_at) - run.created_at for run in chain)


def _settings(cell: Cell) -> Settings:
    models = [score.model for score in cell if score.model]
    if not (cell[0].model and training_spec(cell[0].model)):
        return played_with(cell[0].evaluation)
    return trained_with(models, cell[0].evaluation)


def _description(method: Method) -> Description:
    scores = [score for cell in method.cells for score in cell]
    is_whole = method.run.type == "group" or len(scores) == 1
    return Description(
        runs=[method.run] if is_whole else [score.origin for score in scores],
        source=method.source,
        algo=method.cells[0][0].evaluation.algo,
        variation=method.variation,
        settings=over_envs(list(map(_settings, method.cells))),
        seeds=[score.model.seed for score in scores if score.model],
        began=method.began,
        first_scored=min(score.evaluation.created_at for score in scores),
    )
