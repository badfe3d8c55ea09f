"""Works out the recipe of an env that someone else's script has built."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

from agentctl.agents.envs.factory import time_limit, wrappers_of
from agentctl.agents.envs.gaps import SpecGaps, is_storable, plain
from agentctl.agents.envs.monitors import RawRewardMonitor
from agentctl.agents.envs.registry import is_built_in
from agentctl.agents.specs.literals import Call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.registrations import module_to_import

_SCRIPT = "__main__"
# These only watch, or else making the env adds them again.
PLAIN_WRAPPERS = {
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "TimeLimit",
    # Our own, which is in the env of `Policy.make_env`.
    RawRewardMonitor.__name__,
}
_KEEP_REWARDS = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.wrappers.FrameStackObservation,
    gym.wrappers.TimeLimit,
)


def is_monitored(envs: Any) -> bool:
    """Whether infos hold a Monitor's episodes. A VecMonitor overwrites them with its own sums."""
    has_monitor = envs.env_is_wrapped(Monitor)[0]
    return bool(has_monitor) and not vec_env.is_vecenv_wrapped(envs, vec_env.VecMonitor)


def describe_environment(envs: Any, gaps: SpecGaps) -> tuple[EnvRecipe, int | None]:
    if not isinstance(envs.unwrapped, vec_env.DummyVecEnv):
        return _remote_environment(envs, gaps)
    env = envs.unwrapped.envs[0]
    limit = time_limit(env)
    _check_rewards(env, is_monitored(envs), gaps)
    if env.spec and env.spec.id in gym.registry:
        return _recipe(env.spec, limit, gaps), limit

    kind = type(env.unwrapped)
    layers = {type(layer).__name__ for layer in wrappers_of(env)}
    if kind.__module__ == _SCRIPT:
        gaps.env.append("the env's module, as the script itself defines the env")
    elif inspect.signature(kind).parameters or layers - PLAIN_WRAPPERS:
        gaps.env.append("the env's arguments and wrappers, as it is not registered")
    args = {"max_episode_steps": limit} if limit else {}
    return EnvRecipe(f"{kind.__module__}:{kind.__qualname__}", args), limit


def changed_arguments(
    kwargs: Mapping[str, Any], limit: int | None, registered: EnvSpec | None
) -> dict[str, Any]:
    """What `gymnasium.make` needs beside the registration, to give this env and time limit."""
    usual = registered.kwargs if registered else {}
    args = {
        key: value
        for key, value in kwargs.items()
        if key != "render_mode" and repr(plain(value)) != repr(plain(usual.get(key, ...)))
    }
    is_usual_limit = limit == (registered.max_episode_steps if registered else None)
    return args if is_usual_limit else args | {"max_episode_steps": limit or -1}


def _remote_environment(envs: Any, gaps: SpecGaps) -> tuple[EnvRecipe, int | None]:
    """The recipe and time limit of an env that is not in this process.

    A worker dies if it is asked for a spec that holds a lambda, so its text is read first.
    """
    # As in <Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>.
    text = envs.env_method("__str__", indices=0)[0] if _has_workers(envs) else ""
    *layers, env_id = text.strip("<>").split("<")
    registered = gym.registry.get(env_id)
    if registered and is_built_in(registered) and PLAIN_WRAPPERS.issuperset(layers[:-1]):
        spec = envs.get_attr("spec", 0)[0]
        return _recipe(spec, spec.max_episode_steps, gaps), spec.max_episode_steps
    kind = type(envs.unwrapped).__name__
    gaps.env.append(f"the env's arguments and wrappers, as {kind} hides them")
    return EnvRecipe(env_id if registered else "unknown"), None


def _has_workers(envs: Any) -> bool:
    return isinstance(envs.unwrapped, vec_env.SubprocVecEnv)


def _recipe(spec: EnvSpec, limit: int | None, gaps: SpecGaps) -> EnvRecipe:
    registered = gym.registry[spec.id]
    if callable(getattr(sys.modules.get(_module_of(registered)), spec.id, None)):
        # `module:Name` will mean the class, which has none of what the id was registered with.
        registered = EnvSpec(spec.id, registered.entry_point)
    args = {}
    for key, value in changed_arguments(spec.kwargs, limit, registered).items():
        if is_storable(value) or isinstance(value, np.generic):
            args[key] = plain(value)
        else:
            gaps.env.append(f"the env's argument {key}")
    wrappers = []
    for wrapper in spec.additional_wrappers[len(registered.additional_wrappers) :]:
        if wrapper.name in PLAIN_WRAPPERS:
            continue
        if text := _wrapper_text(wrapper):
            wrappers.append(text)
        else:
            gaps.env.append(f"the wrapper {wrapper.name}")

    # An env that its own module registers is found again through that module.
    module = _module_of(registered)
    if module == _SCRIPT:
        # Importing the script to find its env would run its training again.
        gaps.env.append("the env's module, as the script itself defines the env")
    home = module_to_import(spec.id, module)
    is_bare = module == _SCRIPT or (is_built_in(registered) and home == module)
    return EnvRecipe(spec.id if is_bare else f"{home}:{spec.id}", args, tuple(wrappers))


def _module_of(spec: EnvSpec) -> str:
    creator = spec.entry_point
    if isinstance(creator, str):
        return creator.partition(":")[0]
    return str(getattr(creator, "__module__", _SCRIPT))


def _wrapper_text(wrapper: WrapperSpec) -> str | None:
    module, _, name = wrapper.entry_point.partition(":")
    kind, arguments = getattr(sys.modules.get(module), name, None), wrapper.kwargs
    if kind is None or module == _SCRIPT:
        return None
    # Few wrappers record their arguments, but many take only the env.
    if len(inspect.signature(kind).parameters) == 1:
        arguments = {}
    if arguments is None or not is_storable(arguments):
        return None
    return str(Call(f"{module}.{name}", (), dict(sorted(arguments.items()))))


def _check_rewards(env: Any, is_monitored: bool, gaps: SpecGaps) -> None:
    """Adds a notice if a wrapper may change the recorded rewards.

    A callback cannot get beneath the script's wrappers, as our own training does.
    """
    layers = list(wrappers_of(env))
    if is_monitored:
        layers = layers[next(i for i, layer in enumerate(layers) if isinstance(layer, Monitor)) :]
    for layer in layers:
        name = type(layer).__name__
        if name not in PLAIN_WRAPPERS and not isinstance(layer, _KEEP_REWARDS):
            gaps.notices.append(
                f"Training rewards are as the wrapper {name} gives them. "
                "A Monitor beneath it would record the env's own."
            )
            return
