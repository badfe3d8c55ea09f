"""DQN for one policy. It acts, explores and bootstraps among the legal actions alone."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.collectors.seats.envs import AgentStep
from agentctl.agents.collectors.seats.matches import Seat
from agentctl.agents.collectors.seats.replay import AgentReplay, Transition
from agentctl.agents.collectors.seats.trainee import Trainee
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.envs.plain_state import Tree, capture, put_back
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.specs.training import TrainSpec


class OffPolicyTrainee(Trainee):
    learner: Dqn

    def __init__(
        self,
        spec: TrainSpec,
        parts: PolicyParts,
        metrics: MetricsLogger,
        totals: LearnerMeter,
        *,
        is_parallel: bool,
    ) -> None:
        super().__init__(spec, parts, metrics, totals, is_parallel=is_parallel)
        model = self.model
        self.rollout_steps = model.train_freq.frequency
        self._replay = replay = AgentReplay(parts, self.observations, metrics)
        replay.batch.next_masks = replay.next_masks
        self.learner = Dqn(model, spec.steps, replay.batch)
        self.learner.target_period = max(model.target_update_interval // spec.agent.n_envs, 1)
        self._now = zeros(self.width, self.observations.width)
        self._now_views = self.observations.views(self._now)
        self._masks = zeros(self.width, int(model.action_space.n))
        with Program() as self._act:
            self._greedy = self.learner.record_acting(self._now, self._masks)
        # Each seat's last decisions, which have seen fewer than `n_steps` outcomes.
        self._open: dict[Seat, list[Transition]] = {seat: [] for seat in self.seats}
        # Each seat's episode, by a number that no other in the buffer has.
        self._episodes: dict[Seat, int] = {}
        self._next_episode = replay.next_episode()
        self._added = 0

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        model, rows = self.model, self.fill_batch(seats, self._now, self._now_views, self._masks)
        rate = 1.0 if model.num_timesteps < model.learning_starts else model.exploration_rate
        if rate < 1:
            self._act.run()
        for seat, row in zip(seats, rows, strict=True):
            seat.action = self._greedy[row]
            if generator.random() < rate:
                legal = self._masks[row].nonzero()[0]
                seat.action = legal[generator.integers(len(legal))]
            if seat not in self._episodes:
                self._episodes[seat] = self._next_episode
                self._next_episode += 1
            self._open[seat].append(Transition(seat.observation, int(seat.action)))

    def add_transition(self, seat: Seat, step: AgentStep) -> None:
        self.check_finite(step)
        waiting, episode = self._open[seat], self._episodes[seat]
        for transition in waiting:
            transition.add(step.reward, self.model.gamma)
        while waiting and (step.ended_by or waiting[0].steps == self.model.n_steps):
            self._replay.add(waiting.pop(0), step, episode)
            self._added += 1
        if step.ended_by:
            del self._episodes[seat]

    def start_rollout(self) -> None:
        self._added = 0

    def stepped(self) -> None:
        self.learner.stepped(())

    def end_rollout(self) -> None:
        self.learner.take(self, self._added)

    def sample(self) -> None:
        began = perf_counter()
        self._replay.sample()
        self.batches_built(self.model.batch_size, perf_counter() - began)

    def report(self) -> dict[str, float]:
        return super().report() | self._replay.meter.report()

    def state(self) -> Tree:
        seats: list[Any] = [
            [self._episodes.get(seat), [vars(transition) for transition in self._open[seat]]]
            for seat in self.seats
        ]
        return capture([self._next_episode, seats])

    def load_state(self, state: Tree) -> None:
        self._next_episode, seats = put_back(state)
        for seat, (episode, transitions) in zip(self.seats, seats, strict=True):
            self._open[seat] = [Transition(**fields) for fields in transitions]
            if episode is not None:
                self._episodes[seat] = episode
