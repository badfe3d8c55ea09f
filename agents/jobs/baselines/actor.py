"""Seats a baseline of the user's on an env with one agent."""

from copy import deepcopy
from typing import Any

import numpy as np

from agentctl.agents.engines.actors import Masks, episode_generator
from agentctl.agents.envs.values import copied
from agentctl.agents.jobs.baselines.actions import BaselineError
from agentctl.agents.jobs.baselines.env_view import EnvView
from agentctl.agents.jobs.baselines.playback import Baseline
from agentctl.agents.jobs.baselines.rule import ENV, Decide
from agentctl.agents.jobs.episodes import EpisodePlayer
from agentctl.agents.specs.algorithms import MASKS


class BaselineActor:
    """Asks the baseline once for each slot that is playing, with the env's own observation."""

    def __init__(self, baseline: Baseline, episodes: EpisodePlayer) -> None:
        self._baseline, self._episodes = baseline, episodes
        self._slots: dict[int, tuple[Decide, EnvView]] = {}

    def begin(self, slot: int, seed: int) -> None:
        monitor = self._episodes.envs[slot]
        space = deepcopy(monitor.action_space)
        space.seed(int(episode_generator(seed).integers(2**32)))
        self._slots[slot] = self._baseline.begin(seed, space), EnvView(monitor.env, space)

    def act(self, observations: Any, restarted: np.ndarray, masks: Masks = None) -> Any:
        actions: list[Any] = [None] * len(restarted)
        for slot, observation, info in self._episodes.waiting():
            decide, env = self._slots[slot]
            mask = None if masks is None else masks[slot]
            offered = {ENV: env, "info": copied(info), MASKS: mask, "agent": None}
            actions[slot] = decide(copied(observation), offered)
        if len(actions) > 1 and self._baseline.has_shared_state(in_generators=False):
            raise BaselineError(
                f"{self._baseline.name} changes a variable of its module, which all copies of a "
                "batch would share. Keep that state in a class."
            )
        return actions
