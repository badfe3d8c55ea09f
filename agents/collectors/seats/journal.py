"""Brings a new PettingZoo env to where another one was, as `envs.journal` does for Gymnasium's.

The episode is played again from the generators that its reset found. Whatever is plain data is
then set directly, which covers what an env keeps from one episode to the next.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
from pettingzoo import AECEnv, ParallelEnv

from agentctl.agents.collectors.seats.envs import AgentStep, MultiAgentEnv
from agentctl.agents.envs.generators import generator_state, is_seedable, set_generator_state
from agentctl.agents.envs.journal import MAX_STEPS, Restored
from agentctl.agents.envs.plain_state import (
    ENV_DESCRIPTIONS,
    NotPlain,
    capture,
    mark_as_kept,
    put_back,
)
from agentctl.agents.envs.state_keeper import StateKeeper
from agentctl.agents.errors import describe

_IGNORED = (*ENV_DESCRIPTIONS, "_ezpickle_args", "_ezpickle_kwargs", "began")


class Journal:
    """Make it before the env's first reset."""

    def __init__(self, env: MultiAgentEnv, code: str | None) -> None:
        self._env, self._code = env, code
        self._layers = [env, *_layers(env.env)]
        for layer in self._layers:
            mark_as_kept(layer)
        self._keepers = [StateKeeper(layer, _IGNORED) for layer in self._layers]
        self._generators: list[tuple[int, str, Any]] = []
        self._actions: list[Mapping[str, Any]] = []

    def before_reset(self) -> None:
        self._actions = []
        self._generators = [
            (index, name, generator_state(value))
            for index, layer in enumerate(self._layers)
            for name, value in vars(layer).items()
            if is_seedable(value)
        ]

    def stepped(self, actions: Mapping[str, Any]) -> None:
        if len(self._actions) <= MAX_STEPS:
            self._actions.append(actions)

    def save(self, told: Sequence[AgentStep]) -> dict[str, Any]:
        """`told` is what the env returned last."""
        return {
            "code": self._code,
            "seed": self._env.episode_seed,
            "generators": capture(self._generators),
            "actions": capture(self._actions) if len(self._actions) <= MAX_STEPS else None,
            "seen": self._seen(told),
            "layers": [keeper.save() for keeper in self._keepers],
        }

    def restore(self, saved: Mapping[str, Any]) -> Restored:
        """Goes on from `saved`. If that fails, the env may be in any state."""
        try:
            return self._restore(saved)
        except Exception as error:
            return Restored(None, f"restoring the env failed with {describe(error)}")

    def _restore(self, saved: Mapping[str, Any]) -> Restored:
        problem = "a replayed episode went another way"
        # On another way, a saved action can be one that the env refuses.
        with suppress(Exception):
            problem = "" if self._replay(saved) == saved["seen"] else problem
        layers = list(zip(self._keepers, saved["layers"], strict=True))
        if saved["code"] != self._code and (
            problem or any(keeper.differing(layer["attributes"]) for keeper, layer in layers)
        ):
            return Restored(None, "the env's code has changed")
        lost = [name for keeper, layer in layers for name in keeper.load(layer)]
        unsaved = [
            f"{keeper.name}.{name}" for keeper, layer in layers for name in keeper.unsaved(layer)
        ]
        if problem and (missing := lost + unsaved):
            return Restored(None, f"{problem}, and {missing[0]} cannot be saved")
        self._generators, self._actions = (
            put_back(saved["generators"]),
            put_back(saved["actions"] or []),
        )
        return Restored("state" if problem else "replay", "", tuple(unsaved), tuple(lost))

    def _replay(self, saved: Mapping[str, Any]) -> str:
        # The first reset makes the generators.
        self._env.reset(0)
        for index, name, state in put_back(saved["generators"]):
            set_generator_state(vars(self._layers[index])[name], state)
        told = self._env.reset(saved["seed"])
        for actions in put_back(saved["actions"] or []):
            told = self._env.step(actions)
        return self._seen(told)

    def _seen(self, told: Sequence[AgentStep]) -> str:
        """What a replay has to reproduce: the last observations, and the rewards so far."""
        seen = [capture([self._env.length, self._env.rewards])]
        with suppress(NotPlain):
            seen.append(capture([step[:3] for step in told]))
        return hashlib.sha256(repr(seen).encode()).hexdigest()


def _layers(env: Any) -> Iterator[Any]:
    """The env and all that it wraps, through PettingZoo's conversions too."""
    while isinstance(env, AECEnv | ParallelEnv | gym.Env):
        yield env
        env = vars(env).get("aec_env", vars(env).get("env"))
