"""Compares settings over their training seeds, and only where they played the same episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD, Objective
from agentctl.agents.specs.options import options_of, settings_of
from agentctl.analysis import estimates
from agentctl.analysis.code_copies import mixed_copies_notes
from agentctl.analysis.objectives import mean_over
from agentctl.analysis.scores import Cell, Method, gather
from agentctl.errors import InputError
from agentctl.runs.code_versions import code_notes
from agentctl.runs.specs import is_resume, spec_of, training_spec
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.read.lineage import model_chain
from agentctl.store.types import Run, short_id

# Chances are given against so many of the best rows: all pairs of a large sweep would be too many.
MAX_RIVALS = 50
ScoreRange = tuple[float, float]


@dataclass(frozen=True)
class ComparisonRow:
    run: Run
    cells: list[Cell]
    scores: list[float]
    mean: float
    median: float
    iqm: float
    interval: tuple[float, float] | None
    # By the other row's run id.
    beats: Mapping[str, float]
    # Those that are not the same in all rows.
    settings: Mapping[str, Any]
    training_steps: float
    training_seconds: float
    # Means over all seeds, whatever the rows are scored by. None unless every seed has one.
    success_rate: float | None
    mean_reward: float | None


@dataclass(frozen=True)
class ComparisonTable:
    """Rows that share a protocol for each env. Only normalised scores have `ranges`."""

    rows: list[ComparisonRow]
    ranges: Mapping[str, ScoreRange]
    objective: Objective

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


def compare(
    store: Store,
    named: Sequence[Run],
    ranges: Mapping[str, ScoreRange],
    objective: Objective = BY_REWARD,
) -> Comparison:
    by_protocols: defaultdict[tuple[str | None, ...], dict[str, Method]] = defaultdict(dict)
    left_out: dict[str, str] = {}
    for run in named:
        methods, omitted = gather(store, run, objective)
        left_out |= omitted
        for method in methods:
            protocols = tuple(cell[0].evaluation.protocol_id for cell in method.cells)
            by_protocols[protocols][method.run.id] = method
    tables = [
        _table(store, list(alike.values()), ranges, objective) for alike in by_protocols.values()
    ]
    if unused := ranges.keys() - {env for table in tables for env in table.ranges}:
        raise InputError(f"--range names {min(unused)}, and no row here spans it and another env.")
    examples = [run for table in tables for run in table.examples]
    cells = (cell for table in tables for row in table.rows for cell in row.cells)
    pools = ([run for score in cell for run in (score.model, score.evaluation)] for cell in cells)
    copy_notes = mixed_copies_notes(store, pools)
    return Comparison(tables, left_out, code_notes(store, examples), copy_notes)


def _table(
    store: Store, methods: list[Method], given: Mapping[str, ScoreRange], objective: Objective
) -> ComparisonTable:
    envs = [cell[0].evaluation.env or "" for cell in methods[0].cells]
    strata = [[np.array([s.value for s in cell]) for cell in method.cells] for method in methods]
    ranges = {}
    for index, env in enumerate(envs) if len(envs) > 1 else ():
        seen = np.concatenate([by_env[index] for by_env in strata])
        ranges[env] = given.get(env, (float(seen.min()), float(seen.max())))
        for by_env in strata:
            by_env[index] = estimates.normalised(by_env[index], *ranges[env])

    iqms = list(map(estimates.interquartile_mean, strata))
    rivals = sorted(range(len(strata)), key=lambda index: -objective.score(iqms[index]))[
        :MAX_RIVALS
    ]
    turned = [[-scores for scores in own] if objective.lower_is_better else own for own in strata]
    settings = _differing([_settings(method.cells) for method in methods])
    rows = []
    for index, (method, own) in enumerate(zip(methods, strata, strict=True)):
        scores = [score for cell in method.cells for score in cell]
        evaluations = [score.evaluation for score in scores]
        beats = {
            methods[rival].run.id: estimates.chance_to_beat(turned[index], turned[rival])
            for rival in rivals
            if rival != index
        }
        rows.append(
            ComparisonRow(
                run=method.run,
                cells=method.cells,
                scores=np.concatenate(own).tolist(),
                mean=estimates.mean(own),
                median=estimates.median(own),
                iqm=iqms[index],
                interval=estimates.interval(own),
                beats=beats,
                settings=settings[index],
                training_steps=fmean(score.evaluation.prior_step_count for score in scores),
                training_seconds=fmean(_seconds(store, score.model) for score in scores),
                success_rate=mean_over(evaluations, SUCCESS_RATE),
                # Rewards of different envs have no common scale.
                mean_reward=mean_over(evaluations, MEAN_REWARD) if len(envs) == 1 else None,
            )
        )
    return ComparisonTable(rows, ranges, objective)


def _seconds(store: Store, model: Run | None) -> float:
    """The wall time of the learn runs behind a model."""
    if model is None:
        return 0.0
    chain = model_chain(store, model.id) if model.model_input_run else [model]
    return sum((run.ended_at or run.created_at) - run.created_at for run in chain)


def _settings(cells: Sequence[Cell]) -> dict[str, Any]:
    each_env = [_flat_settings(cell) for cell in cells]
    return {
        key: value if all(other.get(key) == value for other in each_env) else "by env"
        for settings in each_env
        for key, value in settings.items()
    }


def _flat_settings(cell: Cell) -> dict[str, Any]:
    score = cell[0]
    spec = training_spec(score.model) if score.model else None
    if not (score.model and spec):
        return {"algo": score.evaluation.algo}
    given = settings_of(spec)
    flat: dict[str, Any] = given.pop("set")
    flat |= {f"policy_kwargs.{key}": value for key, value in flat.pop("policy_kwargs").items()}
    flat |= {f"env_args.{key}": value for key, value in given.pop("env_args").items()}
    options = options_of(type(spec))
    plain = {key: value for key, value in given.items() if options[key].is_setting}
    models = (seed.model for seed in cell if seed.model and not is_resume(seed.model))
    parents = (short_id(model.model_input_run) for model in models if model.model_input_run)
    origin = ",".join(dict.fromkeys(parents)) or None
    facts = {"engine": score.model.engine, "checkpoint": score.evaluation.input_checkpoint}
    # An evaluation can have run other connector or policy code than the training did.
    scored = spec_of(score.evaluation)
    scored_code = scored.agent.code if scored and scored.agent else None
    hashes = dict.fromkeys([spec.agent.code, spec.code, scored_code])
    code = "+".join(short_id(sha256) for sha256 in hashes if sha256) or None
    return plain | flat | facts | {"from": origin, "code": code}


def _differing(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each row's settings, less those that are the same in all rows.

    A hyperparameter that another algorithm merely lacks is no difference of its own.
    """
    seen: defaultdict[str, set[str]] = defaultdict(set)
    by_algo: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        by_algo[row["algo"]].append(row)
    for alike in by_algo.values():
        for key in {key for row in alike for key in row}:
            seen[key] |= {repr(row.get(key)) for row in alike}
    return [{key: value for key, value in row.items() if len(seen[key]) > 1} for row in rows]
