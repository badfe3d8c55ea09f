"""Off-policy experience of one policy: how its agents explore, and their n-step transitions."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.collectors.seats.envs import TRUNCATED, AgentStep
from agentctl.agents.collectors.seats.matches import Seat
from agentctl.agents.collectors.seats.replay import AgentReplay, Transition
from agentctl.agents.collectors.seats.trainee import Trainee
from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.learners.off_policy import (
    OffPolicyLearner,
    with_noise,
)
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.envs.state.plain_state import Tree, capture, put_back
from agentctl.agents.metrics.reducers import Timer


@dataclass
class Rows:
    """What the seats that may act at once see, and room for their actions."""

    observations: np.ndarray
    actions: np.ndarray


class OffPolicyTrainee(Trainee):
    """A trainee that fills a replay buffer. A subclass acts, and tells `decided` of each action."""

    learner: OffPolicyLearner

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        spec, model, metrics = self.spec, self.model, self.totals.metrics
        kind = FAST_ALGORITHMS[spec.agent.algo]
        assert issubclass(kind, OffPolicyLearner)
        self.rollout_steps = model.train_freq.frequency
        priorities = CompiledPriorities(spec, model) if spec.replay else None
        if priorities:
            priorities.time_in(metrics)
        self._replay = AgentReplay(self.parts, self.observations, metrics, priorities)
        self.learner = kind(model, spec.steps, self._replay.batch)
        self._now = zeros(self.width, self.observations.width)
        self._now_views = self.observations.views(self._now)
        # Each seat's last decisions, which have seen fewer than `n_steps` outcomes.
        self._open: dict[Seat, list[Transition]] = {seat: [] for seat in self.seats}
        # Each seat's episode, by a number that no other in the buffer has.
        self._episodes: dict[Seat, int] = {}
        self._next_episode = self._replay.next_episode()
        self._added = 0

    def decided(self, seat: Seat, action: Any) -> None:
        """Opens a transition with the seat's action, in the form that the buffer holds."""
        if seat not in self._episodes:
            self._episodes[seat] = self._next_episode
            self._next_episode += 1
        self._open[seat].append(Transition(seat.observation, action))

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

    def cut_off(self, seat: Seat) -> None:
        *earlier, _ = self._open[seat]
        self._open[seat], episode = [], self._episodes.pop(seat)
        last = AgentStep(seat.agent, seat.observation, seat.mask, 0.0, {}, TRUNCATED)
        for transition in earlier:
            self._replay.add(transition, last, episode)
        self._added += len(earlier)

    def start_rollout(self) -> None:
        self._added = 0

    def stepped(self) -> None:
        self.learner.stepped(())

    def end_rollout(self) -> None:
        self.learner.take(self, self._added)

    def sample(self) -> None:
        began = perf_counter()
        self._replay.sample(self._added)
        self.batches_built(self.model.batch_size, perf_counter() - began)

    def report(self) -> dict[str, float]:
        priorities = self.learner.priorities
        own = self.as_own(priorities.report()) if priorities else {}
        return super().report() | self._replay.meter.report() | own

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


class DiscreteTrainee(OffPolicyTrainee):
    """Epsilon-greedy play. It acts, explores and bootstraps among the legal actions alone."""

    learner: Dqn

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        model = self.model
        self.learner.target_period = max(model.target_update_interval // self.spec.agent.n_envs, 1)
        self._masks = zeros(self.width, int(model.action_space.n))
        with Program() as self._act:
            self._greedy = self.learner.record_acting(self._now, self._masks)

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
            self.decided(seat, int(seat.action))


class ContinuousTrainee(OffPolicyTrainee):
    """Play with the learner's own exploration. Each seat has an action noise of its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        actions = zeros(self.width, *self.model.action_space.shape)
        # The collector times the inference of all players together.
        self.learner.act_on(Rows(self._now, actions), Timer())
        self._noises = {seat: deepcopy(self.model.action_noise) for seat in self.seats}
        self._no_masks, self._calls = zeros(self.width, 0), 0

    def start_rollout(self) -> None:
        super().start_rollout()
        self._calls = 0

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        rows = self.fill_batch(seats, self._now, self._now_views, self._no_masks)
        proposed = self.learner.propose_actions(self._calls)[rows]
        self._calls += 1
        for seat, action in zip(seats, proposed, strict=True):
            scaled = with_noise(action, self._noises[seat])
            seat.action = self.model.policy.unscale_action(scaled)
            self.decided(seat, scaled.ravel())

    def add_transition(self, seat: Seat, step: AgentStep) -> None:
        super().add_transition(seat, step)
        if step.ended_by and (noise := self._noises[seat]):
            noise.reset()

    def cut_off(self, seat: Seat) -> None:
        super().cut_off(seat)
        if noise := self._noises[seat]:
            noise.reset()

    def state(self) -> Tree:
        # Only Ornstein-Uhlenbeck noise has a memory. The space draws the warm-up's actions.
        memories = [getattr(noise, "noise_prev", None) for noise in self._noises.values()]
        return [super().state(), capture(memories), capture(self.model.action_space)]

    def load_state(self, state: Tree) -> None:
        transitions, memories, space = state
        super().load_state(transitions)
        put_back(space, self.model.action_space)
        for noise, memory in zip(self._noises.values(), put_back(memories), strict=True):
            if memory is not None:
                noise.noise_prev = memory
