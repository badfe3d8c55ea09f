"""Builds one environment from its recipe. Needs Gymnasium but not torch, so mistakes show fast."""

import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from agentctl.agents.envs.batch import Batch
from agentctl.agents.envs.batch_making import WIDTH_ARGUMENT, call_for_batch, is_likely_batch
from agentctl.agents.envs.batch_sources import ENVPOOL, adapter_for, envpool_creator
from agentctl.agents.envs.module_state import module_state
from agentctl.agents.envs.monitors import Env, EpisodeMonitor, RawRewardMonitor
from agentctl.agents.envs.one_copy import OneCopy, Round
from agentctl.agents.envs.pettingzoo_ids import (
    HasSeveralAgents,
    PettingZooSpec,
    is_pettingzoo_class,
    pettingzoo_spec,
)
from agentctl.agents.errors import SpecError, describe, did_you_mean, missing_extra
from agentctl.agents.specs.combinations import BATCH, WRAPPER, conflict
from agentctl.agents.specs.env_names import ENV_LIBRARIES, atari_game
from agentctl.agents.specs.literals import Call, functions_in, parse_call
from agentctl.agents.specs.recipes import TABLE_SUMMARY, EnvRecipe
from agentctl.agents.user_code.arguments import with_arrays
from agentctl.agents.user_code.imports import (
    call_with,
    import_module,
    import_object,
    naming_secrets,
    with_functions,
)
from agentctl.agents.user_code.inputs import check_values
from agentctl.agents.user_code.reach import Reach
from agentctl.agents.user_code.scope import current_scope, entry_point_module, env_registries

T = TypeVar("T")
_UNREGISTERED = "Unregistered"
_ATARI_MODULE = "ale_py"
_EXTRAS_BY_ENTRY_POINT = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}
# Envs of RL Zoo's files that another package registers, by a pattern of their ids.
_REGISTERING_MODULES = {
    "Bullet": "pybullet_envs_gymnasium",
    "^MiniGrid-": "minigrid",
    "^Fetch": "gymnasium_robotics",
    "^Panda": "panda_gym",
    "^parking-": "highway_env",
    "^donkey-": "gym_donkeycar",
    "^RocketLander": "rocket_lander_gym",
    "NoVel-": "rl_zoo3.import_envs",
}

# The entry point is part of the id that a recorded script stores, so it can never move.
gym.register(TABLE_SUMMARY, "agentctl.agents.table_summary.env:TableSummary")


def canonical_env_id(text: str) -> str:
    """The id with a version, so that it keeps its meaning once it is stored."""
    module, _, _ = text.rpartition(":")
    spec = _find_spec(text)
    if spec.id == _UNREGISTERED:
        return text
    return f"{module}:{spec.id}" if module else spec.id


def canonical_wrapper(text: str) -> str:
    """The text with the wrapper's full path. Gymnasium's own can be given without their module."""
    call = parse_call(text)
    if call.name == "ActionMasker":
        call = replace(call, name="sb3_contrib.common.wrappers.ActionMasker")
    elif "." not in call.name and ":" not in call.name:
        if call.name not in gym.wrappers.__all__:
            hint = did_you_mean(call.name, gym.wrappers.__all__, "Name your own as module.Class.")
            raise SpecError(f"Gymnasium has no wrapper {call.name!r}.{hint}")
        call = replace(call, name=f"gymnasium.wrappers.{call.name}")
    call = naming_secrets(call, leading=1)
    return str(Call(call.name.replace(":", "."), call.args, dict(sorted(call.kwargs.items()))))


def make_env(
    recipe: EnvRecipe,
    monitor: Callable[[Env, RawRewardMonitor], EpisodeMonitor] = EpisodeMonitor,
    /,
    **extra_args: Any,
) -> EpisodeMonitor:
    """Returns the env with its wrappers and monitors. Of a batch, it returns one copy."""
    args = {**recipe.args, **reader_args(recipe, recipe.facts), **extra_args}
    bare = _make_bare_env(recipe, args)
    if isinstance(bare, OneCopy) and recipe.wrappers:
        bare.close()
        raise conflict(WRAPPER, BATCH)
    raw_monitor = RawRewardMonitor(bare)
    recipe.check_same_data(data_facts(raw_monitor))
    env: Env = raw_monitor
    for text in recipe.wrappers:
        env = wrap(env, parse_call(text), gym.Env, "Gymnasium")
    # A function may have picked their classes by name.
    module_state().follow(*map(type, layers_of(env)))
    check_values(recipe.inputs)
    return monitor(env, raw_monitor)


def make_batch(recipe: EnvRecipe, n_envs: int, **extra_args: Any) -> Batch:
    """Returns the batch of a recipe that makes one. It has `n_envs` copies if it takes a width."""
    make = partial(call_for_batch, recipe, n_envs)
    batch = create(recipe.id, {**recipe.args, **extra_args}, make, vectorized=recipe.vectorized)
    if batch is None:
        raise SpecError(f"{recipe.id} no longer makes a batch of envs. Train anew.")
    module_state().follow(*map(type, batch.layers))
    check_values(recipe.inputs)
    return batch


def data_facts(env: Env) -> Mapping[str, Any]:
    bare: Any = env.unwrapped
    return bare.data_facts() if getattr(bare.spec, "id", None) == TABLE_SUMMARY else {}


def reader_args(recipe: EnvRecipe, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The argument for the first table reader, if it comes closer to a run's `stored` facts."""
    if not (stored and recipe.id.endswith(TABLE_SUMMARY)):
        return {}

    def agreement(**args: Any) -> list[bool]:
        try:
            facts = data_facts(_make_bare_env(recipe, {**recipe.args, **args}))
        except SpecError:
            facts = {}
        return [facts.get(part) == stored.get(part) for part in ("data", "derived")]

    today = agreement()
    is_legacy = not all(today) and agreement(legacy_reader=True) > today
    return {"legacy_reader": True} if is_legacy else {}


def is_registered(env_id: str) -> bool:
    return any(env_id.rpartition(":")[2] in registry for registry in env_registries())


def successor(env_id: str) -> str | None:
    """The newest version of an env whose id is retired, or None for any other id."""
    versioned = re.fullmatch(r"([^:]+)-v(\d+)", env_id)
    newest = _registered_spec(versioned[1]) if versioned else None
    if not (versioned and newest and (newest.version or 0) > int(versioned[2])):
        return None
    # Gymnasium keeps the old MuJoCo ids, with a function that only raises.
    entry_point = getattr(gym.registry.get(env_id), "entry_point", None)
    is_stub = getattr(entry_point, "__module__", None) == "gymnasium.envs"
    return newest.id if is_stub or env_id not in gym.registry else None


def is_atari(env_id: str) -> bool:
    return entry_point_module(_find_spec(env_id).entry_point).startswith(_ATARI_MODULE)


def registered_args(env_id: str) -> Mapping[str, Any]:
    return _find_spec(env_id).kwargs


def well_known_id(env_id: str, args: Mapping[str, Any]) -> str:
    """The id under which Gymnasium or ALE has the env with these arguments, as presets name it.

    An env of the user's own keeps its name.
    """
    spec = _find_spec(env_id)
    wanted = {**spec.kwargs, **args}
    if is_atari(env_id):
        # The preset's wrappers work on frames in colour, and its algorithms on discrete actions.
        if wanted.get("obs_type", "rgb") != "rgb" or wanted.get("continuous"):
            return f"{_ATARI_MODULE}:AtariEnv"
        if spec.id == _UNREGISTERED:
            return f"ALE/{str(wanted.get('game')).title().replace('_', '')}-v5"
    if spec.id == _UNREGISTERED or not (is_built_in(spec) or spec.id == TABLE_SUMMARY):
        return env_id
    # LunarLander with continuous=True is LunarLanderContinuous.
    variants = [
        other
        for other in gym.registry.values()
        if (other.entry_point, other.version) == (spec.entry_point, spec.version)
        if other.kwargs != spec.kwargs and other.kwargs
        if all(repr(wanted.get(key)) == repr(value) for key, value in other.kwargs.items())
    ]
    return variants[0].id if variants else spec.id


def is_built_in(spec: EnvSpec) -> bool:
    return entry_point_module(spec.entry_point).startswith(("gymnasium.", "ale_py."))


def hidden_registration(env_id: str) -> EnvSpec | None:
    """The id that `gymnasium.make` would take, where `module:Name` here means a class."""
    if _find_spec(env_id).id != _UNREGISTERED:
        return None
    registered = _registered_spec(env_id.rpartition(":")[2])
    return registered if registered and not is_built_in(registered) else None


def wrappers_of(env: Env) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """From the outermost inwards."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def code_of(recipe: EnvRecipe) -> Reach:
    """Returns the user's code that making the env can come to. Importing it may raise SpecError."""
    calls = [parse_call(text) for text in recipe.wrappers]
    with suppress(ImportError, AttributeError):
        creators = _creators(
            spec_to_make(recipe.id, vectorized=recipe.vectorized), [recipe.args, calls]
        )
        return Reach([*creators, *(import_object(call.name) for call in calls)])
    # Making the env will say what is missing.
    return Reach(())


def reach_of(layers: Sequence[Any]) -> Reach:
    """Returns the user's code in an env, its wrappers and the functions that those were given."""
    given = [value for layer in layers for value in vars(layer).values() if callable(value)]
    return Reach([*layers, given])


def layers_of(env: Env) -> list[Env]:
    """Returns the wrappers from the outermost inwards, and last the env or batch itself."""
    wrappers = list(wrappers_of(env))
    bare = wrappers[-1].env if wrappers else env
    return [*wrappers, *(bare.batch.layers if isinstance(bare, OneCopy) else [bare])]


def batch_in(env: Env) -> Batch | None:
    """Returns the batch of which the env is one copy, if it is."""
    bare = env.unwrapped
    return bare.batch if isinstance(bare, OneCopy) else None


def time_limit(env: Env) -> int | None:
    """The tightest of the env's own limit and those of its wrappers."""
    if batch := batch_in(env):
        return batch.time_limit
    limits = [layer for layer in wrappers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    # Gymnasium has no getter.
    return min((limit._max_episode_steps for limit in limits), default=None)  # noqa: SLF001


def _find_spec(env_id: str) -> EnvSpec:
    module_name, _, name = env_id.rpartition(":")
    if module_name == ENVPOOL:
        return EnvSpec(_UNREGISTERED, entry_point=envpool_creator(name))
    if module_name:
        if module_name.endswith(".py"):
            raise SpecError(f"Name the module, not its file: {module_name[:-3]}:{name}")
        creator = getattr(import_module(module_name), name, None)
        # A module that registers `Grid-v0` may well have a class `Grid` that is only its board.
        is_other_class = isinstance(creator, type) and not (
            issubclass(creator, gym.Env) or adapter_for(creator)
        )
        if callable(creator) and not (is_other_class and _registered_spec(name)):
            kind = PettingZooSpec if is_pettingzoo_class(creator) else EnvSpec
            return kind(_UNREGISTERED, entry_point=creator)
    spec = _registered_spec(name)
    if spec is None and importlib.util.find_spec("ale_py"):
        _register_atari()
        spec = _registered_spec(name)
    if spec is None and not module_name and (package := _registering_module(name)):
        import_module(package)
        spec = _registered_spec(name)
    spec = spec or pettingzoo_spec(name)
    if spec is None:
        raise _unknown_env(module_name, name)
    creators = spec.entry_point, getattr(spec, "vector_entry_point", None)
    modules = [entry_point_module(creator) for creator in creators if creator]
    if (scope := current_scope()) and (own := list(filter(scope.locate, modules))):
        # The module that an id is registered to may have been edited too, and then registers anew.
        for module in own:
            import_module(module)
        return gym.registry.get(spec.id) or pettingzoo_spec(spec.id) or spec
    return spec


def spec_to_make(env_id: str, *, vectorized: bool) -> EnvSpec:
    """Returns the id's registration, whose entry point is that of its batch if that is meant."""
    spec = _find_spec(env_id)
    if not vectorized and (spec.entry_point or not spec.vector_entry_point):
        return spec
    if not getattr(spec, "vector_entry_point", None):
        raise SpecError(f"{env_id} is no id with a vector_entry_point. Use --no-vectorized.")
    if spec.additional_wrappers:
        raise SpecError(f"{env_id} is registered with wrappers, which its batch would lack.")
    return replace(spec, entry_point=cast(Any, spec.vector_entry_point))


def _registered_spec(name: str) -> EnvSpec | None:
    if name in gym.registry:
        return gym.registry[name]
    try:
        namespace, base, version = parse_env_id(name)
    except gym.error.Error:
        return None
    if version is not None:
        return None
    return gym.registry.get(get_env_id(namespace, base, find_highest_version(namespace, base)))


def _registering_module(name: str) -> str:
    """Returns the installed module that is known to register such an id, or else nothing."""
    known = [module for pattern, module in _REGISTERING_MODULES.items() if re.search(pattern, name)]
    return next((m for m in known if importlib.util.find_spec(m.partition(".")[0])), "")


def _register_atari() -> None:
    ale = import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def _unknown_env(module_name: str, name: str) -> SpecError:
    ids = [env_id for registry in env_registries() for env_id in registry]
    looks_like_atari = atari_game(name) or "NoFrameskip" in name
    if looks_like_atari and not importlib.util.find_spec("ale_py"):
        return missing_extra(name, "atari")
    if module_name:
        choices = [*ids, *dir(import_module(module_name))]
        return SpecError(
            f"{module_name} neither defines nor registers {name!r}.{did_you_mean(name, choices)}"
        )
    for pattern, module in _REGISTERING_MODULES.items():
        if re.search(pattern, name) and not _registering_module(name):
            return SpecError(f"Unknown environment {name!r}. Install the package of {module}.")
    newest = _registered_spec(name.rpartition("-v")[0] or name)
    own_env = "Name your own env as module:Class or module:Id."
    hint = f" Did you mean {newest.id}?" if newest else did_you_mean(name, ids, own_env)
    return SpecError(f"Unknown environment {name!r}.{hint}")


def _make_bare_env(recipe: EnvRecipe, args: dict[str, Any]) -> Env:
    def make(spec: EnvSpec, arguments: dict[str, Any]) -> Env:
        if isinstance(spec, PettingZooSpec):
            raise HasSeveralAgents(recipe.id)
        is_likely = recipe.batch or (WIDTH_ARGUMENT not in arguments and is_likely_batch(spec))
        if is_likely and (batch := call_for_batch(recipe, 1, spec, arguments)):
            return OneCopy(Round(batch))
        try:
            env = gym.make(spec, **arguments)
        except TypeError as error:
            if "must inherit from the gymnasium" not in str(error):
                raise
            # What a function makes is known only once it has been called.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            made: Any = frame.f_locals.get("env")
            if not adapter_for(type(made)):
                if "pettingzoo" in sys.modules:
                    raise HasSeveralAgents(recipe.id) from None
                raise
        else:
            # An EnvPool passes for a single env.
            if not adapter_for(type(made := env.unwrapped)):
                return env
        made.close()
        batch = call_for_batch(recipe, 1, spec, arguments)
        assert batch
        return OneCopy(Round(batch))

    return create(recipe.id, args, make, vectorized=recipe.vectorized)


def create(
    env_id: str,
    args: dict[str, Any],
    make: Callable[[EnvSpec, dict[str, Any]], T],
    *,
    vectorized: bool = False,
) -> T:
    """Returns what `make` makes of the id's registration. If it fails, the error says why."""
    spec = spec_to_make(env_id, vectorized=vectorized)
    try:
        creators = _creators(spec, args)
        with module_state().making(*creators):
            given = Call(env_id, (), with_functions(args))
            return make(spec, with_arrays(next(iter(creators), None), given).kwargs)
    except SpecError:
        raise
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for prefix, extra in _EXTRAS_BY_ENTRY_POINT.items():
            if str(spec.entry_point).startswith(prefix):
                raise missing_extra(env_id, extra) from error
        raise SpecError(f"{env_id} needs a package that is missing: {error}") from error
    except Exception as error:
        raise SpecError(_explain_failure(env_id, spec, args, error)) from error


def _creators(spec: EnvSpec, args: Any) -> list[Any]:
    """Returns the class or function that makes an env, and the functions in its arguments."""
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        is_known = creator.partition(".")[0] in ENV_LIBRARIES
        creator = None if is_known else load_env_creator(creator)
    return [*filter(None, [creator]), *_functions_in(args)]


def _functions_in(arguments: Any) -> list[Any]:
    return [import_object(function.call.name) for function in functions_in(arguments)]


def _explain_failure(env_id: str, spec: EnvSpec, args: dict[str, Any], error: Exception) -> str:
    if "unexpected keyword argument" in str(error):
        entry_point = spec.entry_point
        creator = import_object(entry_point) if isinstance(entry_point, str) else entry_point
        known = [*inspect.signature(creator).parameters] if creator else []
        # `gymnasium.make` takes it for a single env, and a batch has to take it itself.
        is_single = not (isinstance(spec, PettingZooSpec) or is_likely_batch(spec))
        known += ["max_episode_steps"] if is_single and "max_episode_steps" not in args else []
        for key in args:
            if f"argument {key!r}" in str(error):
                hint = did_you_mean(key, known, f"It takes {', '.join(known)}.")
                return f"{env_id} takes no argument {key!r}.{hint}"
    newest = _registered_spec(get_env_id(spec.namespace, spec.name, None))
    is_outdated = isinstance(error, ImportError) and newest and newest.id != spec.id
    if is_outdated and newest:
        return f"{env_id} can no longer be made. Use {newest.id}."
    # Gymnasium re-raises a TypeError with every argument appended.
    cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error
    return f"Making {env_id} failed with {describe(cause)}"


def wrap(env: T, call: Call, kinds: type | tuple[type, ...], library: str) -> T:
    wrapper = import_object(call.name)
    if call.name.endswith(("AtariWrapper", "WarpFrame")) and not importlib.util.find_spec("cv2"):
        raise missing_extra(call.name.rpartition(".")[2], "atari")
    try:
        with module_state().making(wrapper, *_functions_in([call.args, call.kwargs])):
            wrapped: T = call_with(wrapper, call, env)
    except SpecError:
        raise
    except Exception as error:
        raise SpecError(f"The wrapper {call} failed with {describe(error)}") from error
    if not isinstance(wrapped, kinds):
        raise SpecError(f"{call.name} is no {library} wrapper: it should take and return an env.")
    return wrapped
