"""Steps the copies of an env in training, and seats the players of each new episode."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.collectors.seats.copies import Copies
from agentctl.agents.collectors.seats.envs import AgentStep
from agentctl.agents.collectors.seats.matches import Match, Player, choose_actions
from agentctl.agents.collectors.seats.past import PastOpponents
from agentctl.agents.collectors.seats.trainee import Trainee
from agentctl.agents.engines.base import LoopCallback
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.envs.state.journal import Restored
from agentctl.agents.envs.state.plain_state import capture, put_back
from agentctl.agents.events import Outcome
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.specs.multi_agent import other_sides
from agentctl.agents.specs.training import TrainSpec

# Who plays an episode: a count by which the sides take turns, and the number of any snapshot.
Seating = tuple[int, int | None]


class SeatCollector(Collector):
    """Plays the copies of a PettingZoo env, with a trainee for each policy.

    `lineups` has the opponents for each side. Episodes that end are put in `ended`.
    """

    def __init__(
        self,
        spec: TrainSpec,
        copies: Copies,
        trainees: Sequence[Trainee],
        lineups: Sequence[Mapping[str, Player]],
        past: PastOpponents,
        metrics: MetricsLogger,
    ) -> None:
        self._spec, self.trainees, self._lineups, self.past = spec, trainees, lineups, past
        self.learners = [trainee.learner for trainee in trainees]
        self._own = {agent: trainee for trainee in trainees for agent in trainee.agents}
        self._metrics, self._inference = metrics, metrics.timer(keys.INFERENCE)
        self._decisions = {
            agent: Counter(metrics, "env_runners/num_agent_steps_sampled", of=agent)
            for agent in spec.environment.agents
        }
        self.ended: list[Outcome] = []
        self._copies = copies
        self._set_up_matches(spec.seed or 0)

    def start_anew(self, seed: int) -> None:
        """Starts new episodes in new envs, since a failed restore may leave them in any state."""
        self._copies.renew()
        self._set_up_matches(seed)
        self.reset()

    def _set_up_matches(self, seed: int) -> None:
        games = self._copies.games
        self._seed, self._generator = seed, np.random.default_rng([seed, 2])
        self._matches = [Match(game, copy, self._metrics) for copy, game in enumerate(games)]
        self._seatings: list[Seating] = [(copy - 1, None) for copy in range(len(games))]

    def reset(self) -> None:
        """Seeds the copies as SB3 does."""
        for match in self._matches:
            self._begin(match, self._seed + match.copy)

    def start(self, meter: LearnerMeter) -> None:
        for trainee in self.trainees:
            trainee.learner.meter = trainee

    def collect(self, callback: LoopCallback) -> None:
        trainees, first = self.trainees, self.trainees[0]
        if self.past.is_due(first.model.num_timesteps):
            for learner in self.learners:
                learner.sync_to_torch()
            self.past.add_snapshot()
        for trainee in trainees:
            trainee.start_rollout()
        for _ in range(first.rollout_steps):
            self._step()
            for trainee in trainees:
                trainee.model.num_timesteps += self._spec.agent.n_envs
                trainee.stepped()
            callback.on_step()
        for trainee in trainees:
            trainee.end_rollout()

    def updated(self) -> None:
        for trainee in self.trainees:
            trainee.updated()

    def logged(self) -> dict[str, float]:
        return {key: value for trainee in self.trainees for key, value in trainee.report().items()}

    def _step(self) -> None:
        began = perf_counter()
        choose_actions(self._matches, self._generator)
        self._inference.add(perf_counter() - began)
        self._step_matches()

    def _step_matches(self) -> None:
        for match in self._matches:
            self._step_match(match)

    def _step_match(self, match: Match, actions: dict[str, Any] | None = None) -> None:
        match.step(actions)
        for agent in match.actions:
            self._decisions[agent].add(1)
        if match.env.is_over:
            self.ended.append(match.outcome())
            self._begin(match, None)

    def save(self) -> dict[str, Any]:
        journals = self._copies.save([match.told for match in self._matches])
        return {
            "generator": capture(self._generator),
            "learners": [trainee.state() for trainee in self.trainees],
            "matches": [
                {
                    "env": journal,
                    "seating": list(seating),
                    "told": capture([[*step[:4], {}, step.ended_by] for step in match.told]),
                    "seats": {agent: seat.state() for agent, seat in match.seats.items()},
                }
                for match, journal, seating in zip(
                    self._matches, journals, self._seatings, strict=True
                )
            ],
        }

    def restore_envs(self, saved: Mapping[str, Any]) -> list[Restored]:
        return self._copies.restore([match["env"] for match in saved["matches"]])

    def restore_episodes(self, saved: Mapping[str, Any]) -> None:
        """Puts back the episodes under way. The envs and the past opponents must be back."""
        put_back(saved["generator"], self._generator)
        for trainee, state in zip(self.trainees, saved["learners"], strict=True):
            trainee.load_state(state)
        for match, state in zip(self._matches, saved["matches"], strict=True):
            self._seatings[match.copy] = seating = state["seating"][0], state["seating"][1]
            match.take_seats(self._players(seating))
            for agent, seat in match.seats.items():
                seat.load_state(state["seats"][agent])
            match.told = [AgentStep(*fields) for fields in put_back(state["told"])]
            match.waiting = [match.seats[step.agent] for step in match.told if not step.ended_by]

    def _begin(self, match: Match, seed: int | None) -> None:
        count, snapshots = self._seatings[match.copy][0] + 1, len(self.past.players)
        is_past = snapshots and self._generator.random() < self._spec.past_opponents
        snapshot = int(self._generator.integers(snapshots)) if is_past else None
        self._seatings[match.copy] = seating = count, snapshot
        match.reset(self._players(seating), seed)

    def _players(self, seating: Seating) -> dict[str, Player]:
        count, snapshot = seating
        players = {**self._own, **self._lineups[count % len(self._lineups)]}
        if snapshot is not None:
            sides, earlier = other_sides(self.past.agents), self.past.players[snapshot]
            players |= {agent: earlier[agent] for agent in sides[count % len(sides)]}
        return players
