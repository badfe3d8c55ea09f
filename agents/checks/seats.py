"""One agent of a PettingZoo env as a Gymnasium env, so that the checks can play it."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from agentctl.agents.collectors.seats.envs import TERMINATED, TRUNCATED, AgentStep, MultiAgentEnv
from agentctl.agents.envs.probes.random_play import sample_legal
from agentctl.agents.specs.algorithms import MASKS


class Seat(gym.Env[Any, Any]):
    """The first agent of a game. The others act at random, by the episode's seed."""

    def __init__(self, game: MultiAgentEnv) -> None:
        self._game = game
        self._agent = game.reset(0)[0].agent
        self.observation_space, self.action_space = game.spaces[self._agent]
        self._spaces = {name: deepcopy(own.action_space) for name, own in game.spaces.items()}
        if game.has_masks:
            setattr(self, MASKS, self._legal_actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for place, space in enumerate(self._spaces.values()):
            space.seed((seed or 0) + place)
        self._own = self._until_own_turn(self._game.reset(seed))
        return self._own.observation, self._own.info

    def step(self, action: Any) -> Any:
        before = self._own.observation
        self._own = own = self._until_own_turn(
            self._game.step(self._others() | {self._agent: action})
        )
        observation = before if own.observation is None else own.observation
        ends = own.ended_by == TERMINATED, own.ended_by == TRUNCATED
        return observation, own.reward, *ends, own.info

    def close(self) -> None:
        self._game.close()

    def _legal_actions(self) -> np.ndarray:
        if self._own.mask is None:
            return np.ones(gym.spaces.flatdim(self.action_space), bool)
        return self._own.mask

    def _others(self) -> dict[str, Any]:
        return {
            name: space.sample() if mask is None else sample_legal(space, mask)
            for name, mask in self._waiting.items()
            for space in [self._spaces[name]]
        }

    def _until_own_turn(self, steps: list[AgentStep]) -> AgentStep:
        while True:
            self._waiting = {step.agent: step.mask for step in steps if not step.ended_by}
            if own := next((step for step in steps if step.agent == self._agent), None):
                return own
            if self._game.is_over:
                # With this seed, it has had no turn.
                return AgentStep(
                    self._agent, self.observation_space.sample(), None, 0, {}, TERMINATED
                )
            steps = self._game.step(self._others())
