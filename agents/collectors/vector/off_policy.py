"""Collects the transitions of DQN, SAC and TD3 into their replay buffer."""

from agentctl.agents.collectors.vector.base import VectorCollector
from agentctl.agents.collectors.vector.stepping import VecEnvStepper
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.buffers.replay import Batch, PlainReplay, Sb3Replay, Transitions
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
        self.learners = [self._learner]
        self._learner.act_on(now, self.inference)
        self._counts_episodes = model.train_freq.unit.value == "episode"
        ReplayScaling.install(self.envs.pipelines, model)
        is_plain = PlainReplay.suits(model) and not self.idle_rows
        self.make_stepper(now.observations, now.rewards, may_be_direct=is_plain)
        self._replay: PlainReplay | Sb3Replay
        if is_plain:
            self._replay = PlainReplay(model, observations, batch, now)
        else:
            stepper = self.stepper
            assert isinstance(stepper, VecEnvStepper)
            self._replay = Sb3Replay(model, observations, batch, now, lambda: stepper.results)

    def start(self, meter: LearnerMeter) -> None:
        super().start(meter)
        self._replay.report_to(meter)
        if self._learner.priorities:
            self._learner.priorities.report_to(meter)

    def collect(self, callback: LoopCallback) -> None:
        model, learner, replay, stepper = self.model, self._learner, self._replay, self.stepper
        steps = episodes = 0
        if stepper.start_rollout():
            replay.start_rollout()
        while (episodes if self._counts_episodes else steps) < model.train_freq.frequency:
            actions = learner.choose_actions(steps)
            ends = stepper.step(actions)
            model.num_timesteps += model.n_envs
            callback.on_step()
            if self.user_callbacks:
                ends = self.step_user_callbacks(actions.copy())
            replay.add(ends)
            learner.stepped([end.env for end in ends] if ends else ())
            steps += 1
            episodes += len(ends)
        if episodes:
            internals.count_episodes(model, episodes)
        learner.take(replay, steps * model.n_envs)
        stepper.end_rollout()
