"""Puts the runners' pieces together into one rollout, in an order that no timing changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from agentctl.agents.collectors.runners.envs import joined
from agentctl.agents.collectors.runners.pool import Work
from agentctl.agents.collectors.runners.sampler import Assignment, Piece
from agentctl.agents.collectors.runners.service import Request, Service
from agentctl.agents.connectors.base import Step, row
from agentctl.agents.connectors.finite import FiniteCheck
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.fast.networks.actor_critic import ActorCritic
from agentctl.agents.engines.fast.networks.steps import Steps
from agentctl.agents.envs.state.plain_state import Tree, capture, put_back
from agentctl.agents.events import Outcome
from agentctl.agents.metrics.logger import MetricsLogger

# The fields of a step that separate copies of an env have.
_OF_COPIES = ("observations", "actions", "rewards", "dones", "infos", "reset_infos")


@dataclass
class Rollout:
    """What the learner needs of one. `rows` are laid out as those of the networks' rollout."""

    rows: np.ndarray
    dones: np.ndarray
    # The last row of inputs of each episode that was only cut off, after its step and env.
    cut_off: list[tuple[int, int, np.ndarray]]
    episodes: list[tuple[int, Outcome]]
    # How many updates were made between its sampling and its own.
    lag: int = 0

    def state(self) -> Tree:
        episodes = [(step, *episode[:5], dict(episode.info)) for step, episode in self.episodes]
        return capture([self.rows, self.dones, self.cut_off, episodes, self.lag])

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        rows, dones, cut_off, episodes, lag = put_back(state)
        return cls(rows, dones, cut_off, [(step, Outcome(*rest)) for step, *rest in episodes], lag)


class Collection:
    """One rollout while it is sampled. Making it fixes the weights and draws all the noise."""

    def __init__(
        self,
        networks: ActorCritic,
        pipelines: Pipelines,
        shares: Sequence[slice],
        metrics: MetricsLogger,
    ) -> None:
        model, distribution = networks.model, networks.distribution
        self._pipelines, self._shares, self._metrics = pipelines, shares, metrics
        self._shape = steps, envs = model.n_steps, model.n_envs
        self._table: Steps = networks.steps((steps + 1) * envs)
        self._rows = self._table.rows.reshape(steps + 1, envs, -1)
        self._rewards = self._table.rewards.reshape(steps + 1, envs)
        self._rollout = Rollout(self._table.rows, np.zeros(self._shape, bool), [], [])
        self._weights = networks.parameters.values.copy()
        self._noise: list[list[np.ndarray]] = [[] for _ in shares]
        every = distribution.redraw_every
        for _ in range(1 + (len(range(0, steps, every)) if every > 0 else 0)):
            distribution.draw_noise()
            for own, share in zip(self._noise, shares, strict=True):
                own.append(distribution.noise_of(share, envs))
        with metrics.log_time("timers/synch_env_connectors"):
            self._statistics = {
                f"{label}/{name}": values
                for label, connector in pipelines.merging.items()
                for name, values in connector.state().items()
            }
        self._reached = [0] * len(shares)
        self._episodes: list[list[tuple[int, Outcome]]] = [[] for _ in shares]
        self._steps: list[list[Step]] = [[] for _ in shares]
        self._unscaled: dict[tuple[str, str], np.ndarray] = {}
        self._piece_count = 0

    @property
    def work(self) -> Work:
        return Work(self._request, self._take, self._cut)

    def finish(self, check: FiniteCheck) -> Rollout:
        """Runs the reward connectors, and lets the merging connectors learn."""
        rollout, pipelines, rewards = self._rollout, self._pipelines, self._rewards[1:]
        env_rewards, has_steps = rewards.copy(), pipelines.needs_whole_steps
        bare = Step(None, np.zeros(0), np.zeros(0), np.zeros(0), (), ())
        for index in range(len(rewards)) if pipelines.learner else ():
            step = self._step(index) if has_steps else bare
            step.rewards, step.dones = env_rewards[index].copy(), rollout.dones[index].copy()
            rewards[index] = pipelines.learner_rewards(step)
        check.rewards(rewards, env_rewards)
        for label, connector in pipelines.merging.items():
            parts = {key: values for (own, key), values in self._unscaled.items() if own == label}
            connector.learn({k: v.reshape(-1, *v.shape[2:]) for k, v in parts.items()})
        in_turn = [pair for own in self._episodes for pair in own]
        rollout.episodes = sorted(in_turn, key=lambda pair: pair[0])
        self._metrics.log_value("env_runners/mean_num_episode_lists_received", self._piece_count)
        return rollout

    def _request(self, number: int) -> Request | None:
        if (first := self._reached[number]) == self._shape[0]:
            return None
        assignment = Assignment(first, self._weights, self._statistics, self._noise[number])
        return partial(_sample, assignment)

    def _take(self, number: int, piece: Piece) -> None:
        share, first, rollout = self._shares[number], piece.first_step, self._rollout
        stop = self._reached[number] = first + len(piece.rows) - 1
        # A row's reward came with its observation, and so with the piece before.
        earlier = self._rewards[first, share].copy()
        self._rows[first : stop + 1, share] = piece.rows
        self._rewards[first, share] = earlier
        for step, env, last in piece.ends:
            rollout.dones[step, share.start + env] = True
            if last is not None:
                rollout.cut_off.append((step, share.start + env, last))
        for name, values in piece.unscaled.items():
            if name not in self._unscaled:
                self._unscaled[name] = np.zeros((*self._shape, *values.shape[2:]), values.dtype)
            self._unscaled[name][first:stop, share] = values
        self._episodes[number] += piece.episodes
        self._steps[number] += piece.steps
        self._piece_count += 1
        for key, totals in piece.timers.items():
            self._metrics.timer(key).add(*totals)

    def _cut(self, number: int) -> None:
        """Ends a lost runner's episodes as a time limit would, at the last step that arrived."""
        (steps, envs), reached, rollout = self._shape, self._reached[number], self._rollout
        for env in range(envs)[self._shares[number]] if 0 < reached < steps else ():
            if not rollout.dones[reached - 1, env]:
                rollout.dones[reached - 1, env] = True
                last = self._table.inputs[reached * envs + env].copy()
                rollout.cut_off.append((reached - 1, env, last))

    def _step(self, index: int) -> Step:
        steps = [own[index] for own in self._steps]
        parts: Mapping[str, Any] = {
            name: joined([getattr(step, name) for step in steps]) for name in _OF_COPIES
        }
        for env in self._rollout.dones[index].nonzero()[0].tolist():
            # An episode that a restart has cut has none.
            parts["infos"][env].setdefault("terminal_observation", row(parts["observations"], env))
        return Step(**parts)


def _sample(assignment: Assignment, service: Service) -> None:
    service.sampler.sample(assignment, service)
