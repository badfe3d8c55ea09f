"""Works out the spec of a model that someone else's script has built."""

import inspect
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule

from agentctl.agents.algorithms import ALGORITHMS
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.connectors.scaling import EPSILON
from agentctl.agents.connectors.vecnormalize import scaling_state
from agentctl.agents.environments import time_limit
from agentctl.agents.errors import SpecError
from agentctl.agents.hyperparameters import NOISES, SCHEDULED, resolve_hyperparameters
from agentctl.agents.literals import Call, to_json_value
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.models import build_pipelines
from agentctl.agents.spec import (
    DEFAULT_EPISODES,
    AgentRecipe,
    EnvRecipe,
    TrainSpec,
    default_step_cap,
    evaluation_width,
)

_SCRIPT = "__main__"
# These only watch, or else `gymnasium.make` adds them again.
_PLAIN_WRAPPERS = {
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "TimeLimit",
}
_KEEP_REWARDS = (gym.ObservationWrapper, gym.ActionWrapper, gym.wrappers.FrameStackObservation)
_HARMLESS_VEC_WRAPPERS = (
    vec_env.VecMonitor,
    vec_env.VecTransposeImage,
    vec_env.VecCheckNan,
    vec_env.VecVideoRecorder,
)
# SB3 fills these in itself, from the spaces and from n_steps.
_OWN_BUFFERS = ("stable_baselines3.common.buffers.", "sb3_contrib.")


@dataclass
class Findings:
    env_gaps: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def describe_model(model: Any, steps: int) -> tuple[TrainSpec, list[str]]:
    """The spec, and notices about whatever it could not capture."""
    findings = Findings()
    algo = _algorithm(model)
    aliases = {policy: name for name, policy in model.policy_aliases.items()}
    policy = aliases.get(model.policy_class) or plain(model.policy_class)
    environment, limit = _environment(model.env, findings)
    agent = AgentRecipe(algo, policy, model.n_envs, _hyperparameters(model, algo, policy, findings))
    agent = _with_connectors(model, agent, findings)
    spec = TrainSpec(
        environment=environment,
        time_limit=limit,
        agent=agent,
        steps=steps,
        seed=plain(model.seed),
        eval_every=0,
        eval_episodes=DEFAULT_EPISODES,
        eval_max_steps=default_step_cap(limit),
        eval_n_envs=evaluation_width(DEFAULT_EPISODES, None),
        checkpoint_every=0,
        subprocess=False,
        engine="auto",
        device="auto",
        threads="auto",
        env_gaps=tuple(findings.env_gaps),
    )
    gaps = [f"The spec lacks {gap}." for gap in findings.env_gaps]
    return spec, [*gaps, *findings.notices]


def script_pipelines(model: Any, agent: AgentRecipe) -> Pipelines:
    """The connectors that stand for the script's wrappers, with their present statistics."""
    pipelines = build_pipelines(agent, model.env.unwrapped, 1, None, MetricsLogger(), training=True)
    pipelines.load_state(scaling_state(model.get_vec_normalize_env()))
    return pipelines


def is_monitored(envs: Any) -> bool:
    """Whether infos hold a Monitor's episodes. A VecMonitor overwrites them with its own sums."""
    has_monitor = envs.env_is_wrapped(Monitor)[0]
    return bool(has_monitor) and not vec_env.is_vecenv_wrapped(envs, vec_env.VecMonitor)


def plain(value: Any) -> Any:
    """Python values as a spec holds them: classes by name, and NumPy's numbers as Python's."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def _algorithm(model: Any) -> str:
    names = {entry.path.rpartition(".")[2]: name for name, entry in ALGORITHMS.items()}
    for base in type(model).__mro__:
        if base.__name__ in names:
            return names[base.__name__]
    raise SpecError(f"agentctl knows no algorithm {type(model).__name__}, so cannot record it.")


def _is_storable(value: Any) -> bool:
    try:
        to_json_value(value)
    except SpecError:
        return False
    return True


def _environment(envs: Any, findings: Findings) -> tuple[EnvRecipe, int | None]:
    if not isinstance(envs.unwrapped, vec_env.DummyVecEnv):
        return _distant_environment(envs, findings)
    env = envs.unwrapped.envs[0]
    limit = time_limit(env)
    _check_rewards(env, is_monitored(envs), findings)
    if env.spec and env.spec.id in gym.registry:
        return _recipe(env.spec, limit, findings), limit

    kind = type(env.unwrapped)
    layers = {type(layer).__name__ for layer in _wrappers_of(env)}
    if kind.__module__ == _SCRIPT:
        findings.env_gaps.append("the env's module, as the script itself defines the env")
    elif inspect.signature(kind).parameters or layers - _PLAIN_WRAPPERS:
        findings.env_gaps.append("the env's arguments and wrappers, as it is not registered")
    args = {"max_episode_steps": limit} if limit else {}
    return EnvRecipe(f"{kind.__module__}:{kind.__qualname__}", args), limit


def _distant_environment(envs: Any, findings: Findings) -> tuple[EnvRecipe, int | None]:
    """A worker dies if it is asked for a spec that holds a lambda, so its text is read first."""
    # As in <Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>.
    text = envs.env_method("__str__", indices=0)[0] if _has_workers(envs) else ""
    *layers, env_id = text.strip("<>").split("<")
    registered = gym.registry.get(env_id)
    if registered and _is_built_in(registered) and _PLAIN_WRAPPERS.issuperset(layers[:-1]):
        spec = envs.get_attr("spec", 0)[0]
        return _recipe(spec, spec.max_episode_steps, findings), spec.max_episode_steps
    kind = type(envs.unwrapped).__name__
    findings.env_gaps.append(f"the env's arguments and wrappers, as {kind} hides them")
    return EnvRecipe(env_id if registered else "unknown"), None


def _has_workers(envs: Any) -> bool:
    return isinstance(envs.unwrapped, vec_env.SubprocVecEnv)


def _recipe(spec: EnvSpec, limit: int | None, findings: Findings) -> EnvRecipe:
    registered = gym.registry[spec.id]
    args = {}
    for key, value in plain(spec.kwargs).items():
        if key == "render_mode" or repr(value) == repr(plain(registered.kwargs.get(key, ...))):
            continue
        if _is_storable(spec.kwargs[key]) or isinstance(spec.kwargs[key], np.generic):
            args[key] = value
        else:
            findings.env_gaps.append(f"the env's argument {key}")
    if limit != registered.max_episode_steps:
        args["max_episode_steps"] = limit or -1

    wrappers = []
    for wrapper in spec.additional_wrappers[len(registered.additional_wrappers) :]:
        if wrapper.name in _PLAIN_WRAPPERS:
            continue
        if text := _wrapper_text(wrapper):
            wrappers.append(text)
        else:
            findings.env_gaps.append(f"the wrapper {wrapper.name}")

    # An env that its own module registers is found again through that module.
    module = _module_of(registered)
    if module == _SCRIPT:
        # Importing the script to find its env would run its training again.
        findings.env_gaps.append("the env's module, as the script itself defines the env")
    is_bare = module == _SCRIPT or _is_built_in(registered)
    return EnvRecipe(spec.id if is_bare else f"{module}:{spec.id}", args, tuple(wrappers))


def _module_of(spec: EnvSpec) -> str:
    creator = spec.entry_point
    if isinstance(creator, str):
        return creator.partition(":")[0]
    return str(getattr(creator, "__module__", _SCRIPT))


def _is_built_in(spec: EnvSpec) -> bool:
    return _module_of(spec).startswith(("gymnasium.", "ale_py."))


def _wrapper_text(wrapper: WrapperSpec) -> str | None:
    module, _, name = wrapper.entry_point.partition(":")
    kind, arguments = getattr(sys.modules.get(module), name, None), wrapper.kwargs
    if kind is None or module == _SCRIPT:
        return None
    # Few wrappers record their arguments, but many take only the env.
    if len(inspect.signature(kind).parameters) == 1:
        arguments = {}
    if arguments is None or not _is_storable(arguments):
        return None
    return str(Call(f"{module}.{name}", (), dict(sorted(arguments.items()))))


def _wrappers_of(env: Any) -> list[Any]:
    """From the outermost inwards."""
    return [env, *_wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


def _check_rewards(env: Any, is_monitored: bool, findings: Findings) -> None:
    """A callback cannot get beneath the script's wrappers, as our own training does."""
    layers = _wrappers_of(env)
    if is_monitored:
        layers = layers[next(i for i, each in enumerate(layers) if isinstance(each, Monitor)) :]
    for layer in layers:
        name = type(layer).__name__
        if name not in _PLAIN_WRAPPERS and not isinstance(layer, _KEEP_REWARDS):
            findings.notices.append(
                f"Training rewards are as the wrapper {name} gives them. "
                "A Monitor beneath it would record the env's own."
            )
            return


def _connectors(envs: Any, findings: Findings) -> tuple[str, ...]:
    pieces: list[str] = []
    has_scaler = False
    while isinstance(envs, vec_env.VecEnvWrapper):
        if isinstance(envs, vec_env.VecNormalize) and envs.epsilon == EPSILON and not has_scaler:
            has_scaler = True
            pieces[:0] = [f"scale_reward({envs.clip_reward})"] * envs.norm_reward
            pieces[:0] = [f"normalize({envs.clip_obs})"] * envs.norm_obs
        elif isinstance(envs, vec_env.VecFrameStack):
            pieces.insert(0, f"frame_stack({envs.stacked_obs.n_stack})")
        elif not isinstance(envs, _HARMLESS_VEC_WRAPPERS):
            findings.env_gaps.append(f"the wrapper {type(envs).__name__}")
        envs = envs.venv
    return tuple(map(canonical_connector, pieces))


def _with_connectors(model: Any, agent: AgentRecipe, findings: Findings) -> AgentRecipe:
    """Tried now, so that a wrapper with no matching connector does not cost the checkpoint."""
    try:
        connected = replace(agent, connectors=_connectors(model.env, findings))
        script_pipelines(model, connected)
    except SpecError:
        findings.env_gaps.append("VecNormalize or VecFrameStack, as the script has set it up")
        return agent
    return connected


def _hyperparameters(model: Any, algo: str, policy: str, findings: Findings) -> dict[str, Any]:
    resolved = resolve_hyperparameters(algo, policy, {})
    found = {name: plain(getattr(model, name)) for name in resolved if hasattr(model, name)}
    found["policy_kwargs"] = _policy_kwargs(found["policy_kwargs"], findings)
    if "use_rms_prop" in resolved and "optimizer_class" not in found["policy_kwargs"]:
        # A2C keeps no trace of this argument, but for the optimizer that it picks.
        found["use_rms_prop"] = False
    for name in found.keys() & SCHEDULED:
        found[name] = _schedule(name, found[name], findings)
    if "train_freq" in found:
        count, unit = model.train_freq.frequency, model.train_freq.unit.value
        found["train_freq"] = count if unit == "step" else [count, unit]
    for kind in ("replay", "rollout"):
        if str(found.get(f"{kind}_buffer_class")).startswith(_OWN_BUFFERS):
            found[f"{kind}_buffer_class"] = found[f"{kind}_buffer_kwargs"] = None
    if noise := getattr(model.action_noise, "base_noise", model.action_noise):
        names: dict[type, str] = {kind: name for name, kind in NOISES.items()}
        if type(noise) in names and np.ptp(noise._sigma) == 0 and not np.any(noise._mu):
            found |= {"noise_type": names[type(noise)], "noise_std": float(np.max(noise._sigma))}
        else:
            findings.notices.append("The spec lacks the action noise.")
    for name in resolved.keys() & found.keys():
        if _is_storable(found[name]):
            resolved[name] = found[name]
        else:
            findings.notices.append(f"The spec lacks the setting {name}.")
    return resolved


def _policy_kwargs(given: dict[str, Any], findings: Findings) -> dict[str, Any]:
    kept = {name: value for name, value in given.items() if name != "use_sde"}
    for name, value in kept.items():
        if not _is_storable(value):
            # Left out, it would give another network that the weights might still fit.
            kept[name] = "<unrecorded>"
            findings.notices.append(f"The spec lacks policy_kwargs.{name}, which loading needs.")
    return kept


def _schedule(name: str, value: Any, findings: Findings) -> Any:
    value = value.value_schedule if isinstance(value, FloatSchedule) else value
    if isinstance(value, ConstantSchedule):
        return value.val
    if isinstance(value, LinearSchedule) and (value.end, value.end_fraction) == (0, 1):
        return f"lin_{float(value.start)!r}"
    if callable(value):
        findings.notices.append(f"{name} is a function, and the spec has only its first value.")
        return float(value(1.0))
    return value
