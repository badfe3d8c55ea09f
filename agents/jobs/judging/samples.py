"""Samples of what an env holds and does, to tell whether two recipes make the same task."""

import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.envs.calls import apply_calls, owner_of
from agentctl.agents.envs.factory import batch_in, code_of, make_env, own_layers
from agentctl.agents.envs.monitors import EpisodeMonitor
from agentctl.agents.envs.probes.independence import as_bytes, is_only_written
from agentctl.agents.envs.probes.random_play import close_unheard, random_steps
from agentctl.agents.envs.state.generators import is_seedable
from agentctl.agents.envs.state.module_state import untouched_modules
from agentctl.agents.envs.state.plain_state import ENV_DESCRIPTIONS
from agentctl.agents.envs.state.random_state import seed_global_generators, separate_randomness
from agentctl.agents.specs.env_calls import name_of, parse_env_call
from agentctl.agents.specs.evaluation import DEFAULT_EPISODES, EVALUATION_SEED
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.audit import Prevented, preventing_effects
from agentctl.agents.user_code.mentions import names_in
from agentctl.agents.user_code.reach import SCALARS, Reach

# The steps of the first episodes in all, and of each that is asked for beyond those.
LONG_PLAY, SHORT_PLAY = 200, 3
# By a layer's place, counted from the env itself, and a name. Variables of modules have the -1.
State = dict[tuple[int, str], bytes | None]


class Sample(NamedTuple):
    """What an env holds after a seeded reset, and what random actions then give."""

    state: State
    play: list[bytes | None]
    # What it holds after those.
    last_state: State


def sample_of(recipe: EnvRecipe, episodes: int = 1, steps: int = LONG_PLAY) -> Sample:
    """Returns a sample of a new env, and leaves no trace. Raises what the env raises.

    It plays about so many `steps`, and begins at least so many `episodes`.
    """
    code = code_of(recipe)
    if recipe.agents:
        with separate_randomness(0), untouched_modules():
            return _sample_of_game(recipe, code)
    with trial_env(recipe) as (env, unused):
        layers = own_layers(env)
        state, play = state_of(layers, code, unused), list[bytes | None]()
        with suppress(Prevented):
            # A wrapper may draw from the env's generator before it passes the seed on.
            env.reset(seed=0)
            for episode in range(DEFAULT_EPISODES):
                if episode >= episodes and len(play) >= steps:
                    break
                seed_global_generators(EVALUATION_SEED + episode)
                play.append(as_bytes(env.reset(seed=EVALUATION_SEED + episode)[0]))
                state = state if episode else state_of(layers, code, unused)
                play += _played(env, max(steps - len(play), SHORT_PLAY) if episode else steps)
        return Sample(state, play, state_of(layers, code, unused))


@contextmanager
def trial_env(recipe: EnvRecipe, seed: int = 0) -> Iterator[tuple[EpisodeMonitor, set[str]]]:
    """Yields a new env that leaves no trace, and the attributes that its calls added in vain."""
    code = code_of(recipe)
    with separate_randomness(seed), untouched_modules(), ExitStack() as opened:
        env = make_env(replace(recipe, calls=()))
        opened.callback(close_unheard, env.close, code)
        opened.enter_context(preventing_effects(code.is_own_module))
        layers = own_layers(env)
        unused = _unused(recipe.calls, layers, code)
        for text in recipe.calls:
            with suppress(Prevented):
                apply_calls([text], layers, batch_in(env))
        _seed_generators(layers, seed)
        yield env, unused


def differing(first: State, second: State) -> set[tuple[int, str]]:
    return {key for key in {*first, *second} if first.get(key) != second.get(key)}


def _sample_of_game(recipe: EnvRecipe, code: Reach) -> Sample:
    from agentctl.agents.collectors.seats.envs import make_multi_agent_env

    with closing(make_multi_agent_env(recipe)) as game:
        layers = [game.env, game.env.unwrapped]
        _seed_generators(layers)
        with suppress(Prevented), preventing_effects(code.is_own_module):
            game.reset(EVALUATION_SEED)
        state = state_of(layers, code)
        return Sample(state, [], state)


def _played(env: EpisodeMonitor, steps: int) -> list[bytes | None]:
    raw = env.raw_monitor
    return [as_bytes((*step[:4], raw.episode_reward)) for step in random_steps(env, steps)]


def _seed_generators(layers: Sequence[Any], seed: int = 0) -> None:
    """Seeds those that a layer has made for itself, which no reset may reach."""
    for value in filter(is_seedable, (v for layer in layers for v in vars(layer).values())):
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)(seed).state
        elif isinstance(value, random.Random | np.random.RandomState):
            value.seed(seed)


def state_of(layers: Sequence[Any], code: Reach, unused: Collection[str] = ()) -> State:
    """Returns the numbers of a library's layers, and all that the user's code reads of its own."""
    state = {(-1, str(variable)): as_bytes(variable.get()) for variable in code.variables()}
    for place, layer in enumerate(reversed(layers)):
        is_own = code.is_own(type(layer))
        for name, value in vars(layer).items():
            is_number = type(value) in SCALARS or isinstance(value, np.generic | np.ndarray)
            is_read = not is_only_written(layer, name, code) if is_own else is_number
            if is_read and name not in (*ENV_DESCRIPTIONS, "env", *unused):
                state[place, name] = as_bytes(value, list(layers))
    return state


def _unused(calls: Sequence[str], layers: Sequence[Any], code: Reach) -> set[str]:
    """Returns the attributes that calls are about to add, and that no code of the env names."""
    names = {name_of(parse_env_call(text)) for text in dict.fromkeys(calls)}
    for function in code.functions:
        names -= {*names_in(function), *function.__code__.co_consts}
    return {name for name in names if owner_of(name, layers) is None}
