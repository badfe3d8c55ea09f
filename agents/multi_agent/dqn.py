"""DQN for one policy. It acts, explores and bootstraps among the legal actions alone."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.algorithms.dqn import QLearning
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import argmax
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.envs.plain_state import Tree, capture, put_back
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.multi_agent.envs import AgentStep
from agentctl.agents.multi_agent.learner import Learner
from agentctl.agents.multi_agent.matches import Seat
from agentctl.agents.multi_agent.replay import AgentReplay, Transition
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.specs.training import TrainSpec


class DqnLearner(Learner):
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
        self._learning = QLearning(model, self.observations, replay.batch, replay.next_masks)
        self._target_period = max(model.target_update_interval // spec.agent.n_envs, 1)
        self._now = zeros(self.width, self.observations.width)
        self._now_views = self.observations.views(self._now)
        self._masks = zeros(self.width, int(model.action_space.n))
        self._greedy = np.zeros(self.width, np.int64)
        with Program() as self._act:
            values = self._learning.values(self._now)
            apply_masks(values, self._masks)
            argmax(self._greedy, values)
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
        model = self.model
        if internals.count_call(model) % self._target_period == 0:
            self._learning.update_target.run()
            self.totals.target_updated()
        model.exploration_rate = model.exploration_schedule(
            1 - model.num_timesteps / self.spec.steps
        )

    def update(self) -> None:
        model, learning = self.model, self._learning
        updates = model.gradient_steps if model.gradient_steps >= 0 else self._added
        if not (
            updates and model.replay_buffer.size() and model.num_timesteps > model.learning_starts
        ):
            return
        internals.update_progress_remaining(model, self.spec.steps)
        learning.optimizer.learning_rate = model.lr_schedule(internals.progress_remaining(model))
        learning.losses.restart()
        for _ in range(updates):
            internals.count_update(model)
            began = perf_counter()
            self._replay.sample()
            self.batches_built(model.batch_size, perf_counter() - began)
            learning.gradient_step.run()
            self.gradients_applied(model.batch_size)

    def sync_to_torch(self) -> None:
        self._learning.optimizer.sync_to_torch()
        self._learning.target_parameters.sync_to_torch()

    def logged(self) -> dict[str, float]:
        if values := self._learning.losses.means():
            values["learning_rate"] = self._learning.optimizer.learning_rate
            values["n_updates"] = internals.n_updates(self.model)
        logged = {f"train/{key}": value for key, value in values.items()}
        return logged | {"rollout/exploration_rate": self.model.exploration_rate}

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
