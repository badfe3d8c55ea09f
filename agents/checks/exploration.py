"""Plays an env in several blind ways, and gathers what its checks look at."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count, cycle
from time import monotonic
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium import Space, spaces
from gymnasium.utils.env_checker import data_equivalence

from agentctl.agents.checks.findings import Settings
from agentctl.agents.checks.play import (
    Actor,
    Player,
    Trajectory,
    always,
    at_random,
    constant_actions,
)
from agentctl.agents.connectors.base import Context, Step
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs import layouts
from agentctl.agents.envs.factory import make_env, time_limit
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.state.random_state import (
    global_generator_marks,
    no_entropy,
    seed_global_generators,
)
from agentctl.agents.envs.values import stacked
from agentctl.agents.errors import describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.recipes import EnvRecipe

SECONDS = 3.0
MAX_STEPS, MAX_EPISODES = 30_000, 300
# An env without a time limit gets so long to end its first episode.
MAX_EPISODE_STEPS = 50_000
# For how many steps each kind of random play keeps an action.
HOLDS = (1, 8, 1, 40)
# Of one episode of each kind of pair, and of all pairs of a kind.
MAX_REPEATED_STEPS, MAX_VARIED_STEPS, PAIRED_STEPS = 500, 2_000, 300
# Of the time. Pairs take many resets, and so are left out where those are slower.
MAX_RESET_SHARE = 0.1
MAX_CONNECTED_STEPS = 2_000
USUAL_GAMMA = 0.99
Pair = tuple[Trajectory, Trajectory]


@dataclass(frozen=True)
class Exploration:
    """What blind play has seen of an env, which a training with these settings would learn in."""

    recipe: EnvRecipe
    settings: Settings
    observation_space: Space[Any]
    action_space: Space[Any]
    time_limit: int | None
    # Those with a new random action at each step, and then all, with those that keep actions.
    random: Sequence[Trajectory]
    episodes: Sequence[Trajectory]
    # Whether the time ran out before enough was played.
    was_cut_short: bool
    # Pairs of episodes with one seed: with the same actions, and with different ones.
    repeats: Sequence[Pair]
    variants: Sequence[Pair]
    # Whether `reset` gives its generator the same state, whatever the seed.
    has_fixed_seed: bool

    @property
    def step_count(self) -> int:
        return sum(episode.length for episode in self.episodes)

    @property
    def gamma(self) -> float:
        gamma = self.settings.get("set", {}).get("gamma")
        return gamma if isinstance(gamma, float | int) else USUAL_GAMMA

    @cached_property
    def malformation(self) -> str | None:
        """Says so if an observation lacks a part of its space, or is no array of its shape."""
        observations = [seen for episode in self.episodes for seen in episode.observations]
        try:
            for name, space, values in parts(self.observation_space, observations, "observation"):
                for shape in {np.asarray(value, float).shape for value in values}:
                    if math.prod(shape) != math.prod(space.shape):
                        return f"The {name} has the shape {shape}, and its space {space.shape}."
        except (LookupError, TypeError, ValueError) as error:
            return f"An observation does not fit its space: {describe(error).rstrip('.')}."
        return None

    @cached_property
    def pipelines(self) -> Pipelines:
        context = Context(
            observation_space=self.observation_space,
            action_space=self.action_space,
            n_envs=1,
            gamma=self.gamma,
            time_limit=self.time_limit,
            training=True,
            metrics=MetricsLogger(),
            converts_dtypes=True,
        )
        return Pipelines(self.settings.get("connectors", ()), context)

    @cached_property
    def connected(self) -> list[Trajectory]:
        """The first random episodes, with the observations and rewards that a model would get."""
        pipelines, found, room = self.pipelines, [], MAX_CONNECTED_STEPS
        for episode in filter(is_whole, self.random):
            own = Trajectory(episode.seed)
            batches = (stacked(self.observation_space, [seen]) for seen in episode.observations)
            own.observations.append(pipelines.reset(next(batches), episode.infos[:1]))
            for at, batch in zip(range(min(episode.length, room)), batches, strict=False):
                actions = stacked(self.action_space, episode.actions[at : at + 1])
                rewards = np.array(episode.rewards[at : at + 1], np.float32)
                step = Step(
                    batch, actions, rewards, np.zeros(1, bool), [episode.infos[at + 1]], [{}]
                )
                pipelines.to_module(step)
                own.observations.append(step.observations)
                own.rewards.append(float(step.rewards[0]))
            found.append(own)
            if not (room := room - own.length):
                break
        return found


def is_whole(episode: Trajectory) -> bool:
    """Whether all of an episode's observations were kept."""
    return len(episode.observations) > episode.length


def parts(space: Space[Any], values: Sequence[Any], name: str) -> Iterator[tuple[str, Any, Any]]:
    """Yields each part of a space that is an array: its name in Python, its space, its values."""
    if isinstance(space, layouts.ARRAY_SPACES):
        yield name, space, values
    for key, part in layouts.parts_of(space).items():
        yield from parts(part, [value[key] for value in values], f"{name}[{key!r}]")


def entry_name(name: str, space: Space[Any], index: int) -> str:
    """Returns the name in Python of one number of a flattened array."""
    place = np.unravel_index(index, space.shape) if space.shape else ()
    return f"{name}[{', '.join(map(str, place))}]" if place else name


def as_rows(space: Space[Any], observations: Sequence[Any]) -> np.ndarray:
    """Returns a row of floats for each observation, with discrete parts as they are."""
    columns = [
        np.array([np.ravel(value) for value in values], float)
        for _, _, values in parts(space, observations, "")
    ]
    return np.hstack([np.zeros((len(observations), 0)), *columns])


@contextmanager
def playing(recipe: EnvRecipe, seconds: float) -> Iterator[Player]:
    """Makes an env, and yields its player. Of a PettingZoo env, that plays one agent."""
    env: Env
    if recipe.agents:
        from agentctl.agents.checks.seats import Seat
        from agentctl.agents.collectors.seats.envs import make_multi_agent_env

        env = Seat(make_multi_agent_env(recipe))
    else:
        env = make_env(recipe)
    with closing(env):
        yield Player(env, recipe.id, monotonic() + seconds)


def explore(recipe: EnvRecipe, settings: Settings) -> Exploration:
    with playing(recipe, SECONDS * 2 / 3) as player:
        env, limit = player.env, time_limit(player.env)
        random, others = _play_blindly(player, limit or MAX_EPISODE_STEPS)
        was_cut_short, repeats, variants, has_fixed_seed = not player.has_time, [], [], False
        if (player.reset_seconds or 0) < SECONDS * MAX_RESET_SHARE:
            repeats = _pairs(player.anew(SECONDS / 12), _repeat)
            has_fixed_seed = _has_fixed_seed(player.anew(SECONDS / 12))
            with no_entropy():
                variants = _pairs(player.anew(SECONDS / 12), _variant)
    return Exploration(
        recipe=recipe,
        settings=settings,
        observation_space=env.observation_space,
        action_space=env.action_space,
        time_limit=limit,
        random=random,
        episodes=[*random, *others],
        was_cut_short=was_cut_short,
        repeats=repeats,
        variants=variants,
        has_fixed_seed=has_fixed_seed,
    )


def _pairs(player: Player, play: Callable[[Player, int], Pair]) -> list[Pair]:
    pairs = [play(player, 0)]
    while player.has_time and (len(pairs) < 3 or sum(p[0].length for p in pairs) < PAIRED_STEPS):
        pairs.append(play(player, len(pairs)))
    return pairs


def _as_long_as(first: Trajectory, player: Player, actor: Actor, seed: int) -> Trajectory:
    """Plays as many steps as another episode has had, however late it is."""
    return player.anew(math.inf).play(actor, seed, first.length)


def _repeat(player: Player, seed: int) -> Pair:
    """Returns two episodes with the same seed and the same actions."""
    space = player.env.action_space
    first = player.play(at_random(space, seed), seed, MAX_REPEATED_STEPS)
    return first, _as_long_as(first, player, at_random(space, seed), seed)


def _variant(player: Player, seed: int) -> Pair:
    """Returns two episodes that differ in nothing but their actions."""
    space = player.env.action_space
    seed_global_generators(seed)
    first = player.play(at_random(space, 2 * seed), seed, MAX_VARIED_STEPS)
    seed_global_generators(seed)
    return first, _as_long_as(first, player, at_random(space, 2 * seed + 1), seed)


def _has_fixed_seed(player: Player) -> bool:
    own, shared, made = [], [], []
    for seed in (1, 2):
        seed_global_generators(seed)
        with patch("numpy.random.default_rng", wraps=np.random.default_rng) as making:
            player.play(always(None), seed, 0)
        made.append(repr(making.call_args_list) if making.called else seed)
        # Gymnasium's getter would make a generator where the env has none.
        generator = getattr(player.env.unwrapped, "_np_random", None)
        # The draw moves it on, in case the env leaves it alone and has another.
        own.append(generator.random() if generator else seed)
        shared.append(global_generator_marks()[:2])
    if own[0] == own[1] or any(first == second for first, second in zip(*shared, strict=True)):
        return True
    if made[0] != made[1]:
        return False
    # A map may rightly come from a seed of its own, as long as something else varies.
    space = player.env.action_space
    first = player.play(at_random(space, 0), 0, MAX_REPEATED_STEPS)
    others = (_as_long_as(first, player, at_random(space, 0), seed) for seed in range(1, 5))
    return all(
        data_equivalence([first.observations, first.rewards], [other.observations, other.rewards])
        for other in others
    )


def _play_blindly(player: Player, max_steps: int) -> tuple[list[Trajectory], list[Trajectory]]:
    """Returns the episodes of uniform random play, and those that keep actions for a while."""
    space, random, others = player.env.action_space, list[Trajectory](), list[Trajectory]()
    constants = [] if player.has_masks else constant_actions(space, 3)
    is_discrete = not isinstance(space, spaces.Box)
    steps = 0
    for seed, hold in zip(count(100), cycle(HOLDS), strict=False):
        # A discrete action's extremes come up by themselves.
        is_constant = hold > 1 and constants and not is_discrete
        actor = always(constants.pop()) if is_constant else at_random(space, seed, hold)
        episode = player.play(actor, seed, max_steps)
        (random if hold == 1 else others).append(episode)
        steps, played = steps + episode.length, len(random) + len(others)
        is_enough = steps >= MAX_STEPS and (played >= 2 * len(HOLDS) or not episode.has_ended)
        if is_enough or played >= MAX_EPISODES or not player.has_time:
            break
    return random, others
