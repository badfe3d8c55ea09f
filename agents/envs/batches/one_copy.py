"""The copies of a batch as Gymnasium envs, for all that follows single episodes."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from agentctl.agents.envs.batches.base import Batch, BatchStep, rows_at
from agentctl.agents.envs.probes.random_play import sample_legal
from agentctl.agents.specs.algorithms import MASKS

GREEDY = "greedy_action"


class Round:
    """A batch whose copies each play one episode, from a reset of them all."""

    first_observations: Any
    last: BatchStep

    def __init__(self, batch: Batch) -> None:
        self.batch, self.has_masks = batch, batch.has(MASKS)
        self._masks: np.ndarray | None = None

    def reset(self, seed: int | None) -> None:
        self.first_observations, self._masks = self.batch.reset(seed), None

    def step(self, playing: Sequence[int], actions: Sequence[Any]) -> None:
        """Steps the copies in `playing` with `actions`. The others get any action that is legal."""
        self.last, self._masks = self.batch.step(self._for_all(playing, actions)), None

    def _for_all(self, playing: Sequence[int], actions: Sequence[Any]) -> Any:
        if self.batch.has_mixed_actions:
            given = dict(zip(playing, actions, strict=True))
            return [given.get(index, actions[0]) for index in range(self.batch.n_envs)]
        space = self.batch.action_space
        for_all = np.asarray(actions[0])[None].repeat(self.batch.n_envs, axis=0)
        if self.has_masks and len(playing) < len(for_all):
            if isinstance(space, gym.spaces.Discrete):
                for_all[...] = space.start + self.masks().argmax(axis=1)
            elif not isinstance(space, gym.spaces.Box):
                space.seed(0)
                for_all[...] = [sample_legal(space, mask) for mask in self.masks()]
        for_all[list(playing)] = actions
        return for_all

    def masks(self) -> np.ndarray:
        if self._masks is None:
            self._masks = self.batch.masks()
        return self._masks


class OneCopy(gym.Env[Any, Any]):
    """One copy of a batch. A reset of the first copy starts a round for all of them.

    Alone, it is that first copy, and steps the batch itself. Otherwise its caller steps the round.
    """

    def __init__(self, shared: Round, index: int | None = None) -> None:
        self.batch = batch = shared.batch
        self._round, self._index, self._is_alone = shared, index or 0, index is None
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        fps = getattr(batch.layers[-1], "metadata", {}).get("render_fps")
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        if shared.has_masks:
            setattr(self, MASKS, lambda: shared.masks()[self._index])
        if batch.has(GREEDY):
            setattr(self, GREEDY, lambda: batch.rows_of(GREEDY)[self._index])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not (index := self._index):
            self._round.reset(seed)
        return rows_at(self._round.first_observations, index), self.batch.reset_infos.row(index)

    def step(self, action: Any) -> Any:
        if self._is_alone:
            self._round.step([0], [action])
        index, step = self._index, self._round.last
        terminated, truncated = step.terminated.item(index), step.truncated.item(index)
        seen = step.last_observations if terminated or truncated else step.observations
        reward, info = step.rewards.item(index), step.infos.row(index)
        return rows_at(seen, index), reward, terminated, truncated, info

    def render(self) -> Any:
        return self.batch.render(self._index)

    def close(self) -> None:
        if not self._index:
            self.batch.close()
