"""Finds the registration that an env's name stands for, and suggests one where there is none."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    parse_env_id,
)

from agentctl.agents.envs.batches.sources import ENVPOOL, adapter_for, envpool_creator
from agentctl.agents.envs.pettingzoo_ids import (
    PettingZooSpec,
    is_pettingzoo_class,
    pettingzoo_spec,
)
from agentctl.agents.errors import SpecError, did_you_mean, missing_extra
from agentctl.agents.specs.env_names import atari_game
from agentctl.agents.specs.own_envs import OWN_ENVS
from agentctl.agents.user_code.imports import (
    import_module,
)
from agentctl.agents.user_code.scope import current_scope, entry_point_module, env_registries

_UNREGISTERED = "Unregistered"
_ATARI_MODULE = "ale_py"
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
for _id, _own in OWN_ENVS.items():
    gym.register(_id, _own.entry_point)


def canonical_env_id(text: str) -> str:
    """The id with a version, so that it keeps its meaning once it is stored."""
    module, _, _ = text.rpartition(":")
    spec = _find_spec(text)
    if spec.id == _UNREGISTERED:
        return text
    return f"{module}:{spec.id}" if module else spec.id


def is_registered(env_id: str) -> bool:
    return any(env_id.rpartition(":")[2] in registry for registry in env_registries())


def successor(env_id: str) -> str | None:
    """The newest version of an env whose id is retired, or None for any other id."""
    versioned = re.fullmatch(r"([^:]+)-v(\d+)", env_id)
    newest = registered_spec(versioned[1]) if versioned else None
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
    if spec.id == _UNREGISTERED or not (is_built_in(spec) or spec.id in OWN_ENVS):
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
    registered = registered_spec(env_id.rpartition(":")[2])
    return registered if registered and not is_built_in(registered) else None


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
        if callable(creator) and not (is_other_class and registered_spec(name)):
            kind = PettingZooSpec if is_pettingzoo_class(creator) else EnvSpec
            return kind(_UNREGISTERED, entry_point=creator)
    spec = registered_spec(name)
    if spec is None and importlib.util.find_spec("ale_py"):
        _register_atari()
        spec = registered_spec(name)
    if spec is None and not module_name and (package := _registering_module(name)):
        import_module(package)
        spec = registered_spec(name)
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


def registered_spec(name: str) -> EnvSpec | None:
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
    newest = registered_spec(name.rpartition("-v")[0] or name)
    own_env = "Name your own env as module:Class or module:Id."
    hint = f" Did you mean {newest.id}?" if newest else did_you_mean(name, ids, own_env)
    return SpecError(f"Unknown environment {name!r}.{hint}")
