"""On-policy experience of one policy: a row for each decision of its agents, and its advantage.

In a turn-based game, a rollout can end before an agent has seen what came of its last move. That
row waits for the next rollout, with the probability that its action had when it was taken.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.collectors.seats.envs import TERMINATED, AgentStep
from agentctl.agents.collectors.seats.matches import Seat
from agentctl.agents.collectors.seats.trainee import Trainee, write_observation
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import compute_gae, explained_variance
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.envs.state.plain_state import Tree, capture, put_back

# What a row is to its agent's trajectory. The last kind is only valued, and not trained on.
GOES_ON, TERMINAL, BOOTSTRAP = range(3)


class OnPolicyTrainee(Trainee):
    learner: OnPolicyLearner

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        model, kind = self.model, FAST_ALGORITHMS[self.spec.agent.algo]
        assert issubclass(kind, OnPolicyLearner)
        self.rollout_steps = model.n_steps
        # Each decision, also one that has waited, can bring a last observation to be valued.
        capacity = 2 * (model.n_steps * self.width + len(self.seats))
        self.learner = kind(model, self.spec.steps, capacity)
        self.networks = networks = self.learner.networks
        self._now = networks.steps(self.width)
        self._now_views = self.observations.views(self._now.observations)
        self._views = self.observations.views(networks.rollout.observations)
        with Program() as self._act:
            self._env_actions = networks.sample(self._now)
        # For each seat: the row, the reward and the kind of each step so far, and the row of the
        # decision whose outcome is yet to come.
        self._trajectories: dict[Seat, list[tuple[int, float, int]]] = {s: [] for s in self.seats}
        self._open: dict[Seat, int] = {}
        self._count = self._waited = self._calls = 0

    def start_rollout(self) -> None:
        self._calls = 0
        self.networks.distribution.draw_noise()

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        networks, now, first = self.networks, self._now, self._count
        rows = self.fill_batch(seats, now.observations, self._now_views, now.masks)
        every = networks.distribution.redraw_every
        if every > 0 and self._calls % every == 0:
            networks.distribution.draw_noise()
        networks.start[0] = self._calls * self.width
        for seat, row in zip(seats, rows, strict=True) if networks.has_memory else ():
            now.memory[row] = 0 if seat.memory is None else seat.memory
        self._act.run()
        for seat, row in zip(seats, rows, strict=True) if networks.has_memory else ():
            seat.memory = networks.next_memory[row].copy()
        self._calls, self._count = self._calls + 1, first + len(rows)
        networks.rollout.rows[first : self._count] = now.rows[rows]
        actions, policy = self._env_actions[rows], self.model.policy
        actions = policy.unscale_action(actions) if policy.squash_output else actions
        for index, seat in enumerate(seats):
            seat.action, self._open[seat] = actions[index], first + index

    def add_transition(self, seat: Seat, step: AgentStep) -> None:
        self.check_finite(step)
        kind = TERMINAL if step.ended_by == TERMINATED else GOES_ON
        self._trajectories[seat].append((self._open.pop(seat), step.reward, kind))
        if step.ended_by and kind == GOES_ON:
            self._trajectories[seat].append((self._add_row(seat, step.observation), 0.0, BOOTSTRAP))

    def cut_off(self, seat: Seat) -> None:
        self._trajectories[seat].append((self._open.pop(seat), 0.0, BOOTSTRAP))

    def end_rollout(self) -> None:
        steps: list[tuple[int, float, int]] = []
        self.learner.first_rows = np.array(
            [own[0][0] for own in self._trajectories.values() if own], int
        )
        for seat, trajectory in self._trajectories.items():
            if trajectory and trajectory[-1][2] == GOES_ON:
                row = (
                    self._open[seat]
                    if seat in self._open
                    else self._add_row(seat, seat.observation)
                )
                trajectory.append((row, 0.0, BOOTSTRAP))
            steps += trajectory
            trajectory.clear()
        began, log_probs = perf_counter(), self.networks.rollout.log_probs
        when_taken = log_probs[: self._waited].copy()
        self.networks.evaluate_rollout(self._count)
        log_probs[: self._waited] = when_taken
        valued = perf_counter()
        self.totals.inference.add(valued - began)
        self._estimate_advantages(*np.array(steps).reshape(-1, 3).T)
        self.totals.advantages.add(perf_counter() - valued)

    def updated(self) -> None:
        self._keep_open_rows(list(self._open), self.networks.rollout.rows[[*self._open.values()]])

    def state(self) -> Tree:
        seats = [self.seats.index(seat) for seat in self._open]
        return capture([seats, self.networks.rollout.rows[[*self._open.values()]]])

    def load_state(self, state: Tree) -> None:
        seats, rows = put_back(state)
        self._keep_open_rows([self.seats[index] for index in seats], rows)

    def _keep_open_rows(self, seats: Sequence[Seat], rows: np.ndarray) -> None:
        self._count = self._waited = len(seats)
        self.networks.rollout.rows[: len(seats)] = rows
        self._open = {seat: row for row, seat in enumerate(seats)}

    def _add_row(self, seat: Seat, observation: Any) -> int:
        write_observation(self._views, self._count, observation)
        if self.networks.has_memory:
            self.networks.rollout.memory[self._count] = 0 if seat.memory is None else seat.memory
        self._count += 1
        return self._count - 1

    def _estimate_advantages(
        self, rows: np.ndarray, rewards: np.ndarray, kinds: np.ndarray
    ) -> None:
        """Works out the advantages along all trajectories, end to end, and hands the rows over."""
        rollout, rows, is_trained = self.networks.rollout, rows.astype(np.int64), kinds != BOOTSTRAP
        count = len(trained := rows[is_trained])
        # The count varies, and a last minibatch of a few rows would be all noise.
        parts = count and -(-count // (self.learner.batch_size or count))
        self.learner.take(trained, [(count + part) // parts for part in range(parts)])
        if not count:
            return
        values = rollout.values[rows]
        # A row that is paid its own value has no advantage.
        paid = np.where(is_trained, rewards, values).astype(np.float32)
        advantages, returns = zeros(2, len(rows), 1)
        compute_gae(
            advantages=advantages,
            returns=returns,
            rewards=paid[:, None],
            dones=(kinds != GOES_ON)[:, None],
            values=values[:, None],
            last_values=zeros(1),
            gamma=self.model.gamma,
            gae_lambda=self.model.gae_lambda,
        )
        rollout.rewards[trained] = paid[is_trained]
        rollout.advantages[trained] = advantages[is_trained, 0]
        rollout.returns[trained] = returns[is_trained, 0]
        known = rollout.values[trained], rollout.returns[trained]
        explained_variance(self.networks.explained_variance, *known)
