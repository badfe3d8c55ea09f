"""Searches settings with Optuna, then trains the winner anew for a score that luck has not picked.

The store is the only record: on resuming, the study is rebuilt from the trials' runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.jobs.kinds import TRAINING_KINDS, parse_training
from agentctl.agents.jobs.scores import result_keys
from agentctl.agents.metrics.keys import EVALUATION_RETURN, PERIODIC
from agentctl.agents.specs.info_keys import INFO_PREFIX, SUCCESS_RATE, parse_info_keys
from agentctl.agents.specs.inheritance import inherited_by_training, kept_from
from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD, Objective, parse_objective
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.other_envs import EVALUATION_KEYS
from agentctl.agents.specs.stored import refuse_unknown_keys
from agentctl.agents.specs.training import TrainSpec
from agentctl.analysis.grouping.trials import is_trial, was_pruned, winners
from agentctl.analysis.objectives import finite_value, with_metric
from agentctl.config import settings
from agentctl.errors import InputError, RecordingError
from agentctl.experiments import grids
from agentctl.experiments.config_text import config_text
from agentctl.experiments.designs import Design, Setting, check, naming
from agentctl.experiments.groups import OpenGroup, design_facts, open_group, run_design
from agentctl.experiments.scheduler import Scheduler
from agentctl.experiments.search_spaces import BUILT_IN, extremes, read_space
from agentctl.experiments.study import FIRST_TRIAL_SEED, State, Study
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.trainings import Request
from agentctl.runs.recorder import Observer
from agentctl.runs.specs import group_spec, planned_trials
from agentctl.runs.workspace import Workspace
from agentctl.store.read.lineage import runs_inside
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run, RunFacts, short_id
from agentctl.store.write.edits import NAME_FROM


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

    def state(self, run: Run) -> State | None:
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
            Study(self, scheduler, group, inside(), planned).run(scheduler)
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
            spec={
                **facts.spec,
                "trial_run": best.id,
                "config": config_text(spec.without_secrets()),
            },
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
    plan = _base_plan(workspace, request, space)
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


def _base_plan(workspace: Workspace, request: Request, space: Mapping[str, Any]) -> Plan[Any]:
    """Plans the training that the trials vary."""
    try:
        return request.plan(workspace)
    except SpecError:
        # The env may need arguments that only the trials give it.
        firsts = {key: extremes(values)[0] for key, values in read_space(space.items()).items()}
        if not (of_env := {key: firsts[key] for key in firsts if key.startswith("env_args.")}):
            raise
    return replace(request, flags=grids.varied_flags(request.flags, of_env)).plan(workspace)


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
