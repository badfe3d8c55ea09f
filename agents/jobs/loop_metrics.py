"""Measures the loop that every algorithm shares: sample a rollout, then update."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from agentctl.agents.events import (
    Emit,
    EpisodeEnded,
    EpisodesEnded,
    MetricsReported,
    Notice,
    Outcome,
    Outcomes,
    Progress,
)
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.episodes import EpisodeMetrics
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.logged_values import LoggedValues

MAX_REPORTS = 500
PROGRESS_SECONDS = 0.2


class LoopMeter:
    """Times and counts the loop, and emits its episodes, progress and metrics.

    Call `rollout_began`, `stepped`, `rollout_ended` and `update_ended`, in turn.
    """

    def __init__(
        self,
        model: Any,
        metrics: MetricsLogger,
        total_steps: int,
        emit: Emit,
        more_values: Callable[[], dict[str, float]] = dict,
        *,
        steps_envs: bool = True,
    ) -> None:
        """Unless it `steps_envs`, a step is an update, and nothing is logged about sampling."""
        self._steps_envs, of_envs = steps_envs, metrics if steps_envs else MetricsLogger()
        self._began = perf_counter()
        metrics.restart_clock()
        self._more_values = more_values
        self.episode_count = 0
        self.first_step: int = model.num_timesteps
        self._model = model
        self._metrics = metrics
        self._total_steps = total_steps
        self._emit = emit
        self.report_every = -(-total_steps // MAX_REPORTS)
        self._reported_step = self._counted_step = self.first_step
        self._next_progress = 0.0
        self._update_ended = self._began
        self._update_count = internals.n_updates(model)
        self._rollout_began = self._rollout_ended = self._recorded_before = 0.0
        self._beside_seconds = 0.0

        # SB3 itself would dump an update's values a rollout later, or never.
        self._logged = LoggedValues(model.logger, self._emit_dumped)
        self._episodes = EpisodeMetrics(of_envs, "env_runners", keys.EPISODE_WINDOW)
        self._steps = Counter(of_envs, "env_runners/num_env_steps_sampled", throughput=True)
        self._weights_version = of_envs.lifetime_sum("env_runners/weights_seq_no")
        self._sampling, self._sample = of_envs.timer(keys.SAMPLING), of_envs.timer(keys.SAMPLE)
        self._between_sampling = of_envs.timer("env_runners/time_between_sampling")
        self._update = metrics.timer(keys.UPDATE)
        self._training_step = metrics.timer(keys.TRAINING_STEP)
        self._iteration = metrics.timer("timers/training_iteration")
        self._recording = metrics.timer(keys.RECORDING)

    def rollout_began(self) -> None:
        now = perf_counter()
        if self._rollout_began:
            self._between_sampling.add(now - self._rollout_ended)
        self._rollout_began, self._recorded_before = now, self._recording.seconds
        self._beside_seconds = 0.0

    def stepped(self, ended: list[Outcome] | list[Outcome | Outcomes]) -> None:
        """Records the episodes in `ended` and empties it. Emits progress when that is due."""
        now = perf_counter()
        if not ended and now < self._next_progress:
            return
        step = self._model.num_timesteps
        for episode in ended:
            if isinstance(episode, Outcomes):
                self._episodes.add_all(episode)
                self._emit(EpisodesEnded(step, episode.rewards, episode.lengths, episode.ended_by))
                self.episode_count += len(episode.rewards)
                continue
            self._episodes.add(episode)
            self._emit(EpisodeEnded.at(step, episode))
            self.episode_count += 1
            for text in self._episodes.measures.early_warnings():
                self._emit(Notice(text))
        ended.clear()
        if now >= self._next_progress:
            self._next_progress = now + PROGRESS_SECONDS
            self._emit_progress()
        self._recording.add(perf_counter() - now)

    def updated_beside(self, seconds: float) -> None:
        """Counts so much of this rollout's time as that of an update."""
        self._beside_seconds = seconds

    def rollout_ended(self) -> None:
        self._rollout_ended = now = perf_counter()
        recording = self._recording.seconds - self._recorded_before
        seconds = now - self._rollout_began - recording - self._beside_seconds
        self._sampling.add(seconds)
        self._sample.add(seconds)

    def update_ended(self) -> None:
        now = perf_counter()
        self._training_step.add(now - self._rollout_began)
        self._iteration.add(now - self._update_ended)
        self._update_ended = now
        # An off-policy algorithm makes no update while it fills its buffer.
        if (update_count := internals.n_updates(self._model)) != self._update_count:
            self._update_count = update_count
            self._update.add(now - self._rollout_ended + self._beside_seconds)
            self._weights_version.in_period += 1

    @property
    def is_report_due(self) -> bool:
        step: int = self._model.num_timesteps
        return bool(step // self.report_every > self._reported_step // self.report_every)

    def env_steps_at(self, step: int) -> int:
        """How many of them this job had taken by a step of its plan."""
        return step - self.first_step if self._steps_envs else 0

    def count_steps(self) -> None:
        self._steps.add(self._model.num_timesteps - self._counted_step)
        self._counted_step = self._model.num_timesteps

    def report(self) -> None:
        began = perf_counter()
        self.count_steps()
        self._reported_step = self._model.num_timesteps
        values = self._more_values() | self._metrics.reduce() | self._logged.take()
        self.emit_values(values)
        self._recording.add(perf_counter() - began)

    def emit_values(self, values: dict[str, float]) -> None:
        timers = self._metrics.timer_totals() | {keys.WALL: (perf_counter() - self._began, 1)}
        self._emit(MetricsReported(self._model.num_timesteps, values, timers))

    def finish(self) -> None:
        """Reports what is left, and the timers' last totals."""
        if self._model.num_timesteps > self._reported_step:
            self.report()
        self.emit_values(self._logged.take(with_updates=False))
        self._logged.close()
        if skipped := list(self._logged.skipped):
            self._emit(Notice(f"Not recorded, since not numbers: {', '.join(skipped[:5])}."))
        for text in self._episodes.measures.last_warnings():
            self._emit(Notice(text))
        self._emit_progress()

    def _emit_progress(self) -> None:
        step = self._model.num_timesteps
        updates = None if self._steps_envs else step - self.first_step
        recent = self._episodes.mean_return, self._episodes.measures.success_rate
        self._emit(Progress(step, self._total_steps, self.env_steps_at(step), *recent, updates))

    def _emit_dumped(self) -> None:
        if values := self._logged.take(with_updates=False):
            self.emit_values(values)
