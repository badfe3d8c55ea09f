"""Collects the transitions of DQN, SAC and TD3 into their replay buffer."""

import numpy as np

from agentctl.agents.collectors.vector.base import VectorCollector
from agentctl.agents.collectors.vector.stepping import VecEnvStepper
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.buffers.replay import (
    Batch,
    EpisodeEnd,
    Transitions,
    has_plain_buffer,
)
from agentctl.agents.engines.fast.buffers.replay_samplers import replay_sampler
from agentctl.agents.engines.fast.buffers.replay_writers import (
    CompiledReplayWriter,
    ReplayWriter,
    Sb3ReplayWriter,
    UnscaledReplayWriter,
)
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.vecnormalize import ReplayScaling


class OffPolicyCollector(VectorCollector):
    """Steps the envs for one `train_freq` at a time, as the learner explores."""

    def __init__(self, context: TrainingContext, kind: type[OffPolicyLearner]) -> None:
        super().__init__(context)
        model, spec = self.model, context.spec
        observations = Observations(model.observation_space)
        priorities = CompiledPriorities(spec, model) if spec.replay else None
        batch, now = Batch(model, observations, priorities), Transitions(model, observations)
        self._learner = kind(model, spec.steps, batch)
        self.learners, self._now = [self._learner], now
        # Only on runners. Without those, callbacks get SB3's own loop.
        self._users = context.user_callbacks if context.user_callbacks.callbacks else None
        self._learner.act_on(now, self.inference)
        self._counts_episodes = model.train_freq.unit.value == "episode"
        ReplayScaling.install(self.envs.pipelines, model)
        is_plain = has_plain_buffer(model) and not self.idle_rows
        self.make_stepper(now.observations, now.rewards, may_be_direct=is_plain and not self._users)
        self._writer = self._make_writer(is_plain=is_plain)
        self._sampler = replay_sampler(model, batch)

    def start(self, meter: LearnerMeter) -> None:
        super().start(meter)
        self._writer.report_to(meter)
        self._sampler.report_to(meter)
        if self._learner.priorities:
            self._learner.priorities.report_to(meter)

    def collect(self, callback: LoopCallback) -> None:
        model, learner, writer, stepper = self.model, self._learner, self._writer, self.stepper
        steps = episodes = 0
        if stepper.start_rollout():
            writer.start_rollout()
        while (episodes if self._counts_episodes else steps) < model.train_freq.frequency:
            actions = learner.choose_actions(steps)
            ends = stepper.step(actions)
            model.num_timesteps += model.n_envs
            callback.on_step()
            if self._users:
                ends = self._call_back(actions, steps + 1, episodes)
            writer.add(ends)
            learner.stepped([end.env for end in ends] if ends else ())
            steps += 1
            episodes += len(ends)
        if episodes:
            internals.count_episodes(model, episodes)
        learner.take(self._sampler, steps * model.n_envs)
        stepper.end_rollout()
        writer.end_rollout()

    def _make_writer(self, *, is_plain: bool) -> ReplayWriter:
        model, now, stepper = self.model, self._now, self.stepper
        if scaling := stepper.scaling:
            given = scaling.given.reshape(now.observations.shape)
            return UnscaledReplayWriter(
                model, actions=now.actions, rewards=scaling.env_rewards, observations=given
            )
        if is_plain and not model.get_vec_normalize_env():
            return CompiledReplayWriter(
                model, actions=now.actions, rewards=now.rewards, observations=now.observations
            )
        assert isinstance(stepper, VecEnvStepper)
        return Sb3ReplayWriter(model, now, lambda: stepper.results)

    def _call_back(self, actions: np.ndarray, steps: int, episodes: int) -> list[EpisodeEnd]:
        """Shows callbacks the last step as SB3's local variables, and takes up their edits."""
        assert self._users and isinstance(self.stepper, VecEnvStepper)
        model, buffer_actions = self.model, self._now.actions.copy()
        new_obs, rewards, dones, infos = self.stepper.results
        self._users.update_locals(
            {
                "self": model,
                "env": model.env,
                "replay_buffer": model.replay_buffer,
                "num_collected_steps": steps,
                "num_collected_episodes": episodes,
                "actions": buffer_actions if actions is self._now.actions else actions,
                "buffer_actions": buffer_actions,
                "new_obs": new_obs,
                "rewards": rewards,
                "dones": dones,
                "infos": infos,
            }
        )
        self._users.on_step()
        self._now.actions[...] = buffer_actions
        internals.update_info_buffer(model, infos, dones)
        return self.stepper.read_results()
