"""The work between updates. To add some, write a subclass of Hook and list it in HOOKS.

Hooks run between an update and the next rollout, where weights and step count agree.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

from agentctl.agents.errors import Finished, Miscompiled, SpecError, Stopped
from agentctl.agents.events import Emit, EpisodeEnded, Notice, Outcome, ShouldStop
from agentctl.agents.jobs.checkpointer import Checkpointer
from agentctl.agents.jobs.env_engine_reports import EnvEngineReporter, difference_in
from agentctl.agents.jobs.judging.curriculum import Stage
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.jobs.scores import absence_warning, evaluation_values, scores_of
from agentctl.agents.metrics import keys
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.env_engines import COMPILED, STEPS_TO_COMPILE, require_compiled
from agentctl.agents.specs.evaluation import PERIODIC_EVALUATION_SEED
from agentctl.agents.specs.info_keys import SUCCESS_RATE
from agentctl.agents.specs.objectives import parse_condition, parse_objective
from agentctl.agents.specs.training import TrainSpec

MAX_UNSAVED_SECONDS = 600.0


@dataclass(frozen=True)
class PeriodicEvaluation:
    """The episodes that were played at `step`, and the metrics that describe them."""

    step: int
    episodes: list[Outcome]
    values: dict[str, float]
    # Where a curriculum stood, which is the task that they were played on.
    stage: Stage = ()


@dataclass
class LoopState:
    """What the hooks share. Call `checkpointer.sync_model` before reading the model's weights."""

    context: LoopContext
    meter: LoopMeter
    checkpointer: Checkpointer
    emit: Emit
    should_stop: ShouldStop
    # The step counts after the last update, and after the one before it.
    step: int
    previous_step: int
    last_evaluation: PeriodicEvaluation | None = None

    def has_crossed(self, every: int) -> bool:
        """Whether the last rollout reached a multiple of `every` steps. Never, if that is 0."""
        return every > 0 and self.step // every > self.previous_step // every

    @property
    def new_evaluation(self) -> PeriodicEvaluation | None:
        """The last evaluation, if it is of the present weights."""
        last = self.last_evaluation
        return last if last and last.step == self.step else None

    @property
    def is_evaluation_due(self) -> bool:
        return self.has_crossed(self.context.spec.eval_every) and not self.new_evaluation

    def play(
        self, stage: Stage, trained: Mapping[str, TrainedAgent] | None = None
    ) -> list[Outcome]:
        """Returns the validation episodes at a stage, of some models or of those in training."""
        context = self.context
        with context.metrics.log_time("timers/synch_eval_env_connectors"):
            trained = trained or {p.name: TrainedAgent.in_training(p) for p in context.policies}
        spec = context.spec.evaluation(PERIODIC_EVALUATION_SEED).after_curriculum(stage)
        try:
            job = context.build_evaluation(spec, trained)
        except SpecError as error:
            hint = "If the env cannot exist beside the one in training, use --eval-every 0."
            raise SpecError(f"{str(error).rstrip('.')}. {hint}") from error
        try:
            return list(job.episodes(self.should_stop))
        finally:
            job.close()

    def score_aside(self, key: str, stage: Stage, trained: TrainedAgent | None = None) -> float:
        """Returns one number of an evaluation that is not recorded, or NaN if it lacks that."""
        with self.context.metrics.log_time(keys.EVALUATION):
            episodes = self.play(stage, {"": trained} if trained else None)
        scores = {SUCCESS_RATE: 0.0} | scores_of(episodes, evaluation_values(episodes))
        return scores.get(key, math.nan)


class Hook:
    """One job between updates, made anew for each run.

    Raising Stopped saves `latest`, and ends the run as interrupted. Finished saves `final`.
    """

    @staticmethod
    def is_needed(spec: TrainSpec) -> bool:
        """False leaves it out of the run."""
        return True

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        """The step counts at whose multiples `after_update` has work. 0 stands for never.

        An off-policy run updates every few steps, and calling idle hooks would slow it.
        """
        return (1,)

    def after_update(self, loop: LoopState) -> None:
        """Called after an update that ends any hook's period, and else about once a second."""

    def before_rollout(self, loop: LoopState) -> None:
        """Called before each rollout, also the first, and after every hook's `after_update`."""

    def after_training(self, loop: LoopState) -> None:
        """Called once the training has finished, before `final` is saved."""

    def after_break(self, loop: LoopState) -> None:
        """Called if the training has failed or was stopped, maybe within a rollout."""

    def state(self) -> Any:
        """What a resumed run's hook goes on from, as numbers, text, lists and dicts."""

    def load_state(self, state: Any) -> None:
        """Takes back what `state` returned, unless that was None."""


class Evaluate(Hook):
    """Plays the periodic evaluation every `eval_every` steps."""

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        return (loop.context.spec.eval_every,)

    def after_update(self, loop: LoopState) -> None:
        if not loop.has_crossed(loop.context.spec.eval_every):
            return
        loop.checkpointer.sync_model()
        context = loop.context
        with context.metrics.log_time(keys.EVALUATION):
            stage = context.stage()
            episodes = loop.play(stage) if context.spec.eval_episodes else []
            values = context.validate()
        for episode in episodes:
            loop.emit(EpisodeEnded.at(loop.step, episode, periodic=True))
        earlier = loop.last_evaluation.values if loop.last_evaluation else {}
        # Many envs set `is_success` only at their goal, so an evaluation without it has failed.
        is_known = context.metrics.peek(SUCCESS_RATE) is not None
        if episodes and (is_known or keys.EVALUATION_SUCCESS in earlier):
            values[keys.EVALUATION_SUCCESS] = 0.0
        values |= evaluation_values(episodes) if episodes else {}
        loop.last_evaluation = PeriodicEvaluation(loop.step, episodes, values, stage)


class EndCurriculum(Hook):
    """Settles the task that a curriculum has ended on, and says so."""

    @staticmethod
    def is_needed(spec: TrainSpec) -> bool:
        return bool(spec.callbacks)

    def after_training(self, loop: LoopState) -> None:
        for text in loop.context.curriculum.end() if loop.context.curriculum else ():
            loop.emit(Notice(text))


class _ScoreHook(Hook):
    """A hook that goes by one key of the evaluations, and warns if the first one lacks it."""

    def __init__(self) -> None:
        self._needs_warning = True

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        return (loop.context.spec.eval_every,)

    def _new_score(self, loop: LoopState, flag: str, key: str) -> float:
        """The new evaluation's value, or NaN if it lacks the key."""
        evaluation = loop.new_evaluation
        assert evaluation
        scores = scores_of(evaluation.episodes, evaluation.values)
        if self._needs_warning and key not in scores:
            loop.emit(Notice(absence_warning(flag, key, scores)))
        self._needs_warning = False
        return scores.get(key, math.nan)


class SaveBest(_ScoreHook):
    """Saves `best` at the best score so far. Later weights win a tie, and NaN never.

    When a curriculum has moved on, the `best` so far has to defend its place on the new task.
    """

    _best_score = -math.inf
    _stage: Stage = ()

    def after_update(self, loop: LoopState) -> None:
        if evaluation := loop.new_evaluation:
            self._move_to(loop, evaluation.stage)
            key = parse_objective(loop.context.spec.best_by).key
            self._challenge(loop, self._new_score(loop, "--best-by", key))

    def after_training(self, loop: LoopState) -> None:
        best, stage = loop.checkpointer.best, loop.context.stage()
        if best and stage != self._stage and best.step != loop.step:
            loop.checkpointer.sync_model()
            self._move_to(loop, stage)
            key = parse_objective(loop.context.spec.best_by).key
            self._challenge(loop, loop.score_aside(key, stage))

    def state(self) -> Any:
        return [self._best_score, *self._stage] if self._stage else self._best_score

    def load_state(self, state: Any) -> None:
        score, *stage = state if isinstance(state, list) else [state]
        self._best_score, self._stage = float(score), tuple(stage)

    def _move_to(self, loop: LoopState, stage: Stage) -> None:
        if stage != self._stage and (best := loop.checkpointer.best):
            objective = parse_objective(loop.context.spec.best_by)
            trained = TrainedAgent.load(best.folder, best.sha256)
            score = objective.score(loop.score_aside(objective.key, stage, trained))
            self._best_score = score if math.isfinite(score) else -math.inf
        self._stage = stage

    def _challenge(self, loop: LoopState, value: float) -> None:
        score = parse_objective(loop.context.spec.best_by).score(value)
        if math.isfinite(score) and score >= self._best_score:
            self._best_score = score
            loop.checkpointer.save_best()


class KeepCheckpoints(Hook):
    """With `keep_checkpoints`, saves `step-N` at each evaluation and each `checkpoint_every`."""

    @staticmethod
    def is_needed(spec: TrainSpec) -> bool:
        return spec.keep_checkpoints

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        return loop.context.spec.eval_every, loop.context.spec.checkpoint_every

    def after_update(self, loop: LoopState) -> None:
        if loop.new_evaluation or loop.has_crossed(loop.context.spec.checkpoint_every):
            loop.checkpointer.save(f"step-{loop.step}")


class StopAt(_ScoreHook):
    """Finishes the run at the first evaluation that meets `stop_at`.

    Under a curriculum, the env of the settings has to meet it too, or an easy start would end it.
    """

    @staticmethod
    def is_needed(spec: TrainSpec) -> bool:
        return bool(spec.stop_at)

    def after_update(self, loop: LoopState) -> None:
        if evaluation := loop.new_evaluation:
            condition = parse_condition(loop.context.spec.stop_at)
            score = self._new_score(loop, "--stop-at", condition.key)
            if condition.is_met_by(score) and (
                not evaluation.stage or condition.is_met_by(loop.score_aside(condition.key, ()))
            ):
                raise Finished(f"its evaluation met {condition}, with {score:.6g}")


class Report(Hook):
    """Emits the metrics of a new evaluation, and those of training when they are due."""

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        return loop.context.spec.eval_every, loop.meter.report_every

    def after_update(self, loop: LoopState) -> None:
        if evaluation := loop.new_evaluation:
            loop.meter.emit_values(evaluation.values)
        if loop.meter.is_report_due:
            loop.meter.report()


class ReportEnvEngine(Hook):
    """Records what has stepped the envs so far: ten times in a run, and at its end.

    With `compiled`, it also fails a run of which no step compiles.
    """

    def __init__(self) -> None:
        self._reporter, self._has_compiled = EnvEngineReporter(), False
        self._reported_steps = 0

    @staticmethod
    def is_needed(spec: TrainSpec) -> bool:
        return spec.steps_envs

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        spec = loop.context.spec
        return -(-spec.steps // 10), STEPS_TO_COMPILE * (spec.env_engine == COMPILED)

    def after_update(self, loop: LoopState) -> None:
        if loop.has_crossed(self.periods(loop)[0]) and loop.step < loop.context.spec.steps:
            self._report(loop)
        if loop.meter.env_steps_at(loop.step) >= STEPS_TO_COMPILE:
            self._require(loop)

    def before_rollout(self, loop: LoopState) -> None:
        if loop.should_stop():
            self._report(loop)

    def after_break(self, loop: LoopState) -> None:
        spec = loop.context.spec
        # Other processes may be gone, or in the middle of an answer.
        if not (spec.subprocess or spec.env_runners or spec.overlap):
            self._report(loop)

    def after_training(self, loop: LoopState) -> None:
        self._report(loop)
        self._require(loop)

    def _require(self, loop: LoopState) -> None:
        if loop.context.spec.env_engine == COMPILED and not self._has_compiled:
            require_compiled(loop.context.engine_reports())
            self._has_compiled = True

    def _report(self, loop: LoopState) -> None:
        if steps := loop.meter.env_steps_at(loop.context.model.num_timesteps):
            reports = loop.context.engine_reports()
            if doubtful := next((report for report in reports if report.doubtful_steps), None):
                raise Miscompiled(difference_in(doubtful))
            values = self._reporter.report(reports, steps, loop.emit)
            if steps > self._reported_steps:
                loop.meter.emit_values(values)
            self._reported_steps = steps


class SaveLatest(Hook):
    """Saves `latest` every `checkpoint_every` steps, or sooner if those take long."""

    def __init__(self) -> None:
        self._deadline = monotonic() + MAX_UNSAVED_SECONDS

    def periods(self, loop: LoopState) -> tuple[int, ...]:
        return (loop.context.spec.checkpoint_every,)

    def after_update(self, loop: LoopState) -> None:
        spec = loop.context.spec
        if not spec.checkpoint_every or loop.step >= spec.steps:
            return
        if loop.has_crossed(spec.checkpoint_every) or monotonic() > self._deadline:
            loop.checkpointer.save_latest()
            self._deadline = monotonic() + MAX_UNSAVED_SECONDS


class StopOnRequest(Hook):
    """Interrupts the run if it was asked to stop, unless it has no rollout left anyway."""

    def before_rollout(self, loop: LoopState) -> None:
        if loop.should_stop():
            raise Stopped


# In the order in which they run.
HOOKS: tuple[type[Hook], ...] = (
    *(Evaluate, EndCurriculum, SaveBest, KeepCheckpoints, Report, ReportEnvEngine),
    *(StopAt, SaveLatest, StopOnRequest),
)
