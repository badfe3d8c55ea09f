"""The stock engine: SB3's own `learn`, watched through a callback."""

from stable_baselines3.common.callbacks import BaseCallback

from agentctl.agents.algorithms import ALGORITHMS
from agentctl.agents.connectors.vecnormalize import ReplayScaling
from agentctl.agents.metrics.probes import Probes
from agentctl.agents.supervisor import Supervisor, Trainee


class StockEngine:
    def __init__(self, trainee: Trainee) -> None:
        self._trainee = trainee

    def learn(self, supervisor: Supervisor) -> None:
        model, spec = self._trainee.model, self._trainee.spec
        if ALGORITHMS[spec.agent.algo].off_policy:
            ReplayScaling.install(self._trainee.envs.pipelines, model)
        Probes(model, supervisor.learner)
        # SB3 adds the steps already taken, so its schedules run over the whole plan.
        model.learn(
            spec.steps - model.num_timesteps,
            callback=_Supervision(supervisor),
            log_interval=None,
            reset_num_timesteps=False,
        )

    def publish(self) -> None:
        pass

    def logged(self) -> dict[str, float]:
        return {}


class _Supervision(BaseCallback):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor

    def _on_rollout_start(self) -> None:
        self._supervisor.between_rollouts()

    def _on_step(self) -> bool:
        self._supervisor.stepped()
        return True

    def _on_rollout_end(self) -> None:
        self._supervisor.rollout_ended()
