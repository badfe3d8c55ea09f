"""The players that do not learn: random play, and trained models."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.collectors.seats.envs import MultiAgentEnv
from agentctl.agents.collectors.seats.matches import Player, Seat
from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.fast.networks.distributions import categorical_choices
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.selection import build_actor, choose_for_acting
from agentctl.agents.envs.probes.random_play import sample_legal
from agentctl.agents.envs.values import StepError, copied, stacked
from agentctl.agents.errors import SpecError, listed
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.model_classes import is_recurrent
from agentctl.agents.sb3.models import build_pipelines, build_policy
from agentctl.agents.sb3.spaces import (
    check_same_spaces,
    choose_policy,
    describe_both,
    has_own_network,
)
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.algorithms import ALGORITHMS, takes_masks
from agentctl.agents.specs.recipes import AgentRecipe


def obeys_masks(agent: AgentRecipe) -> bool:
    """Returns whether the recipe's models play only legal actions among several agents."""
    row = ALGORITHMS[agent.algo]
    return agent.uses_masks or (row.is_fast and row.off_policy and "Discrete" in row.action_spaces)


def checked_mask(seat: Seat, width: int) -> Any:
    """The seat's mask, to be written into a row of that width."""
    if seat.mask is None:
        return True
    if len(seat.mask) != width:
        raise StepError(f"The mask of {seat.agent} needs {width} flags, and has {len(seat.mask)}.")
    return seat.mask


def agent_pipelines(
    recipe: AgentRecipe, env: MultiAgentEnv, agent: str, metrics: MetricsLogger, *, training: bool
) -> Pipelines:
    return build_pipelines(recipe, env.spaces[agent], 1, env.time_limit, metrics, training=training)


def fitted_recipe(recipe: AgentRecipe, pipelines: Pipelines) -> AgentRecipe:
    """The recipe with SB3's class of policy for one agent's spaces, which may be its own."""
    recipe = replace(recipe, masked=recipe.masked and takes_masks(pipelines.action_space))
    suitable = choose_policy(recipe.algo, pipelines.observation_space)
    is_same_kind = ("MultiInput" in suitable) == ("MultiInput" in recipe.policy)
    return recipe if is_same_kind or has_own_network(recipe) else replace(recipe, policy=suitable)


def policy_for(
    policies: Mapping[str, TrainedAgent], agent: str, pipelines: Pipelines, whose: str
) -> str:
    """The policy that was trained as this agent, or else the only one that fits its spaces."""
    seen = pipelines.observation_space, pipelines.action_space
    names = [name for name, trained in policies.items() if agent in trained.agents] or [
        name for name, trained in policies.items() if trained.spaces == describe_both(*seen)
    ]
    if len(names) != 1:
        known = [name for trained in policies.values() for name in trained.agents]
        raise SpecError(
            f"{whose} has no policy for the agent {agent}, only for "
            f"{listed(known) or 'other spaces'}. Say who plays it: --opponent 'PATTERN=RUN'."
        )
    check_same_spaces(policies[names[0]].spaces, agent, *seen)
    return names[0]


class RandomPlayer(Player):
    """Picks among the legal actions."""

    def __init__(self, policy: str | None, env: MultiAgentEnv) -> None:
        super().__init__(policy)
        self._spaces = {agent: deepcopy(own.action_space) for agent, own in env.spaces.items()}

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        for seat in seats:
            space = self._spaces[seat.agent]
            if isinstance(space, spaces.Discrete) and seat.mask is not None:
                legal = checked_mask(seat, int(space.n)).nonzero()[0]
                seat.action = space.start + legal[generator.integers(len(legal))]
                continue
            space.seed(int(generator.integers(2**32)))
            mask = None if isinstance(space, spaces.Box) else seat.mask
            seat.action = space.sample() if mask is None else sample_legal(space, mask)


@dataclass(frozen=True)
class Acting:
    """How trained models act."""

    engine: str
    device: str
    deterministic: bool
    metrics: MetricsLogger


class ModelPlayer(Player):
    """Acts for one seat at a time, so that an episode does not depend on any beside it."""

    def __init__(
        self,
        policy: str | None,
        recipe: AgentRecipe,
        trained: TrainedAgent,
        pipelines: Pipelines,
        acting: Acting,
    ) -> None:
        super().__init__(policy, pipelines)
        pipelines.load_state(trained.connector_state)
        recipe = fitted_recipe(recipe, pipelines)
        network = build_policy(recipe, pipelines, trained.weights, acting.device)
        self._is_recurrent = is_recurrent(network)
        self.engine = choose_for_acting(acting.engine, recipe.algo, network)
        has_masks = obeys_masks(recipe)
        width = sum(categorical_choices(pipelines.action_space, has_masks=True)) if has_masks else 0
        self.masks = np.ones((1, width), bool) if has_masks else None
        self._space, self._has_begun = pipelines.observation_space, False
        self.has_seen_non_finite = False
        can_sample = recipe.algo not in FAST_ALGORITHMS or FAST_ALGORITHMS[recipe.algo].CAN_SAMPLE
        self.actor = build_actor(
            self.engine.name,
            recipe.algo,
            network,
            1,
            deterministic=acting.deterministic or not can_sample,
            exploration_rate=trained.exploration_rate,
            has_masks=has_masks,
        )

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        if not self._has_begun:
            self.actor.begin(0, 0)
            self._has_begun = True
        self.actor.generators[0] = generator
        for seat in seats:
            if self.masks is not None:
                self.masks[0] = checked_mask(seat, self.masks.shape[1])
            observations = stacked(self._space, [seat.observation])
            self.has_seen_non_finite |= not is_finite(observations)
            if seat.memory is not None:
                self.actor.memory[...] = seat.memory
            is_first = np.array([seat.memory is None])
            seat.action = copied(self.actor.act(observations, is_first, self.masks)[0])
            if self._is_recurrent:
                seat.memory = self.actor.memory.copy()


def model_players(
    recipe: AgentRecipe,
    policies: Mapping[str, TrainedAgent],
    env: MultiAgentEnv,
    agents: Iterable[str],
    acting: Acting,
    *,
    opponent: str | None = None,
) -> dict[str, ModelPlayer]:
    """The player of each of the agents. `opponent` names the model if it is not the run's own."""
    by_policy: dict[str, ModelPlayer] = {}
    players = {}
    for agent in agents:
        pipelines = agent_pipelines(recipe, env, agent, acting.metrics, training=False)
        name = policy_for(policies, agent, pipelines, opponent or "The model")
        if name not in by_policy:
            own_name = None if opponent else name
            by_policy[name] = ModelPlayer(own_name, recipe, policies[name], pipelines, acting)
        players[agent] = by_policy[name]
    return players
