"""What the players of all policies in training share: seats, a batch for acting, and counts."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from agentctl.agents.collectors.seats.envs import AgentStep
from agentctl.agents.collectors.seats.matches import Player, Seat
from agentctl.agents.collectors.seats.players import checked_mask
from agentctl.agents.connectors.finite import NotFinite, is_finite
from agentctl.agents.engines.fast.learners.base import Learner
from agentctl.agents.engines.fast.networks.observations import Observations, as_stored
from agentctl.agents.engines.learner_metrics import LearnerMeter, count_parameters
from agentctl.agents.envs.state.plain_state import Tree
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.specs.training import TrainSpec


def acting_rows(n_envs: int, agents: Sequence[str], *, is_parallel: bool) -> int:
    """How many of a policy's agents can be waiting at once."""
    return n_envs * len(agents) if is_parallel else n_envs


def write_observation(views: dict[Any, np.ndarray], row: int, observation: Any) -> None:
    """Writes an observation into a row of `views`, which `Observations.views` gives."""
    for key, view in views.items():
        view[row] = as_stored(observation if key is None else observation[key], view)


class Trainee(Player):
    """The player of one policy in training, which fills the buffer of its `learner`.

    A rollout is `rollout_steps` steps of every copy of the env.
    """

    learner: Learner
    rollout_steps: int

    def __init__(
        self,
        spec: TrainSpec,
        parts: PolicyParts,
        metrics: MetricsLogger,
        totals: LearnerMeter,
        *,
        is_parallel: bool,
    ) -> None:
        super().__init__(parts.name, parts.pipelines)
        self.spec, self.model, self.agents, self.totals = spec, parts.model, parts.agents, totals
        self.parts = parts
        self.observations = Observations(self.model.observation_space)
        n_envs = spec.agent.n_envs
        self.seats = [self.seat(copy, agent) for copy in range(n_envs) for agent in self.agents]
        self.width = acting_rows(n_envs, self.agents, is_parallel=is_parallel)
        # Each seat's row in the batch for acting.
        self.rows = {seat: i if is_parallel else seat.copy for i, seat in enumerate(self.seats)}
        self._sampled = Counter(metrics, "env_runners/num_module_steps_sampled", of=parts.name)
        self._trained = Counter(metrics, f"learners/{parts.name}/num_module_steps_trained")
        self._parameters = count_parameters([self.model])

    def start_rollout(self) -> None:
        pass

    def stepped(self) -> None:
        """Takes note of a step of all envs."""

    @abstractmethod
    def end_rollout(self) -> None:
        """Hands the learner what it is to learn from."""

    def updated(self) -> None:
        pass

    def report(self) -> dict[str, float]:
        """Returns the policy's metrics of this period that the logger does not hold already."""
        return self.as_own(self._parameters | self.learner.logged())

    def as_own(self, values: dict[str, float]) -> dict[str, float]:
        """Returns the metrics under the keys of this policy."""
        return {f"learners/{self.policy}/{k.partition('/')[2]}": v for k, v in values.items()}

    @abstractmethod
    def state(self) -> Tree:
        """Returns the transitions that are not yet whole, between two rollouts."""

    @abstractmethod
    def load_state(self, state: Tree) -> None: ...

    def batches_built(self, rows: int, seconds: float) -> None:
        self.totals.batches_built(rows, seconds)

    def gradients_applied(self, rows: int) -> None:
        self.totals.gradients_applied(rows)
        self._trained.add(rows)

    def target_updated(self) -> None:
        self.totals.target_updated()

    def fill_batch(
        self,
        seats: Sequence[Seat],
        observations: np.ndarray,
        views: dict[Any, np.ndarray],
        masks: np.ndarray,
    ) -> list[int]:
        """Writes what the seats see into their rows, and returns those."""
        rows, mask_width = [self.rows[seat] for seat in seats], masks.shape[1]
        for seat, row in zip(seats, rows, strict=True):
            write_observation(views, row, seat.observation)
            if mask_width:
                masks[row] = checked_mask(seat, mask_width)
        if not is_finite(views if self.observations.images else observations):
            raise _not_finite(next(s.agent for s in seats if not is_finite(s.observation)))
        self._sampled.add(len(rows))
        return rows

    @staticmethod
    def check_finite(step: AgentStep) -> None:
        if not math.isfinite(step.reward):
            raise NotFinite(
                f"{step.agent} got a reward of {step.reward}. Fix the env or connector."
            )
        if step.ended_by == "truncated" and not is_finite(step.observation):
            raise _not_finite(step.agent)


def _not_finite(agent: str) -> NotFinite:
    return NotFinite(
        f"an observation of {agent} held NaN or infinity. "
        "Fix the env, or replace such values in a wrapper or a connector."
    )
