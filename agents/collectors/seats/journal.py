"""The journal of a PettingZoo env, which brings a new one to the middle of an episode."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
from pettingzoo import AECEnv, ParallelEnv

from agentctl.agents.collectors.seats.envs import AgentStep, MultiAgentEnv
from agentctl.agents.envs.state.journal import ANOTHER_WAY, BaseJournal, Restored
from agentctl.agents.envs.state.plain_state import (
    ENV_DESCRIPTIONS,
    NotPlain,
    Tree,
    capture,
    put_back,
)
from agentctl.agents.errors import describe

_IGNORED = (*ENV_DESCRIPTIONS, "_ezpickle_args", "_ezpickle_kwargs", "began")


class GameJournal(BaseJournal):
    """A journal that is told of each reset and step. Make it before the env's first reset."""

    def __init__(self, env: MultiAgentEnv, code: str | None) -> None:
        self._env, self._code = env, code
        self._told: Sequence[AgentStep] = ()
        layers = [env, *layers_of_game(env.env)]
        sizes = [math.prod(own.action_space.shape or ()) for own in env.spaces.values()]
        self._follow(layers, layers, _IGNORED, sum(sizes) if env.is_parallel else max(sizes))

    def before_reset(self) -> None:
        self._start, self._actions = self._note_start(None), []

    def stepped(self, actions: Mapping[str, Any]) -> None:
        if len(self._actions) <= self._max_steps:
            self._actions.append(actions)

    def save(self, told: Sequence[AgentStep]) -> dict[str, Any]:
        """Returns all that `restore` needs. `told` is what the env returned last."""
        assert self._start
        self._start.seed, self._told = self._env.episode_seed, told
        return self._save()

    def restore(self, saved: Mapping[str, Any]) -> Restored:
        """Goes on from `saved`. If that fails, the env may be in any state."""
        try:
            # The first reset makes the generators.
            self._play_reset(0)
            return self._restore({**saved, "start": saved.get("start") or _older_start(saved)})
        except Exception as error:
            return Restored(None, f"restoring the env failed with {describe(error)}")

    def _replay(self, saved: Mapping[str, Any]) -> str:
        # On another way, a saved action can be one that the env refuses.
        with suppress(Exception):
            return super()._replay(saved)
        return ANOTHER_WAY

    def _packed(self) -> Tree:
        return capture(self._actions)

    def _unpacked(self, packed: Tree) -> Iterable[Any]:
        return list(put_back(packed))

    def _play_reset(self, seed: int | None) -> None:
        self.before_reset()
        self._told = self._env.reset(seed)

    def _play(self, action: Any) -> None:
        self.stepped(action)
        self._told = self._env.step(action)

    def _seen(self) -> Tree:
        seen = [capture([self._env.length, self._env.rewards])]
        with suppress(NotPlain):
            seen.append(capture([step[:3] for step in self._told]))
        return hashlib.sha256(repr(seen).encode()).hexdigest()


def _older_start(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the start of a stored state that has only its seed and generators."""
    known = {"seed": saved["seed"], "generators": saved["generators"]}
    return known | {"scalars": [{}] * len(saved["layers"]), "offered": [], "changes": []}


def layers_of_game(env: Any) -> Iterator[Any]:
    """Yields the env and all that it wraps, through PettingZoo's conversions too."""
    while isinstance(env, AECEnv | ParallelEnv | gym.Env):
        yield env
        env = vars(env).get("aec_env", vars(env).get("env"))
