"""The stock engine: SB3's own `learn`, watched through a callback."""

from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.engines.base import LoopHooks, TrainingContext
from agentctl.agents.engines.probes import Probes
from agentctl.agents.sb3.vecnormalize import ReplayScaling
from agentctl.agents.specs.algorithms import ALGORITHMS


class StockEngine:
    def __init__(self, context: TrainingContext) -> None:
        self._context = context

    def learn(self, hooks: LoopHooks) -> None:
        model, spec = self._context.model, self._context.spec
        if ALGORITHMS[spec.agent.algo].off_policy:
            ReplayScaling.install(self._context.envs.pipelines, model)
        Probes(model, hooks.learner)
        # SB3 adds the steps already taken, so its schedules run over the whole plan.
        model.learn(
            spec.steps - model.num_timesteps,
            callback=_HooksCallback(hooks),
            log_interval=None,
            reset_num_timesteps=False,
        )

    def publish(self) -> None:
        pass

    def logged(self) -> dict[str, float]:
        return {}


class _HooksCallback(BaseCallback):
    def __init__(self, hooks: LoopHooks) -> None:
        super().__init__()
        self._hooks = hooks

    def _on_rollout_start(self) -> None:
        self._hooks.between_rollouts()

    def _on_step(self) -> bool:
        self._hooks.stepped()
        return True

    def _on_rollout_end(self) -> None:
        self._hooks.rollout_ended()
