"""Draws the trials of a search from Optuna, and tells it how each has ended."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from agentctl.agents.errors import SpecError, missing_extra
from agentctl.agents.metrics.keys import EVALUATION_RETURN
from agentctl.agents.specs.evaluation import TUNING_SEED
from agentctl.agents.specs.training import MAX_DRAWN_SEED
from agentctl.analysis.grouping.trials import is_trial
from agentctl.analysis.objectives import with_metric
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.experiments.groups import OpenGroup
from agentctl.experiments.scheduler import Member, Scheduler
from agentctl.experiments.search_spaces import distribution, read_space
from agentctl.experiments.time_budget import TimeBudget, scoring_ratio
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.references import model_input_of
from agentctl.runs.specs import evaluation_spec
from agentctl.runs.tasks import Task
from agentctl.store.read.series import read_series
from agentctl.store.types import Run

try:
    import optuna
except ImportError:
    raise missing_extra("tune", "tune") from None

if TYPE_CHECKING:
    from agentctl.experiments.search import Search

FIRST_TRIAL_SEED = MAX_DRAWN_SEED
# So many trials are drawn at random and run to their end, before any is guided or pruned.
OPENING_TRIALS = 5
SAFE_SHARE_OF_STEPS = 1 / 3
State = optuna.trial.TrialState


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


class Study:
    """The trials of one search, with those that `earlier` runs have made."""

    def __init__(
        self,
        search: "Search",
        scheduler: Scheduler,
        group: OpenGroup,
        earlier: Sequence[Run],
        planned: int | None,
    ) -> None:
        self._planned, deadline = planned, scheduler.stop.deadline if planned is None else math.inf
        self._budget = TimeBudget(deadline, len(search.seeds), scheduler.worker_count)
        self._scoring_ratio = scoring_ratio(search.base) if math.isfinite(deadline) else 1.0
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
            scored = run.scored_run
            scoring = (scored.ended_at or 0) - scored.created_at
            seconds = scored.created_at - run.created_at + scoring
            self._budget.note_trial(score, seconds, scoring * (self._scoring_ratio - 1))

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
