"""Finds the scores behind a run or a group, and sorts them into settings, one score per seed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD, Objective
from agentctl.analysis.grouping.methods import Example, across_envs, variation_of
from agentctl.analysis.grouping.parents import origins
from agentctl.analysis.grouping.resumes import latest_parts, without_earlier_calls
from agentctl.analysis.grouping.slots import holds_evaluations, slots_of, varied_keys
from agentctl.analysis.grouping.trials import set_aside_by_searches
from agentctl.analysis.objectives import finite_value, with_metric
from agentctl.runs.specs import OF_SCRIPT, is_scripts_evaluation
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import outer_runs, runs_inside
from agentctl.store.read.queries import get_runs
from agentctl.store.types import Run


@dataclass(frozen=True)
class Score:
    evaluation: Run
    # None for a baseline.
    model: Run | None
    value: float

    @property
    def origin(self) -> Run:
        return self.model or self.evaluation

    def seed_order(self) -> int:
        return (self.model and self.model.seed) or 0


# The seeds of one setting under one protocol.
Cell = list[Score]


@dataclass(frozen=True)
class Method:
    """One way of training, with a cell for each env. `run` stands for it in tables."""

    run: Run
    cells: list[Cell]
    # The run or group that was asked for, and what a sweep chose for the first cell.
    source: Run
    variation: Mapping[str, str]
    # When the first of its trainings began.
    began: float


def gather(
    store: Store, named: Run, objective: Objective = BY_REWARD, *, shows_trials: bool = False
) -> tuple[list[Method], dict[str, str]]:
    """The methods that a run or a group holds, and the runs left out, each with the reason."""
    runs = _contents(store, named)
    groups = outer_runs(store, [named]) | runs
    aside = set_aside_by_searches(runs.values(), shows_trials=shows_trials) - {named.id}
    counted = [run for run in runs.values() if not {run.id, run.outer_run} & aside]
    # What a script has measured follows no protocol.
    counted = [run for run in counted if run is named or not is_scripts_evaluation(run)]
    parts = latest_parts(store, without_earlier_calls(counted))
    candidates, began = [run for run, _ in parts], {run.id: time for run, time in parts}
    stopped: list[Run] = []
    left_out = {}
    # A setting has one row. The leaderboard has the test scores of `best` too.
    of_best = {run.best_evaluation.id for run in candidates if run.best_evaluation}
    evaluations = {r.id: r for r in candidates if r.type == "evaluate" and r.id not in of_best}
    for run in (run for run in candidates if run.type == "learn"):
        if run.status != "finished":
            stopped.append(run)
        elif run.evaluation:
            evaluations[run.evaluation.id] = run.evaluation
        elif OF_SCRIPT in run.provenance:
            left_out[run.id] = "not evaluated by agentctl eval"
        else:
            left_out[run.id] = "not evaluated"
    models = get_runs(store, {run.model_input_run or "" for run in evaluations.values()})
    # A resumed training has the name of its first part.
    models |= {run.id: run for run in candidates if run.id in models}
    if holds_evaluations(named):
        # Its rows are named after the groups that trained them.
        runs |= outer_runs(store, models.values())
        groups |= runs
    starts, key = origins(store, models.values()), objective.key
    evaluations = with_metric(store, evaluations.values(), key)

    cells: defaultdict[Hashable, dict[Hashable, Score]] = defaultdict(dict)
    for run in sorted(evaluations.values(), key=lambda run: run.created_at):
        model = models.get(run.model_input_run or "")
        if run.status != "finished":
            stopped.append(run)
        elif is_scripts_evaluation(run):
            left_out[run.id] = "a script's own evaluation"
        elif run.protocol_id is None:
            left_out[run.id] = "imported without a protocol"
        elif isinstance(value := score_or_reason(run, objective), str):
            is_absent = key != MEAN_REWARD and key not in run.metrics
            left_out[(_stand_in(run, model) if is_absent else model or run).id] = value
        else:
            # With another parent, the same seed is another training.
            seed = run.replicate, starts.get(run.model_input_run or "")
            cells[run.setting_id, run.protocol_id][seed] = Score(run, model, value)

    def start(cell: Cell) -> float:
        return min(began.get(score.origin.id, score.origin.created_at) for score in cell)

    by_seed = [sorted(cell.values(), key=Score.seed_order) for cell in cells.values()]
    # In the order of their trainings, as the lines of a figure are.
    by_seed.sort(key=start)
    scored = {_seed_of(r) for cell in by_seed for s in cell for r in (s.origin, s.evaluation)}
    reasons = {
        run.id: run.status if run.type == "learn" else f"evaluation {run.status}"
        for run in stopped
        # A seed that was started again is not missing.
        if _seed_of(run) not in scored
    }

    def example(cell: Cell) -> Example:
        return Example(cell[0].evaluation, variation_of(cell[0].origin, groups))

    methods = across_envs(by_seed, example)
    is_home = len(methods) == 1 and (named.name or not holds_evaluations(named))
    homes = [named if is_home else _common_group(method, runs) for method in methods]
    uses = Counter(group.id for group in homes)
    # A group can stand for a method only if it holds no other.
    labelled = [
        Method(
            group if uses[group.id] == 1 else _first(method),
            method,
            named,
            example(method[0]).variation,
            min(map(start, method)),
        )
        for group, method in zip(homes, methods, strict=True)
    ]
    return labelled, reasons | left_out


def score_or_reason(evaluation: Run, objective: Objective) -> float | str:
    """Returns a finished evaluation's score, or else why it has none."""
    key = objective.key
    if key != MEAN_REWARD and key not in evaluation.metrics:
        return f"without {key}"
    value = finite_value(evaluation, objective)
    return f"{'reward' if key == MEAN_REWARD else key} NaN or infinite" if value is None else value


def _contents(store: Store, named: Run) -> dict[str, Run]:
    """Returns the run and those inside it, with the evaluations that a group of those has reused.

    A grid that lies inside another group has a table of its own.
    """
    inside = runs_inside(store, named.id) if named.type == "group" else []
    gridded = {run.id for run in inside if varied_keys(run)}
    runs = {run.id: run for run in [*inside, named] if not {run.id, run.outer_run} & gridded}
    reused = {slot.scored_by or "" for run in runs.values() for slot in slots_of(run)}
    return runs | (get_runs(store, reused) if reused else {})


def _seed_of(run: Run) -> Hashable:
    return run.setting_id or run.id, run.protocol_id, run.replicate


def _common_group(cells: Sequence[Cell], runs: Mapping[str, Run]) -> Run:
    """The group that holds these runs, or else the first of them."""
    outers = {score.origin.outer_run for score in cells[0]}
    is_shared = len(outers) == 1 and (outer := outers.pop()) in runs
    return runs[outer or ""] if is_shared else _first(cells)


def _first(cells: Sequence[Cell]) -> Run:
    score = cells[0][0]
    return _stand_in(score.evaluation, score.model)


def _stand_in(evaluation: Run, model: Run | None) -> Run:
    """The learn run, if this is its final evaluation. Else the evaluation itself."""
    is_final = model and model.evaluation and model.evaluation.id == evaluation.id
    return model if model and is_final else evaluation
