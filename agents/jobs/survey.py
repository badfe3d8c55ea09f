"""Makes an env once for a command, and notes all that planning needs to know of it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym

from agentctl.agents.envs.factory import (
    batch_in,
    canonical_wrapper,
    code_of,
    data_facts,
    layers_of,
    make_env,
    reach_of,
    reader_args,
    time_limit,
)
from agentctl.agents.envs.layouts import has_whole_numbers
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.pettingzoo_ids import HasSeveralAgents
from agentctl.agents.envs.probes.forgetting import surely_forgets
from agentctl.agents.envs.probes.input_search import InputSearch
from agentctl.agents.envs.probes.random_play import close_unheard, random_steps
from agentctl.agents.envs.state.module_state import Held, hold
from agentctl.agents.envs.values import copied
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.options import from_settings
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.stored import identifier
from agentctl.agents.user_code.audit import Prevented, preventing_effects
from agentctl.agents.user_code.imports import naming_secrets_in
from agentctl.agents.user_code.reach import Reach, Variable
from agentctl.agents.user_code.scope import Scope, current_scope

# How far an episode is played to see which files its steps use.
MAX_PROBED_STEPS = 1000
KEPT_STEPS = 3


@dataclass(frozen=True)
class Survey:
    """What an env was found to be. `recipe` has its facts, agents and inputs."""

    recipe: EnvRecipe
    time_limit: int | None
    has_masks: bool
    # The observation space and the action space of each agent. A Gymnasium env's is named "".
    spaces: Mapping[str, tuple[gym.Space[Any], gym.Space[Any]]]
    # Whether a wrapper in it keeps running statistics of the observations.
    normalizes: bool = False
    # Its first few observations, if there was a reason to play.
    observations: Sequence[Any] = ()
    # How many copies a batch has if it takes no `num_envs`.
    width: int = 1


_surveys = WeakKeyDictionary[Scope, dict[str, Survey]]()
# Each cache in a variable of the user's, as it was before a command's first env was made.
_first_caches = WeakKeyDictionary[Scope, dict[Variable, Held]]()
_are_side_by_side = ContextVar("are_side_by_side", default=False)


@contextmanager
def side_by_side() -> Iterator[None]:
    """A block in which each env is found to be what it would be in a command of its own."""
    token = _are_side_by_side.set(True)
    try:
        yield
    finally:
        _are_side_by_side.reset(token)


def survey_environment(
    env_id: str, settings: Mapping[str, Any], *, is_beside: bool = False
) -> Survey:
    """Returns what the env of these settings is found to be."""
    wrappers = tuple(map(canonical_wrapper, settings.get("wrappers", ())))
    args = naming_secrets_in(settings.get("env_args", {}))
    recipe = from_settings(EnvRecipe, settings, id=env_id, args=args, wrappers=wrappers)
    return survey(recipe, settings.get("facts", {}), is_beside=is_beside)


def survey(recipe: EnvRecipe, facts: Mapping[str, Any] = {}, *, is_beside: bool = False) -> Survey:
    """Returns what an env is found to be. It `is_beside` a training's own env, or stands alone.

    `facts` are those of the run that this one starts from, which has to read its table alike.
    """
    recipe = replace(recipe.without_code(), facts={}, agents=(), batch=False)
    scope = current_scope()
    known = _surveys.setdefault(scope, {}) if scope else {}
    # An identifier leaves secrets out, and a test env may have another one than the training.
    key = identifier([recipe.as_dict(), facts]) + repr(recipe.as_named)
    if key not in known:
        code = code_of(recipe)
        with _caches(code, scope, are_emptied=is_beside or _are_side_by_side.get()):
            try:
                known[key] = _survey_env(recipe, facts, code)
            except HasSeveralAgents:
                known[key] = _survey_game(recipe, code)
    return known[key]


@contextmanager
def _caches(code: Reach, scope: Scope | None, *, are_emptied: bool) -> Iterator[None]:
    """A block in which an env reads its files itself, though another has filled their caches.

    Its inputs are then the same as in a command of its own, and so is its protocol.
    """
    firsts = _first_caches.setdefault(scope, {}) if scope else {}
    present = [hold(variable, code) for variable in code.all_variables() if code.is_cache(variable)]
    for held in present:
        firsts.setdefault(held.variable, held)
    if not are_emptied:
        yield
        return
    for held in present:
        firsts[held.variable].restore()
    for memo in code.memos:
        memo.cache_clear()
    try:
        yield
    finally:
        for held in present:
            held.restore()


def _survey_env(recipe: EnvRecipe, facts: Mapping[str, Any], code: Reach) -> Survey:
    search = InputSearch(recipe)
    with search.listening(code), ExitStack() as opened:
        env = opened.enter_context(make_env(recipe, **reader_args(recipe, facts)))
        layers = layers_of(env)
        found = Survey(
            replace(recipe, facts=data_facts(env)),
            time_limit(env),
            any(inspect.isroutine(inspect.getattr_static(layer, MASKS, None)) for layer in layers),
            {"": (env.observation_space, env.action_space)},
            any(isinstance(layer, gym.wrappers.NormalizeObservation) for layer in layers),
        )
        if batch := batch_in(env):
            of_batch = replace(found.recipe, batch=True)
            found = replace(found, recipe=of_batch, has_masks=batch.has(MASKS), width=batch.n_envs)
        search.look_at(layers, reach_of(layers))
        is_own = bool(search.reach.functions) and not recipe.has_remembering_wrapper
        forgets = is_own and not found.normalizes and surely_forgets(layers, search.reach)
        found = replace(found, recipe=replace(found.recipe, forgets=forgets))
        is_whole = bool(search.reach.functions) and has_whole_numbers(env.observation_space)
        if is_whole or search.uses_files_in("reset", "step"):
            steps = MAX_PROBED_STEPS if search.uses_files_in("step") else KEPT_STEPS * is_whole
            found = replace(found, observations=_probe(env, search.reach, steps))
            close_unheard(opened.close, search.reach)
    # An env with facts has told what it read.
    return found if found.recipe.facts else _with_inputs(found, search)


def _survey_game(recipe: EnvRecipe, code: Reach) -> Survey:
    from agentctl.agents.collectors.seats.envs import make_multi_agent_env
    from agentctl.agents.envs.state.random_state import separate_randomness

    search = InputSearch(recipe)
    with (
        separate_randomness(0),
        search.listening(code),
        closing(make_multi_agent_env(recipe)) as game,
    ):
        layers = [game.env, game.env.unwrapped]
        search.look_at(layers, reach_of(layers))
        # Its masks may be in `info` alone. The run reports a reset that fails.
        with suppress(Exception):
            game.reset(0)
    found = Survey(
        replace(recipe, agents=game.agents), game.time_limit, game.has_masks, game.spaces
    )
    return _with_inputs(found, search)


def _with_inputs(found: Survey, search: InputSearch) -> Survey:
    return replace(found, recipe=replace(found.recipe, inputs=search.found()))


def _probe(env: Env, code: Reach, steps: int) -> list[Any]:
    """Begins an episode at random, up to its first effect, and returns its first observations.

    The run reports whatever that raises.
    """
    from agentctl.agents.envs.state.random_state import separate_randomness

    seen: list[Any] = []
    with (
        separate_randomness(0),
        suppress(Exception, Prevented),
        preventing_effects(code.is_own_module),
    ):
        seen.append(copied(env.reset(seed=0)[0]))
        for result in random_steps(env, steps):
            seen += [copied(result[0])] if len(seen) <= KEPT_STEPS else []
    return seen
