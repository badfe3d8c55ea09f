"""SB3's own `learn` as an engine: as it is, or accelerated under the user's callbacks."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.engines.accelerated.accelerator import Accelerator
from agentctl.agents.engines.accelerated.parts import JobParts
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.idle_rows import IdleRows, idle_rows_of
from agentctl.agents.engines.instrumentation import instrument
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.prioritized.priorities import Priorities
from agentctl.agents.engines.prioritized.stock import prioritize
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.vecnormalize import ReplayScaling
from agentctl.agents.specs.algorithms import ALGORITHMS


class StockEngine:
    """Runs SB3's own `learn`, and measures it by wrapping methods of the model's parts."""

    def __init__(self, context: TrainingContext) -> None:
        self._context, model = context, context.model
        self._idle_rows = idle_rows_of(model, context.envs.venv)
        if ALGORITHMS[context.spec.agent.algo].off_policy:
            ReplayScaling.install(context.envs.pipelines, model)

    def learn(self, callback: LoopCallback) -> None:
        self._prepare_sb3s_code(callback.learner)
        self._learn(callback)

    def sync_to_torch(self) -> None:
        pass

    def logged(self) -> dict[str, float]:
        return {}

    def _prepare_sb3s_code(self, meter: LearnerMeter) -> None:
        model, spec = self._context.model, self._context.spec
        if spec.replay:
            prioritize(model, Priorities(spec, model), meter)
        instrument(model, meter)
        if self._idle_rows:
            self._idle_rows.install()

    def _learn(self, callback: LoopCallback) -> None:
        model, spec = self._context.model, self._context.spec
        own, users = _Sb3Callback(callback, self._idle_rows), self._context.user_callbacks
        collect_rollouts = model.collect_rollouts

        # SB3 tells its callbacks of a rollout only after it has drawn gSDE's noise for it.
        def announce_and_collect(*args: Any, **kwargs: Any) -> Any:
            callback.on_rollout_start()
            return collect_rollouts(*args, **kwargs)

        with internals.replacing_methods(model, {"collect_rollouts": announce_and_collect}):
            # SB3 adds the steps already taken, so its schedules run over the whole plan.
            model.learn(
                spec.steps - model.num_timesteps,
                callback=[own, users] if users.callbacks else own,
                log_interval=None,
                reset_num_timesteps=False,
            )


class AcceleratedEngine(StockEngine):
    """The fast engine under callbacks, which find the model and SB3's loop as in a script."""

    def __init__(
        self,
        context: TrainingContext,
        meter: LearnerMeter,
        threads: int,
        tell: Callable[[str], None],
    ) -> None:
        super().__init__(context)
        self._meter, self._tell = meter, tell
        # Why SB3's code has taken over, if it has.
        self.fallback: str | None = None
        priorities = lru_cache(1)(self._priorities)
        model = context.model
        job = JobParts(
            meter,
            threads,
            lambda: priorities(model.replay_buffer, model.batch_size),
            self._idle_rows,
        )
        self._accelerator = Accelerator(model, job=job)
        self._accelerator.on_fallback = self._on_fallback

    def learn(self, callback: LoopCallback) -> None:
        with self._accelerator as accelerator:
            if reason := accelerator.choice.reason:
                self._on_fallback(reason)
            self._learn(callback)

    def fall_back(self, reason: str) -> None:
        """Leaves the rest of the training to SB3's code, as the run that it resumes did."""
        if not self.fallback:
            self._accelerator.fall_back(reason)

    def _on_fallback(self, reason: str) -> None:
        self.fallback, step = reason, self._context.model.num_timesteps
        self._tell(f"From step {step:,} on, SB3's own code trains: {reason}.")
        self._prepare_sb3s_code(self._meter)

    def _priorities(self, buffer: Any, batch_size: int) -> CompiledPriorities | None:
        """Returns new priorities, which hold for as long as the two arguments do."""
        if not self._context.spec.replay:
            return None
        priorities = CompiledPriorities(self._context.spec, self._context.model)
        priorities.report_to(self._meter)
        return priorities


class _Sb3Callback(BaseCallback):
    def __init__(self, callback: LoopCallback, idle_rows: IdleRows | None) -> None:
        super().__init__()
        self._callback, self._idle_rows = callback, idle_rows

    def _on_step(self) -> bool:
        if self._idle_rows:
            self._idle_rows.stepped()
        self._callback.on_step()
        return True

    def _on_rollout_end(self) -> None:
        self._callback.on_rollout_end()
