"""The store's leaderboards, with each entry's seeds pooled and its model named."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from agentctl.agents.specs.objectives import BY_REWARD, Objective
from agentctl.analysis.grouping.parents import shared_parents
from agentctl.analysis.objectives import mean_over, reducer_note
from agentctl.analysis.results.code_copies import mixed_copies_notes
from agentctl.runs.code_versions import code_notes, superseded_by
from agentctl.runs.specs import is_resume, spec_of
from agentctl.store.db.connection import Store
from agentctl.store.read.leaderboards import leaderboards
from agentctl.store.read.queries import get_runs
from agentctl.store.types import MAX_DRAWN_VALUE, SUMMARY_METRICS, Board, Run


@dataclass(frozen=True)
class Entry:
    """One setting on a leaderboard."""

    # One evaluation per training seed, the best first.
    seeds: Sequence[Run]
    # The learn run that the best one scored. None for a baseline, or if it is not in the store.
    model: Run | None
    name: str | None
    # Pooled over the seeds.
    metrics: Mapping[str, float]
    # The run that began the model's training: the model itself, unless that is a resume.
    first_part: Run | None
    # If seeds started from the same weights: how many trainings from scratch are behind them.
    parents: int | None = None

    @property
    def best(self) -> Run:
        return self.seeds[0]

    @property
    def deviation_over_seeds(self) -> float | None:
        """The sample standard deviation of the seeds' rewards. One seed has none."""
        rewards = [math.nan if run.reward is None else run.reward for run in self.seeds]
        if len(rewards) < 2:
            return None
        return stdev(rewards) if all(abs(r) < MAX_DRAWN_VALUE for r in rewards) else math.nan


@dataclass(frozen=True)
class Ranking:
    """One env under one protocol, and its entries from the best down."""

    board: Board
    entries: list[Entry]
    # Which version of the env's code it is for, if there are several.
    code_note: str = ""
    objective: Objective = BY_REWARD
    # On files that differ between the runs of one entry.
    copy_notes: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        """What a reader has to know before trusting the order."""
        shown = (run for entry in self.entries for run in entry.seeds)
        on_agents = (_agent_note(rank, entry) for rank, entry in enumerate(self.entries, start=1))
        on_code = self.code_note, *on_agents, *self.copy_notes
        return list(filter(None, [*on_code, reducer_note(shown, self.objective)]))


def rank_settings(
    store: Store, env: str | None, limit: int | None, objective: Objective = BY_REWARD
) -> list[Ranking]:
    """A ranking of at most `limit` entries for each protocol, on one env or on all."""
    boards = leaderboards(
        store, env, limit, metric=objective.key, lower_is_better=objective.lower_is_better
    )
    models = _models_behind(store, boards)
    examples = [board.example for board in boards]
    notes, superseded = code_notes(store, examples), superseded_by(store, examples)
    boards.sort(key=lambda board: (board.env, board.example.id in superseded))
    return [
        Ranking(
            board,
            [_entry(store, seeds, models) for seeds in board.entries],
            notes.get(board.example.id, ""),
            objective,
            mixed_copies_notes(store, _pools_with_code(store, board, models)),
        )
        for board in boards
    ]


def _pools_with_code(store: Store, board: Board, models: Mapping[str, Run]) -> list[list[Run]]:
    """The learn runs and evaluations of each entry that has code of the user's own."""
    pools = []
    for seeds in board.entries:
        model = models.get(seeds[0].model_input_run or "")
        if seeds[0].code or (model and model.code):
            others = {run.model_input_run or "" for run in seeds[1:]}
            trained = [model, *(get_runs(store, others).values() if others else ())]
            pools.append([*filter(None, trained), *seeds])
    return pools


def _agent_note(rank: int, entry: Entry) -> str:
    """Says so if a model was scored with other connector or policy code than it learnt with."""
    model, scored = entry.model, spec_of(entry.best)
    trained = model and spec_of(model)
    if not (model and trained and trained.agent and scored and scored.agent):
        return ""
    if scored.agent.code == trained.agent.code:
        return ""
    if not model.code:
        return f"Row {rank} was trained with unknown agent code, and scored with later code."
    return (
        f"Row {rank} was scored with other agent code than it was trained with. "
        f"See: agentctl runs diff {model.short_id} {entry.best.short_id}"
    )


def _models_behind(store: Store, boards: Sequence[Board]) -> dict[str, Run]:
    """The models that the boards show, the runs that they resume or repeat, and their groups."""
    ids = {run.model_input_run or "" for board in boards for run, *_ in board.entries}
    models: dict[str, Run] = {}
    while ids:
        found = get_runs(store, ids)
        models |= found
        ids = set(map(_origin, found.values())) - models.keys()
    return models | get_runs(store, {run.outer_run or "" for run in models.values()})


def _entry(store: Store, seeds: Sequence[Run], models: Mapping[str, Run]) -> Entry:
    model = models.get(seeds[0].model_input_run or "")
    name = _name(model or seeds[0], models)
    first = _first_part(model, models)
    is_fine_tune = first and (first.model_input_run or first.absent_model_input_run)
    parents = shared_parents(store, seeds) if is_fine_tune else None
    return Entry(seeds, model, name, _pooled(seeds), first, parents)


def _first_part(run: Run | None, models: Mapping[str, Run]) -> Run | None:
    seen = set[str]()
    while run and is_resume(run) and run.id not in seen:
        seen.add(run.id)
        run = models.get(run.model_input_run or "")
    return run


def _name(run: Run, models: Mapping[str, Run]) -> str | None:
    """The run's name, or else that of its origin, or else that of its experiment's group."""
    seen = set[str]()
    # Imported runs could name each other.
    while not run.name and (origin := _origin(run)) in models and origin not in seen:
        run = models[origin]
        seen.add(origin)
    is_member = "experiment" in run.provenance and run.outer_run in models
    return run.name or (models[run.outer_run or ""].name if is_member else None)


def _origin(run: Run) -> str:
    """The id of the run that it repeats or resumes, if any."""
    resumed = run.model_input_run if run.model_input_run and is_resume(run) else None
    return str(run.provenance.get("rerun_of") or resumed or "")


def _pooled(seeds: Sequence[Run]) -> Mapping[str, float]:
    """The metrics over the episodes of all seeds, which played equally many. Costs are per seed."""
    if len(seeds) == 1:
        return seeds[0].metrics
    found = {key: mean_over(seeds, key) for key in seeds[0].metrics}
    means = {key: value for key, value in found.items() if value is not None}
    values = {key: [run.metrics[key] for run in seeds] for key in means}
    mean = means["mean_reward"]
    pairs = zip(values["mean_reward"], values["std_reward"], strict=True)
    return {
        "mean_reward": mean,
        "std_reward": math.sqrt(
            fmean(std * std + (own - mean) * (own - mean) for own, std in pairs)
        ),
        "median_reward": median(values["median_reward"]),
        "min_reward": min(values["min_reward"]),
        "max_reward": max(values["max_reward"]),
        **{key: sum(values[key]) for key in ("episode_count", "step_count")},
        **{key: round(fmean(values[key])) for key in values if key.startswith("training_")},
        **{key: means[key] for key in means if key not in SUMMARY_METRICS},
    }
