"""The engine for several agents: a rollout of all envs, and then an update of each policy."""

from collections import defaultdict

from agentctl.agents.engines.base import LoopCallback
from agentctl.agents.multi_agent.sampler import Sampler
from agentctl.agents.specs.training import TrainSpec


class MultiAgentEngine:
    def __init__(self, spec: TrainSpec, sampler: Sampler) -> None:
        self._spec, self._sampler, self._learners = spec, sampler, sampler.learners

    def learn(self, callback: LoopCallback) -> None:
        sampler, learners, n_envs = self._sampler, self._learners, self._spec.agent.n_envs
        first = learners[0]
        while first.model.num_timesteps < self._spec.steps:
            callback.on_rollout_start()
            if sampler.past.is_due(first.model.num_timesteps):
                self.sync_to_torch()
                sampler.past.add_snapshot()
            for learner in learners:
                learner.start_rollout()
            for _ in range(first.rollout_steps):
                sampler.step()
                for learner in learners:
                    learner.model.num_timesteps += n_envs
                    learner.stepped()
                callback.on_step()
            for learner in learners:
                learner.end_rollout()
            callback.on_rollout_end()
            for learner in learners:
                learner.update()

    def sync_to_torch(self) -> None:
        for learner in self._learners:
            learner.sync_to_torch()

    def logged(self) -> dict[str, float]:
        """Each policy's values, and under SB3's own keys their means."""
        columns: defaultdict[str, list[float]] = defaultdict(list)
        own: dict[str, float] = {}
        for learner in self._learners:
            own |= learner.report()
            for key, value in learner.logged().items():
                columns[key].append(value)
        return {key: sum(values) / len(values) for key, values in columns.items()} | own
