"""Seats a baseline of the user's on an env with several agents."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from agentctl.agents.collectors.seats.envs import MultiAgentEnv
from agentctl.agents.collectors.seats.matches import Player, Seat
from agentctl.agents.engines.actors import episode_generator
from agentctl.agents.envs.values import copied
from agentctl.agents.jobs.baselines.env_view import EnvView
from agentctl.agents.jobs.baselines.playback import Baseline
from agentctl.agents.jobs.baselines.rule import ENV, Decide
from agentctl.agents.specs.algorithms import MASKS


class BaselinePlayer(Player):
    """Asks the baseline for each seat. A class has an instance for each agent and episode."""

    def __init__(self, baseline: Baseline, game: MultiAgentEnv) -> None:
        super().__init__(baseline.name.rpartition(".")[2])
        self._baseline, self._game = baseline, game
        self._spaces = {agent: deepcopy(own.action_space) for agent, own in game.spaces.items()}
        self._view = EnvView(game.env, lambda agent: self._spaces[str(agent)])
        self._seed: int | None = None
        self._deciders: dict[str, Decide] = {}

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        if self._game.episode_seed != self._seed:
            self._begin(self._game.episode_seed or 0)
        for seat in seats:
            info = copied(self._game.last_infos[seat.agent])
            offered = {ENV: self._view, "info": info, MASKS: seat.mask, "agent": seat.agent}
            seat.action = self._deciders[seat.agent](seat.observation, offered)

    def _begin(self, seed: int) -> None:
        self._seed = seed
        space_seeds = episode_generator(seed).integers(2**32, size=len(self._spaces)).tolist()
        for place, (agent, space) in enumerate(self._spaces.items()):
            space.seed(space_seeds[place])
            self._deciders[agent] = self._baseline.begin(seed, space, place)
