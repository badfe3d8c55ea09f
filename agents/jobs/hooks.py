"""All that happens around the updates: reports, periodic evaluation, checkpoints and stopping.

It all happens between an update and the next rollout, where weights and step count agree.
"""

import math
import statistics
from pathlib import Path
from time import monotonic

import numpy as np

from agentctl.agents.engines.base import Engine, TrainingContext
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.errors import Diverged, SpecError, Stopped
from agentctl.agents.events import CheckpointSaved, Emit, EpisodeEnded, Notice, ShouldStop
from agentctl.agents.jobs.evaluation import EvaluationJob, TrainedAgent
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.episodes import EpisodeMetrics
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import MANIFEST, weights_digest, write_checkpoint
from agentctl.agents.sb3.spaces import describe_both
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.evaluation import PERIODIC_EVALUATION_SEED

# How long a stop waits for the rollout to end, before it gives up that rollout's steps.
STOP_GRACE_SECONDS = 2.0
MAX_UNSAVED_SECONDS = 600.0


class TrainingHooks:
    def __init__(
        self,
        context: TrainingContext,
        engine: Engine,
        folder: Path,
        emit: Emit,
        should_stop: ShouldStop,
    ) -> None:
        self._engine = engine
        self._spec, self._model = context.spec, context.model
        self._envs, self._metrics = context.envs, context.metrics
        self._folder, self._emit, self._should_stop = folder, emit, should_stop
        self.learner = LearnerMeter(self._model, self._envs.pipelines, self._metrics)
        self._meter = LoopMeter(self._model, self._metrics, self._spec.steps, emit, self._values)
        self._is_sampling = self._is_updating = False
        self._stop_deadline = math.inf
        self._best_reward = -math.inf
        self._settled_step: int = self._model.num_timesteps
        self._settled_episodes = 0
        self._first_update_count: int = internals.n_updates(self._model)
        self._latest_step: int | None = None
        self._save_deadline = monotonic() + MAX_UNSAVED_SECONDS

    def supervise(self) -> None:
        try:
            self._engine.learn(self)
            self._after_update()
            has_sampled = self._settled_step > self._meter.first_step
            if has_sampled and internals.n_updates(self._model) == self._first_update_count:
                self._emit(Notice("No update was made: the run ended before learning_starts."))
            # `latest` follows along, so that no stale weights or buffer stay on the disk.
            self._save("final", *(["latest"] if self._latest_step is not None else []))
        except Stopped:
            self._save_latest()
            raise
        except Exception:
            # An env that raised has not harmed the weights, unless it fed them NaN first.
            has_trained = self._settled_step > self._meter.first_step
            if not self._is_updating and has_trained and self._is_sound():
                self._save_latest()
            raise
        finally:
            if self._is_sampling:
                self._meter.rollout_ended()
            self._meter.finish()

    def between_rollouts(self) -> None:
        self._after_update()
        if self._should_stop():
            raise Stopped
        self._is_sampling = True
        self._meter.rollout_began()

    def stepped(self) -> None:
        self._meter.stepped(self._envs.ended)
        if self._should_stop():
            self._stop_deadline = min(self._stop_deadline, monotonic() + STOP_GRACE_SECONDS)
            if monotonic() >= self._stop_deadline:
                raise Stopped

    def rollout_ended(self) -> None:
        self._is_sampling, self._is_updating = False, True
        self._meter.rollout_ended()

    def _values(self) -> dict[str, float]:
        return self.learner.report() | self._engine.logged()

    def _after_update(self) -> None:
        self._is_updating = False
        spec, step, before = self._spec, self._model.num_timesteps, self._settled_step
        if step == before:
            return
        self._meter.update_ended()
        self._settled_step, self._settled_episodes = step, self._meter.episode_count
        if spec.eval_every and step // spec.eval_every > before // spec.eval_every:
            self._meter.emit_values(self._evaluate())
        if self._meter.is_report_due:
            self._meter.report()
        if spec.checkpoint_every and step < spec.steps:
            has_crossed = step // spec.checkpoint_every > before // spec.checkpoint_every
            if has_crossed or monotonic() > self._save_deadline:
                self._save_latest()

    def _evaluate(self) -> dict[str, float]:
        self._require_sound()
        pipelines = self._envs.pipelines
        with self._metrics.log_time(keys.EVALUATION):
            with self._metrics.log_time("timers/synch_eval_env_connectors"):
                connector_state = pipelines.state()
            trained = TrainedAgent(
                self._model.policy.state_dict(),
                connector_state,
                getattr(self._model, "exploration_rate", None),
                describe_both(pipelines.observation_space, pipelines.action_space),
            )
            try:
                job = EvaluationJob(self._spec.evaluation(PERIODIC_EVALUATION_SEED), trained)
            except SpecError as error:
                hint = "If the env cannot exist beside the one in training, use --eval-every 0."
                raise SpecError(f"{str(error).rstrip('.')}. {hint}") from error
            try:
                episodes = list(job.episodes(self._should_stop))
            finally:
                job.close()

        # A logger of its own, or its counts would be reported as 0 between evaluations.
        metrics = MetricsLogger()
        described = EpisodeMetrics(metrics, "evaluation/env_runners")
        for episode in episodes:
            described.add(episode)
            self._emit(EpisodeEnded(self._settled_step, *episode[:4], periodic=True))
        rewards = [episode.reward for episode in episodes]
        # On a tie the later weights win. NaN never does.
        if all(map(math.isfinite, rewards)) and statistics.fmean(rewards) >= self._best_reward:
            self._best_reward = statistics.fmean(rewards)
            self._save("best")
        return {k: v for k, v in metrics.reduce().items() if not k.endswith("_lifetime")}

    def _is_sound(self) -> bool:
        """Every use of the model's weights asks this first, so they are fetched here."""
        self._engine.publish()
        arrays = [each.detach().cpu().numpy() for each in self._model.policy.parameters()]
        arrays += self._envs.pipelines.state().values()
        return not any(each.dtype.kind == "f" and np.isnan(each).any() for each in arrays)

    def _require_sound(self) -> None:
        """Some algorithms train on with NaN weights, and would replace good checkpoints."""
        if not self._is_sound():
            raise Diverged(
                f"the model holds NaN by step {self._settled_step:,}. Look for NaN in the env's "
                "observations and rewards, or lower the learning rate."
            )

    def _save_latest(self) -> None:
        if self._latest_step != self._settled_step:
            self._save("latest", with_buffer=ALGORITHMS[self._spec.agent.algo].off_policy)
            self._latest_step = self._settled_step
        self._save_deadline = monotonic() + MAX_UNSAVED_SECONDS

    def _save(self, *names: str, with_buffer: bool = False) -> None:
        self._require_sound()
        step, sampled = self._settled_step, self._model.num_timesteps
        folder = self._folder / "checkpoints" / f"{names[0]}-{step}"
        with self._metrics.log_time(keys.CHECKPOINT):
            # The steps of an abandoned rollout are not behind these weights.
            self._model.num_timesteps = step
            try:
                self._meter.count_steps()
                files = write_checkpoint(
                    folder,
                    self._model,
                    self._envs.pipelines,
                    self._metrics.state(),
                    with_buffer=with_buffer,
                )
            finally:
                self._model.num_timesteps = sampled
        own = step - self._meter.first_step, self._settled_episodes
        hashes = files[MANIFEST][0], weights_digest(self._model.policy.state_dict())
        self._emit(CheckpointSaved(names, step, *own, folder, *hashes, files))
