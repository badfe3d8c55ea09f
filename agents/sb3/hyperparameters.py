"""Checks hyperparameters against SB3's own signatures, and turns them into its arguments."""

import importlib.util
import inspect
import math
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

from agentctl.agents.errors import SpecError, describe, did_you_mean, missing_extra, unknown_choice
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import ALGORITHMS, STANDALONE
from agentctl.agents.specs.literals import Function
from agentctl.agents.specs.recipes import AgentRecipe
from agentctl.agents.specs.typecheck import checked
from agentctl.agents.user_code.imports import import_object, with_functions

SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
SHORT_NAMES = {
    "RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
    "HerReplayBuffer": "stable_baselines3.HerReplayBuffer",
}
_LEARNT = {"ent_coef": r"auto(_[\d.e+-]+)?", "target_entropy": "auto"}
_BUFFER_SETTINGS = (
    *("replay_buffer_class", "replay_buffer_kwargs"),
    *("rollout_buffer_class", "rollout_buffer_kwargs"),
)
_OPTIMIZER_SETTINGS = ("optimizer_class", "optimizer_kwargs")
_SHORT_MODULES = {"nn.": "torch.nn.", "th.": "torch.", "optim.": "torch.optim."}

# Constructor arguments that are agentctl's to give.
_RESERVED = {
    "policy": "Use --policy.",
    "seed": "Use --seed.",
    "device": "Use --device.",
    "n_envs": "Use --n-envs.",
    "steps": "Use --steps.",
    "action_noise": "Set noise_type and noise_std.",
    **dict.fromkeys(
        ("env", "verbose", "tensorboard_log", "stats_window_size", internals.INIT_SETUP_MODEL),
        "agentctl does the recording and makes the env itself.",
    ),
}
_RESERVED_FOR_POLICY = ("observation_space", "action_space", "lr_schedule", "use_sde")

_RANGES: list[tuple[str, Callable[[float], bool], str]] = [
    (
        "gamma gae_lambda tau exploration_initial_eps exploration_final_eps",
        lambda value: 0 <= value <= 1,
        "from 0 to 1",
    ),
    (
        "n_steps batch_size n_epochs buffer_size target_update_interval policy_delay train_freq",
        lambda value: value >= 1,
        "1 or more",
    ),
    (
        "learning_rate learning_starts vf_coef noise_std target_policy_noise target_noise_clip",
        lambda value: 0 <= value < math.inf,
        "0 or more",
    ),
    (
        "clip_range clip_range_vf max_grad_norm target_kl exploration_fraction rms_prop_eps",
        lambda value: value > 0,
        "above 0",
    ),
    ("gradient_steps", lambda value: value >= -1, "-1 or more"),
]


def algorithm_class(algo: str, *, is_extended: bool = False) -> Any:
    """The class for an algorithm's name, or for the `module.Class` of a subclass."""
    if algo not in ALGORITHMS:
        return import_object(algo)
    entry = ALGORITHMS[algo]
    if entry.extra and not importlib.util.find_spec(entry.path.partition(".")[0]):
        raise missing_extra(algo, entry.extra)
    if is_extended and entry.extension:
        return import_object(f"{STANDALONE}.{entry.extension}")
    return import_object(entry.path)


def base_algorithm(algo: str) -> str:
    """The name of the algorithm that a `module.Class` derives from."""
    found = algorithm_class(algo)
    if name := isinstance(found, type) and known_base(found):
        return name
    raise SpecError(f"{algo} is no subclass of one of these: {', '.join(ALGORITHMS)}.")


def known_base(kind: type) -> str | None:
    """The name of the algorithm that a class is or derives from, or None if we know none."""
    names = {entry.path: name for name, entry in ALGORITHMS.items()}
    paths = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    return next((names[path] for path in paths if path in names), None)


def policy_class(algo: str, policy: str, *, is_extended: bool = False) -> Any:
    aliases = algorithm_class(algo, is_extended=is_extended).policy_aliases
    if policy in aliases:
        return aliases[policy]
    if "." not in policy and ":" not in policy:
        raise unknown_choice(f"{algo} policy", policy, aliases)
    return import_object(policy)


def resolve_hyperparameters(algo: str, policy: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of the algorithm, with SB3's default wherever `given` is silent.

    A switch of its extension is there only if it is on, so a plain model's spec has none.
    """
    switches = ALGORITHMS[algo].switches if algo in ALGORITHMS else ()
    parameters = _parameters(algorithm_class(algo, is_extended=bool(switches)))
    if "action_noise" in parameters:
        parameters |= {"noise_type": (str | None, None), "noise_std": (float | None, None)}
    parameters = {
        name: parameter for name, parameter in parameters.items() if name not in _RESERVED
    }
    policy_parameters = {
        name: parameter
        for name, parameter in _parameters(
            policy_class(algo, policy, is_extended=bool(switches))
        ).items()
        if name not in _RESERVED_FOR_POLICY
    }
    for name in given:
        if name in _RESERVED:
            raise SpecError(f"{name} is not a hyperparameter. {_RESERVED[name]}")
        if name not in parameters:
            hint = did_you_mean(name, parameters, "--dry-run lists the settings.")
            if name in policy_parameters:
                hint = f" Did you mean policy_kwargs.{name}?"
            raise SpecError(f"{algo} has no setting {name!r}.{hint}")
    resolved = {
        name: _checked_value(name, given.get(name, default), annotation)
        for name, (annotation, default) in parameters.items()
    }
    resolved["policy_kwargs"] = _checked_policy_kwargs(
        policy, resolved["policy_kwargs"] or {}, policy_parameters
    )
    _check_noise(resolved.get("noise_type"), resolved.get("noise_std"))
    for table, _, name in (switch.rpartition(".") for switch in switches):
        values = resolved[table] if table else resolved
        if not values.get(name):
            values.pop(name, None)
    return resolved


def constructor_arguments(
    hyperparameters: Mapping[str, Any], action_space: Space[Any]
) -> dict[str, Any]:
    """The keyword arguments of the algorithm's class.

    They hold SB3's own classes only, so that plain SB3 can load what it later saves.
    """
    arguments = _with_classes(with_functions(deepcopy(dict(hyperparameters))))
    arguments["policy_kwargs"] = _with_classes(arguments["policy_kwargs"])
    for name in SCHEDULED:
        if isinstance(text := arguments.get(name), str):
            # This schedule stays at 0 past the end, where a last rollout may overshoot the plan.
            arguments[name] = LinearSchedule(float(text.removeprefix("lin_")), 0.0, 1.0)
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    noise_type, noise_std = arguments.pop("noise_type", None), arguments.pop("noise_std", None)
    if noise_type:
        zeros = np.zeros(action_space.shape or ())
        arguments["action_noise"] = NOISES[noise_type](mean=zeros, sigma=zeros + noise_std)
    return arguments


def for_acting(agent: AgentRecipe) -> dict[str, Any]:
    """The hyperparameters that shape the network, so that no other can keep a model from acting.

    There is no telling which those are in a subclass. It gets them all, with stand-ins for the
    functions and classes that acting never uses, and so need not find.
    """
    acting = dict(agent.hyperparameters)
    if not agent.algo_class:
        unused = _OPTIMIZER_SETTINGS if "." not in agent.policy.replace(":", ".") else ()
        kept = {
            name: value for name, value in acting["policy_kwargs"].items() if name not in unused
        }
        return {"policy_kwargs": kept} | ({"use_sde": True} if acting.get("use_sde") else {})
    for name, value in agent.hyperparameters.items():
        if name in SCHEDULED and isinstance(value, Function):
            acting[name] = 1.0
        elif name in _BUFFER_SETTINGS:
            acting[name] = None
    return acting


def _parameters(owner: type) -> dict[str, tuple[Any, Any]]:
    """Each constructor argument's annotation and default, with a base's if `**kwargs` go on."""
    found: dict[str, tuple[Any, Any]] = {}
    for base in owner.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                found.setdefault(parameter.name, (parameter.annotation, parameter.default))
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def _checked_value(name: str, value: Any, annotation: Any) -> Any:
    if name in SCHEDULED and isinstance(value, str):
        try:
            start = float(value.removeprefix("lin_"))
        except ValueError:
            raise SpecError(
                f"{name} must be a number, or a linear schedule such as lin_3e-4, not {value!r}. "
                "Write a function as fn(module.name)."
            ) from None
        _check_range(name, start)
        return f"lin_{start!r}" if value.startswith("lin_") else start
    if name in SCHEDULED and isinstance(value, Function):
        _check_schedule(name, value)
        return value
    if _names_a_class(name) and value is not None:
        _load_class(name, value)
        return value
    value = checked(name, value, annotation)
    if name in _LEARNT and isinstance(value, str) and not re.fullmatch(_LEARNT[name], value):
        raise SpecError(f"{name} must be a number or auto, not {value!r}.")
    if name == "train_freq" and isinstance(value, list):
        if len(value) != 2 or value[1] not in ("step", "episode"):
            raise SpecError(f"train_freq must be N, [N, step] or [N, episode], not {value!r}.")
        value = [_checked_value(name, value[0], int), value[1]]
    _check_range(name, value)
    return value


def _check_schedule(name: str, marker: Function) -> None:
    schedule = with_functions(marker)
    try:
        start = float(schedule(1.0))
    except Exception as error:
        raise SpecError(
            f"{name} takes a function from the progress that remains to a number, and {marker} "
            f"failed with {describe(error)}"
        ) from error
    _check_range(name, start)


def _check_range(name: str, value: Any) -> None:
    for names, is_allowed, in_words in _RANGES:
        if name in names.split() and isinstance(value, int | float) and not is_allowed(value):
            raise SpecError(f"{name} must be {in_words}, not {value!r}.")


def _checked_policy_kwargs(
    policy: str, given: Mapping[str, Any], parameters: Mapping[str, tuple[Any, Any]]
) -> dict[str, Any]:
    if unknown := [name for name in given if name not in parameters]:
        name = unknown[0]
        hint = did_you_mean(str(name), parameters, f"It takes {', '.join(parameters)}.")
        raise SpecError(f"{policy} has no policy_kwargs.{name}.{hint}")
    resolved = {name: _checked_value(name, given[name], parameters[name][0]) for name in given}
    architecture = resolved.get("net_arch")
    branches = architecture if isinstance(architecture, dict) else {"pi": architecture or []}
    for branch, widths in branches.items():
        is_valid = isinstance(widths, list) and all(type(w) is int and w > 0 for w in widths)
        if branch not in ("pi", "vf", "qf") or not is_valid:
            raise SpecError(
                "net_arch must list layer widths, as [64, 64] or dict(pi=[64], vf=[64]), "
                f"not {architecture!r}."
            )
    return resolved


def _check_noise(noise_type: str | None, noise_std: float | None) -> None:
    if noise_type is not None and noise_type not in NOISES:
        raise unknown_choice("noise_type", noise_type, NOISES)
    if (noise_type is None) != (noise_std is None):
        raise SpecError("noise_type and noise_std go together: set both, or both to none.")


def _names_a_class(name: str) -> bool:
    return name.endswith("_class") or name == "activation_fn"


def _with_classes(arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _load_class(name, value) if _names_a_class(name) and value else value
        for name, value in arguments.items()
    }


def _load_class(name: str, text: Any) -> type:
    if not isinstance(text, str):
        raise SpecError(f"{name} must name a class, such as nn.ReLU, not {text!r}.")
    path = SHORT_NAMES.get(text, text)
    if name == "activation_fn" and "." not in path:
        path = f"nn.{path}"
    for short, full in _SHORT_MODULES.items():
        if path.startswith(short):
            path = full + path.removeprefix(short)
    found = import_object(path)
    if not isinstance(found, type):
        raise SpecError(f"{name} must name a class, and {text} is not one.")
    return found
