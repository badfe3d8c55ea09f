"""The stock engine: SB3's own `learn`, watched through a callback."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.idle_rows import IdleRows, idle_rows_of
from agentctl.agents.engines.instrumentation import instrument
from agentctl.agents.engines.prioritized.priorities import Priorities
from agentctl.agents.engines.prioritized.stock import prioritize
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.vecnormalize import ReplayScaling
from agentctl.agents.specs.algorithms import ALGORITHMS


class StockEngine:
    def __init__(self, context: TrainingContext) -> None:
        self._context = context

    def learn(self, callback: LoopCallback) -> None:
        model, spec = self._context.model, self._context.spec
        if ALGORITHMS[spec.agent.algo].off_policy:
            ReplayScaling.install(self._context.envs.pipelines, model)
        if spec.replay:
            prioritize(model, Priorities(spec, model), callback.learner)
        instrument(model, callback.learner)
        if idle_rows := idle_rows_of(model, self._context.envs.venv):
            idle_rows.install()
        own, users = _Sb3Callback(callback, idle_rows), self._context.user_callbacks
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

    def sync_to_torch(self) -> None:
        pass

    def logged(self) -> dict[str, float]:
        return {}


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
