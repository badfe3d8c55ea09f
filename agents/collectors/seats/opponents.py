"""Turns a spec's opponents into players, and tells a game of rivals from one of partners."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from agentctl.agents.collectors.seats.envs import MultiAgentEnv, make_multi_agent_env
from agentctl.agents.collectors.seats.matches import Match, Player, choose_actions
from agentctl.agents.collectors.seats.players import Acting, RandomPlayer, model_players
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.multi_agent import Opponent, lineups
from agentctl.agents.specs.recipes import EnvRecipe

# A game is taken for zero-sum once so many random episodes have paid rewards that cancel.
CANCELLING_EPISODES = 3
MAX_PROBE_EPISODES, MAX_PROBE_STEPS = 50, 10_000
# The policies of some models, each by its checkpoint's hash.
Models = Mapping[str, Mapping[str, TrainedAgent]]


def load_policies(folder: Path, sha256: str) -> dict[str, TrainedAgent]:
    policies = SavedCheckpoint.open(folder, sha256).policies()
    return {name: TrainedAgent.saved_in(saved) for name, saved in policies.items()}


def load_models(folders: Mapping[str, Path]) -> Models:
    return {sha256: load_policies(folder, sha256) for sha256, folder in folders.items()}


def opponent_lineups(
    opponents: Sequence[Opponent], models: Models, env: MultiAgentEnv, acting: Acting
) -> list[dict[str, Player]]:
    """Returns the other agents' players, for each side that the run's own model takes in turn."""
    planned = lineups(env.agents, opponents)
    players: dict[str, Player] = {}
    for opponent in opponents:
        agents = [a for a in env.agents if any(lineup.get(a) == opponent for lineup in planned)]
        if opponent.model and opponent.agent:
            policies, name = models[opponent.model.sha256], f"The opponent {opponent}"
            players |= model_players(opponent.agent, policies, env, agents, acting, opponent=name)
        else:
            players |= dict.fromkeys(agents, RandomPlayer(None, env))
    return [{agent: players[agent] for agent in lineup} for lineup in planned]


def do_cancel(rewards: Sequence[float]) -> bool:
    return abs(sum(rewards)) <= 1e-6 * sum(map(abs, rewards))


def is_zero_sum(recipe: EnvRecipe) -> bool:
    """Whether the rewards of a few random episodes cancel. Those that pay nothing say nothing."""
    with separate_randomness(0), closing(make_multi_agent_env(recipe)) as env:
        try:
            paid = islice(filter(any, _random_rewards(env)), CANCELLING_EPISODES)
            first = next(paid, None)
            return first is not None and do_cancel(first) and all(map(do_cancel, paid))
        except Exception as error:
            raise SpecError(
                f"Playing {recipe.id} at random failed with {describe(error)}\n"
                "That tells if its rewards cancel. --opponent none skips it."
            ) from error


def _random_rewards(env: MultiAgentEnv) -> Iterator[list[float]]:
    match, steps_left = Match(env, 0, MetricsLogger()), MAX_PROBE_STEPS
    players, generator = (
        dict.fromkeys(env.agents, RandomPlayer(None, env)),
        np.random.default_rng(0),
    )
    for seed in range(MAX_PROBE_EPISODES):
        match.reset(players, seed)
        while steps_left and not env.is_over:
            choose_actions([match], generator)
            match.step()
            steps_left -= 1
        # An episode that was cut off may still owe some, so it counts only if it is all there is.
        if env.is_over or not seed:
            yield list(env.rewards.values())
        if not steps_left:
            return
