"""Plays episodes for the checks, and keeps all that was seen in them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.envs import layouts
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.probes.random_play import has_masks, sample_legal
from agentctl.agents.envs.values import copied
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.specs.algorithms import MASKS

# Large observations are kept until they hold so many numbers.
MAX_NUMBERS = 10_000_000


@dataclass
class Trajectory:
    """An episode or its beginning. It has one more observation and info than it has actions."""

    seed: int
    observations: list[Any] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False

    @property
    def length(self) -> int:
        return len(self.rewards)

    @property
    def reward(self) -> float:
        return sum(self.rewards)

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated


# Takes the episode so far and the flags of the legal actions, if the env has any.
Actor = Callable[[Trajectory, np.ndarray | None], Any]


def at_random(space: Space[Any], seed: int, hold: int = 1) -> Actor:
    """Returns an actor that keeps each random action for about `hold` steps, to get further."""
    space, generator = deepcopy(space), np.random.default_rng(seed)
    space.seed(seed)

    def act(episode: Trajectory, mask: np.ndarray | None) -> Any:
        if mask is not None:
            return sample_legal(space, mask)
        is_held = hold > 1 and episode.actions and generator.random() * hold >= 1
        return episode.actions[-1] if is_held else space.sample()

    return act


def always(action: Any) -> Actor:
    return lambda episode, mask: action


def constant_actions(space: Space[Any], most: int = 9) -> list[Any]:
    """Returns actions that are worth keeping for a whole episode: the ends, and some between."""
    if isinstance(space, spaces.Discrete):
        places = np.unique(np.linspace(0, space.n - 1, most).round()).astype(int)
        return [int(space.start + place) for place in places]
    if isinstance(space, spaces.Box) and space.is_bounded():
        between = np.linspace(space.low.astype(float), space.high.astype(float), 5)
        zero = np.zeros(space.shape).clip(space.low, space.high)
        return list(np.unique([*between, zero], axis=0).astype(space.dtype))
    if isinstance(space, spaces.MultiDiscrete):
        return [space.start, space.start + space.nvec - 1]
    if isinstance(space, spaces.MultiBinary):
        return [np.full(space.shape, flag, space.dtype) for flag in (0, 1)]
    return []


def _is_usable(observation: Any) -> bool:
    try:
        return is_finite(observation)
    except ValueError:
        # Its parts make no array.
        return False


class Player:
    """Plays one env, until a deadline on the clock of `time.monotonic`."""

    def __init__(self, env: Env, name: str, deadline: float) -> None:
        self.env, self.name, self.deadline = env, name, deadline
        self.has_masks = has_masks(env)
        # How long the last reset took.
        self.reset_seconds: float | None = None
        self._room = MAX_NUMBERS // max(layouts.size(env.observation_space), 1)

    def anew(self, seconds: float) -> "Player":
        """Returns a player of the same env, with time and room of its own."""
        return Player(self.env, self.name, monotonic() + seconds)

    @property
    def has_time(self) -> bool:
        return monotonic() < self.deadline

    def play(self, actor: Actor, seed: int, max_steps: int) -> Trajectory:
        """Returns an episode. It is cut short by the deadline, and by NaN or infinity."""
        episode = Trajectory(seed)
        began = monotonic()
        self._note(episode, *self._call(episode, lambda: self.env.reset(seed=seed)))
        if self.reset_seconds is None:
            # However slow a reset is, the steps get their time.
            self.deadline += monotonic() - began
        self.reset_seconds = monotonic() - began
        while episode.length < max_steps and not episode.has_ended:
            mask = np.array(self._call(episode, self._masks)) if self.has_masks else None
            episode.actions.append(actor(episode, mask))
            result = self._call(episode, lambda: self.env.step(episode.actions[-1]))
            observation, reward, episode.terminated, episode.truncated, info = result
            episode.rewards.append(float(reward))
            self._note(episode, observation, info)
            if not (self.has_time and _is_usable(observation) and is_finite(reward)):
                break
        return episode

    def _masks(self) -> Any:
        return self.env.get_wrapper_attr(MASKS)()

    def _note(self, episode: Trajectory, observation: Any, info: dict[str, Any]) -> None:
        self._room -= 1
        is_kept = self._room > 0 or not episode.observations
        if not is_kept:
            # An actor needs the newest, and the checks do with the first.
            episode.observations[1:] = []
        episode.observations.append(copied(observation))
        episode.infos.append(info)

    def _call(self, episode: Trajectory, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except SpecError:
            raise
        except Exception as error:
            where = f"reset(seed={episode.seed})"
            if call == self._masks:
                where = f"{MASKS}(), {episode.length:,} steps after {where},"
            elif episode.actions:
                where = f"step {len(episode.actions):,} after {where}, on the action "
                where += f"{episode.actions[-1]!s:.100},"
            raise SpecError(f"{self.name} failed in {where} with {describe(error)}") from error
