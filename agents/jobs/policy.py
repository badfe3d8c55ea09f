"""A trained agent for a loop of the user's own: one env, connectors included."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Space

from agentctl.agents.connectors.base import Step
from agentctl.agents.envs.factory import make_env
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.envs.values import copied, plain_reward, stacked
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.episodes import ConnectedActor
from agentctl.agents.jobs.evaluation import build_player
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import EvalSpec


class Policy:
    """A trained agent. Call `reset` as each episode starts, and `act` once per observation."""

    def __init__(self, spec: EvalSpec, trained: TrainedAgent) -> None:
        # Building a network draws weights, and the caller may be in a seeded training of its own.
        with separate_randomness(spec.protocol.seed), closing(make_env(spec.environment)) as env:
            player, _ = build_player(spec, trained, [env], MetricsLogger())
        self._set_up(spec, player, env.observation_space)

    def _set_up(
        self, spec: EvalSpec, player: ConnectedActor, observation_space: Space[Any]
    ) -> None:
        self._environment, self._player = spec.environment, player
        self._observation_space = observation_space
        self.reset()

    def make_env(self, **env_args: Any) -> Env:
        """The env of the final evaluation, with its wrappers. `env_args` add to its arguments."""
        try:
            return self._make_env(**env_args)
        except SpecError as error:
            raise ValueError(str(error)) from error

    def _make_env(self, **env_args: Any) -> Env:
        return make_env(self._environment, **env_args).env

    def reset(self, seed: int | None = None) -> None:
        """Forgets the last episode. `seed` fixes sampled actions, as in an evaluation."""
        self._actions: Any = None
        drawn = int(np.random.default_rng().integers(2**32))
        self._player.actor.begin(0, drawn if seed is None else seed)

    def act(
        self,
        observation: Any,
        *,
        reward: SupportsFloat | None = None,
        info: Mapping[str, Any] | None = None,
        action_masks: Any = None,
    ) -> Any:
        """The action for an observation.

        `reward` and `info` came with the observation, and matter only to some connectors.
        """
        pipelines, actor = self._player.pipelines, self._player.actor
        if self._player.uses_masks and action_masks is None:
            raise ValueError("This policy was trained with masks: pass action_masks.")
        is_first = self._actions is None
        if reward is None and not is_first and pipelines.sees_rewards:
            raise ValueError("This policy sees its last reward: pass reward, or call reset first.")
        observations = stacked(self._observation_space, [observation])
        infos = [dict(info or {})]
        if is_first:
            observations = pipelines.reset(observations, infos)
        else:
            rewards = np.array([0.0 if reward is None else plain_reward(reward)], np.float32)
            step = Step(observations, self._actions, rewards, np.zeros(1, bool), infos, [{}])
            pipelines.to_module(step)
            observations = step.observations
        masks = np.array([action_masks]) if self._player.uses_masks else None
        self._actions = pipelines.to_env(actor.act(observations, np.array([is_first]), masks))
        # A copy, because the connectors will look at this action again.
        return copied(self._actions[0])
