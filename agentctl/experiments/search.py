"""Searches settings with Optuna, then trains the winner anew for a score that luck has not picked.

The store is the only record: on resuming, the study is rebuilt from the trials' runs.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any, Self

from agentctl.agents.errors import SpecError, did_you_mean, missing_extra
from agentctl.agents.jobs.kinds import TRAINING_KINDS, parse_training
from agentctl.agents.jobs.scores import result_keys
from agentctl.agents.metrics.keys import EVALUATION_RETURN, PERIODIC
from agentctl.agents.specs.evaluation import TUNING_SEED
from agentctl.agents.specs.info_keys import INFO_PREFIX, SUCCESS_RATE, parse_info_keys
from agentctl.agents.specs.inheritance import inherited_by_training, kept_from
from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD, Objective, parse_objective
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.other_envs import EVALUATION_KEYS
from agentctl.agents.specs.stored import refuse_unknown_keys
from agentctl.agents.specs.training import MAX_DRAWN_SEED, TrainSpec
from agentctl.analysis.grouping.trials import is_trial, was_pruned, winners
from agentctl.analysis.objectives import finite_value, with_metric
from agentctl.config import settings
from agentctl.errors import InputError, RecordingError
from agentctl.experiments import grids
from agentctl.experiments.config_text import config_text
from agentctl.experiments.designs import Design, Setting, check, naming
from agentctl.experiments.groups import OpenGroup, design_facts, open_group, run_design
from agentctl.experiments.scheduler import Member, Scheduler
from agentctl.experiments.search_spaces import BUILT_IN, distribution, extremes, read_space
from agentctl.experiments.time_budget import TimeBudget
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.trainings import Request
from agentctl.runs.recorder import Observer
from agentctl.runs.references import model_input_of
from agentctl.runs.specs import evaluation_spec, group_spec, planned_trials
from agentctl.runs.tasks import Task
from agentctl.runs.workspace import Workspace
from agentctl.store.read.lineage import runs_inside
from agentctl.store.read.queries import get_run
from agentctl.store.read.series import read_series
from agentctl.store.types import Run, RunFacts, short_id
from agentctl.store.write.edits import NAME_FROM

try:
    import optuna
except ImportError:
    raise missing_extra("tune", "tune") from None

FIRST_TRIAL_SEED = MAX_DRAWN_SEED
# So many trials are drawn at random and run to their end, before any is guided or pruned.
OPENING_TRIALS = 5
SAFE_SHARE_OF_STEPS = 1 / 3
State = optuna.trial.TrialState


@dataclass(frozen=True)
class Search:
    """What `tune` is to do. `seed` is the sampler's, and `seeds` are the winner's.

    Without a number of `trials`, it makes as many as its time allows.
    """

    base: TrainSpec
    space: Mapping[str, Any]
    trials: int | None
    seed: int
    seeds: Sequence[int]
    objective: Objective = BY_REWARD

    def to_json(self) -> dict[str, Any]:
        metric = {} if self.objective == BY_REWARD else {"metric": str(self.objective)}
        return {
            "base": self.base.to_json(),
            "space": self.space,
            "trials": self.trials,
            "seed": self.seed,
            "seeds": self.seeds,
            "experiment": "tune",
            **metric,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        refuse_unknown_keys(
            data, ("base", "space", "trials", "seed", "seeds", "experiment", "metric")
        )
        space, trials, seed, seeds = (data[key] for key in ("space", "trials", "seed", "seeds"))
        objective = parse_objective(data.get("metric", MEAN_REWARD))
        return cls(parse_training(data["base"]), space, trials, seed, seeds, objective)

    @property
    def periodic_key(self) -> str:
        """The objective's curve, which the pruner follows."""
        key = self.objective.key
        return EVALUATION_RETURN if key == MEAN_REWARD else PERIODIC + key

    def score(self, run: Run) -> float | None:
        """A trial's result, turned so that higher is better."""
        value = finite_value(run, self.objective)
        if value is None and run.scored_run:
            value = self._unstated
        return None if value is None else self.objective.score(value)

    def periodic_score(self, values: Mapping[str, float]) -> float | None:
        """The same from the metrics of one report, if that is of a periodic evaluation."""
        if EVALUATION_RETURN not in values:
            return None
        value = values.get(self.periodic_key, self._unstated)
        return None if value is None else self.objective.score(value)

    @property
    def _unstated(self) -> float | None:
        """The value of an evaluation without the metric. Many envs report only their successes."""
        return 0.0 if self.objective.key == SUCCESS_RATE else None

    def state(self, run: Run) -> optuna.trial.TrialState | None:
        if self.score(run) is not None:
            return State.COMPLETE
        if was_pruned(run):
            return State.PRUNED
        return State.FAIL if run.status == "failed" or run.scored_run else None

    def spec_for(self, variation: grids.Variation) -> TrainSpec:
        schema = settings.training_schema(type(self.base))
        base = settings.read_layer("search", inherited_by_training(self.base), schema)
        varied = settings.flag_layer(grids.as_flags(variation), schema)
        values = {**settings.merge([base, varied]).values, "seed": self.seeds[0]}
        values["pinned"] = self.base.pinned
        values |= kept_from(self.base) if self.base.model_input else {}
        kind = TRAINING_KINDS[self.base.KIND]
        return kind.resolve(self.base.environment.id, values, self.base.model_input)

    def run(self, scheduler: Scheduler, group: OpenGroup) -> None:
        def inside() -> list[Run]:
            runs = runs_inside(scheduler.store, group.id)
            return [run for run in runs if run.outer_run == group.id]

        own = get_run(scheduler.store, group.id)
        planned, winner = planned_trials(own), next(reversed(winners(inside())), None)
        facts: RunFacts | None = winner
        if not winner or winner.provenance.get("trials", self.trials) != planned:
            _Study(self, scheduler, group, inside(), planned).run(scheduler)
            if scheduler.stop.is_set():
                return
            runs = list(with_metric(scheduler.store, inside(), self.objective.key).values())
            facts = self._winner_facts(runs, own)
            if winner and group_spec(winner).trial_run == group_spec(facts).trial_run:
                facts = winner
            elif winner:
                facts = replace(facts, provenance={**facts.provenance, NAME_FROM: [winner.id]})
        assert facts
        trial = short_id(group_spec(facts).trial_run or "")
        scheduler.observer.remark(f"Training the winner, {trial}, on fresh seeds.")
        with open_group(scheduler, facts) as seeds:
            run_design(scheduler, seeds, Design.from_json(facts.spec), group.id)
        group.left = seeds.left

    def _winner_facts(self, runs: Sequence[Run], group: Run) -> RunFacts:
        scored = [run for run in runs if is_trial(run) and self.score(run) is not None]
        if all(finite_value(run, self.objective) is None for run in scored):
            what = "a score" if self.objective.key == MEAN_REWARD else self.objective.key
            raise RecordingError(f"No trial has {what}. See: agentctl runs tree {group.short_id}")
        best = max(scored, key=lambda run: self.score(run) or 0.0)
        spec = self.spec_for(best.provenance["variation"])
        design = Design("seeds", [Setting({}, spec)], self.seeds)
        name = f"{group.name}-winner" if group.name else "winner"
        facts = design_facts(design, Labels(name, outer_run=group.id))
        return replace(
            facts,
            spec={**facts.spec, "trial_run": best.id, "config": config_text(spec)},
            provenance={
                **facts.provenance,
                "experiment": group.id,
                "trials": planned_trials(group),
            },
        )


def plan_search(
    workspace: Workspace,
    request: Request,
    space: Mapping[str, Any],
    trials: int | None,
    seeds: Sequence[int],
    observer: Observer,
    *,
    is_remote: bool,
    metric: str | None = None,
) -> Search:
    """Checks a search. The default `space` is the algorithm's own, less what flags have fixed."""
    grids.refuse_overlap(request.given().values, read_space(space.items()))
    for key in read_space(space.items()):
        if key.partition(".")[0] in EVALUATION_KEYS:
            raise InputError(f"{key} cannot be searched: all trials are judged on one env.")
    plan = request.plan(workspace)
    base = plan.spec
    if not base.eval_episodes:
        fix = "Add --env" if base.environment.id == NO_ENV else "Drop --eval-episodes 0"
        raise InputError(f"Trials are judged by their evaluation. {fix}.")
    objective = _checked_objective(metric, base)
    if max(seeds) >= FIRST_TRIAL_SEED:
        raise InputError(f"--seeds must be below {FIRST_TRIAL_SEED:,}, where the trials' begin.")
    fixed = request.given().values.get("set", {})
    usual = BUILT_IN.get(base.algo_name) or BUILT_IN.get(base.agent.algo, {})
    space = space or {key: values for key, values in usual.items() if key not in fixed}
    check(workspace.store, plan, observer, is_remote=is_remote)
    if not space:
        raise InputError("There is nothing to search. Add --space KEY=A,B.")
    search = Search(base, dict(space), trials, base.seed or 0, list(seeds), objective)
    for key, dimension in read_space(space.items()).items():
        for variation in ({key: value} for value in extremes(dimension)):
            with naming(variation):
                varied = Plan(search.spec_for(variation), plan.model)
                check(workspace.store, varied, Observer(), is_remote=is_remote)
    return search


def _checked_objective(metric: str | None, base: TrainSpec) -> Objective:
    objective = parse_objective(metric or MEAN_REWARD)
    key = objective.key
    known = [MEAN_REWARD, SUCCESS_RATE, *(kept.metric for kept in parse_info_keys(base.info))]
    known += result_keys(base)
    if key in known:
        return objective
    if key.startswith(INFO_PREFIX):
        hint = f" Add --info {key.removeprefix(INFO_PREFIX)}, or choose from {', '.join(known)}."
    else:
        hint = did_you_mean(key, known, f"Choose from {', '.join(known)}.")
    raise InputError(f"--metric: the trials will have no {key!r}.{hint}")


def make_sampler(seed: int) -> optuna.samplers.BaseSampler:
    """TPE with its settings spelt out, since Optuna changes its defaults and a seed must repeat."""
    return optuna.samplers.TPESampler(
        n_startup_trials=OPENING_TRIALS,
        n_ei_candidates=24,
        multivariate=True,
        group=False,
        constant_liar=True,
        seed=seed,
    )


class _Study:
    def __init__(
        self,
        search: Search,
        scheduler: Scheduler,
        group: OpenGroup,
        earlier: Sequence[Run],
        planned: int | None,
    ) -> None:
        self._planned, deadline = planned, scheduler.stop.deadline if planned is None else math.inf
        self._budget = TimeBudget(deadline, len(search.seeds), scheduler.worker_count)
        self._search, self._group, self._store = search, group, scheduler.store
        space = read_space(search.space.items())
        self._distributions = {key: distribution(dimension) for key, dimension in space.items()}
        trials = [run for run in earlier if is_trial(run)]
        self._first_number = max((run.provenance["trial"] + 1 for run in trials), default=0)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # A resumed sampler with the same seed would draw the first trials again.
        seed = (search.seed + self._first_number) % 2**32
        safe = self._milestone(int(search.base.steps * SAFE_SHARE_OF_STEPS))
        self.optuna = optuna.create_study(
            direction="maximize",
            sampler=make_sampler(seed),
            pruner=optuna.pruners.MedianPruner(OPENING_TRIALS, n_warmup_steps=safe),
        )
        # For each trial that was evaluated, whether its evaluation had the metric.
        self._is_measured: list[bool] = []
        # Where the first finished trial's curriculum ended, and whether any has been seen.
        self._stage: tuple[str, ...] | None = None
        self._has_curriculum = False
        for run in trials:
            self._restore_trial(run)
            self._note_time(run)

    def run(self, scheduler: Scheduler) -> None:
        """Makes the trials that are missing, or as many as there is time for."""
        if self._planned is None and math.isfinite(scheduler.stop.deadline):
            scheduler.run(self._members(settings.MAX_RUNS), None)
            return
        # A search to a time that is resumed without one only needs something to win.
        has_score = bool(self.optuna.get_trials(states=[State.COMPLETE]))
        planned = self._planned or len(self.optuna.trials) + (not has_score)
        left = max(planned - len(self.optuna.trials), 0)
        scheduler.run(self._members(left), left)

    def _members(self, count: int) -> Iterator[Member]:
        model = model_input_of(self._store, self._search.base)
        for number in range(self._first_number, self._first_number + count):
            if len(self._is_measured) >= OPENING_TRIALS and not any(self._is_measured):
                return  # The env does not report it, and further trials would be wasted too.
            if not self._budget.allows_another():
                return
            trial = self.optuna.ask(self._distributions)
            variation = {key: _typed(value) for key, value in trial.params.items()}
            try:
                spec = self._search.spec_for(variation).without_test()
            except (InputError, SpecError) as error:
                self._group.writer.add_note(f"Skipped {grids.describe(variation)}: {error}")
                self.optuna.tell(trial, state=State.FAIL)
                continue
            spec = replace(spec, seed=FIRST_TRIAL_SEED + number)
            provenance = {
                "experiment": self._group.id,
                "trial": number,
                "variation": variation,
                "parameters": trial.params,
            }
            task = Task(
                Plan(spec, model), Labels(outer_run=self._group.id), provenance, TUNING_SEED
            )
            yield Member(
                f"trial {number}",
                replace(task, stage_to_score=self._common_stage),
                should_prune=partial(self._should_prune, trial),
                when_over=partial(self._tell, trial),
                is_out_of_time=partial(self._budget.is_over_for, monotonic()),
            )

    def _common_stage(self, own: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the task of all trials. On its own, one that stayed on an easy task would win."""
        self._stage = own if self._stage is None else self._stage
        if own and not self._has_curriculum:
            self._group.writer.add_note(
                "Callbacks change the env, so all trials are scored where the first to finish "
                "has ended, and none is pruned. --eval-env-arg names one task for both."
            )
        self._has_curriculum |= bool(own)
        return self._stage

    def _milestone(self, step: int) -> int:
        """The number of a periodic evaluation, whose step varies with the length of a rollout."""
        return step // (self._search.base.eval_every or 1)

    def _should_prune(self, trial: optuna.Trial, step: int, values: Mapping[str, float]) -> bool:
        if (score := self._search.periodic_score(values)) is None or self._has_curriculum:
            return False
        trial.report(score, self._milestone(step))
        return step < self._search.base.steps and trial.should_prune()

    def _tell(self, trial: optuna.Trial, run: Run) -> None:
        self.optuna.tell(trial, self._search.score(run), self._search.state(run) or State.FAIL)
        self._note_time(run)
        if run.scored_run:
            key = self._search.objective.key
            scored = with_metric(self._store, [run], key)[run.id].scored_run
            self._is_measured.append(bool(scored and key in scored.metrics))

    def _note_time(self, run: Run) -> None:
        if (score := self._search.score(run)) is not None and run.scored_run:
            self._budget.note_trial(score, (run.scored_run.ended_at or 0) - run.created_at)

    def _restore_trial(self, run: Run) -> None:
        """Adds an earlier trial to the study, unless it was cut short: a new one replaces that."""
        search = self._search
        if scored := run.scored_run and evaluation_spec(run.scored_run):
            self._stage = scored.environment.calls[len(search.base.environment.calls) :]
            self._has_curriculum = bool(self._stage)
        if state := search.state(run):
            reports: defaultdict[int, dict[str, float]] = defaultdict(dict)
            keys = [search.periodic_key, EVALUATION_RETURN]
            for key, points in read_series(self._store, run.id, keys).items():
                for step, value in points:
                    reports[step][key] = value
            scores = ((step, search.periodic_score(reports[step])) for step in sorted(reports))
            trial = optuna.trial.create_trial(
                state=state,
                value=search.score(run),
                params=run.provenance["parameters"],
                distributions=self._distributions,
                intermediate_values={
                    self._milestone(step): score for step, score in scores if score is not None
                },
            )
            self.optuna.add_trial(trial)


def _typed(value: Any) -> str:
    """A value as it would be typed, to four digits: more than a search can tell apart."""
    return repr(float(f"{value:.4g}")) if isinstance(value, float) else str(value)
