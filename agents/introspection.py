"""Works out the spec of a model that someone else's script has built."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule

from agentctl.agents.algorithms import ALGORITHMS
from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.connectors.scaling import WHOLE, moments
from agentctl.agents.errors import SpecError
from agentctl.agents.hyperparameters import NOISES, SCHEDULED, resolve_hyperparameters
from agentctl.agents.literals import Call, to_json_value
from agentctl.agents.spec import (
    DEFAULT_EPISODES,
    AgentRecipe,
    EnvRecipe,
    TrainSpec,
    default_step_cap,
    evaluation_width,
)

_HARMLESS_WRAPPERS = (Monitor.__name__, "RecordEpisodeStatistics", "RecordVideo")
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
    environment, time_limit = _environment(model.env, findings)
    hyperparameters = _hyperparameters(model, algo, policy, findings)
    connectors = _connectors(model.env, findings)
    spec = TrainSpec(
        environment=environment,
        time_limit=time_limit,
        agent=AgentRecipe(algo, policy, model.n_envs, hyperparameters, connectors),
        steps=steps,
        seed=model.seed,
        eval_every=0,
        eval_episodes=DEFAULT_EPISODES,
        eval_max_steps=default_step_cap(time_limit),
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


def scaling_state(model: Any) -> dict[str, np.ndarray]:
    """VecNormalize's statistics, as the state of our two connectors."""
    wrapper = model.get_vec_normalize_env()
    if wrapper is None:
        return {}
    state = {f"scale_reward/{k}": v for k, v in moments(wrapper.ret_rms, WHOLE).items()}
    found = wrapper.obs_rms if wrapper.norm_obs else {}
    for key, statistics in (found if isinstance(found, dict) else {WHOLE: found}).items():
        state |= {f"normalize/{k}": v for k, v in moments(statistics, key).items()}
    return state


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
    spec = envs.get_attr("spec", 0)[0]
    if spec is None or spec.id not in gym.registry:
        inner = getattr(envs.unwrapped, "envs", [None])[0]
        name = ":".join(plain(type(inner.unwrapped)).rsplit(".", 1)) if inner else "unknown"
        findings.env_gaps.append(
            "the env's arguments and wrappers, as gymnasium.make did not make it"
        )
        return EnvRecipe(name), None

    registered = gym.registry[spec.id]
    args = {}
    for key, value in plain(spec.kwargs).items():
        if key == "render_mode" or repr(value) == repr(plain(registered.kwargs.get(key, ...))):
            continue
        if _is_storable(value):
            args[key] = value
        else:
            findings.env_gaps.append(f"the env's argument {key}")
    if spec.max_episode_steps != registered.max_episode_steps:
        args["max_episode_steps"] = spec.max_episode_steps or -1

    wrappers = []
    for wrapper in spec.additional_wrappers[len(registered.additional_wrappers) :]:
        if wrapper.name in _HARMLESS_WRAPPERS:
            continue
        if wrapper.kwargs is None or not _is_storable(plain(wrapper.kwargs)):
            findings.env_gaps.append(f"the wrapper {wrapper.name}")
        else:
            path = wrapper.entry_point.replace(":", ".")
            wrappers.append(str(Call(path, (), dict(sorted(plain(wrapper.kwargs).items())))))

    # An env that its own module registers is found again through that module.
    creator = registered.entry_point
    module = (
        creator.partition(":")[0]
        if isinstance(creator, str)
        else str(getattr(creator, "__module__", ""))
    )
    is_built_in = module.startswith(("gymnasium.", "ale_py."))
    env_id = spec.id if is_built_in else f"{module}:{spec.id}"
    return EnvRecipe(env_id, args, tuple(wrappers)), spec.max_episode_steps


def _connectors(envs: Any, findings: Findings) -> tuple[str, ...]:
    pieces: list[str] = []
    while isinstance(envs, vec_env.VecEnvWrapper):
        if isinstance(envs, vec_env.VecNormalize):
            pieces[:0] = [f"scale_reward({envs.clip_reward})"] * envs.norm_reward
            pieces[:0] = [f"normalize({envs.clip_obs})"] * envs.norm_obs
        elif isinstance(envs, vec_env.VecFrameStack):
            pieces.insert(0, f"frame_stack({envs.stacked_obs.n_stack})")
        elif not isinstance(envs, _HARMLESS_VEC_WRAPPERS):
            findings.env_gaps.append(f"the wrapper {type(envs).__name__}")
        envs = envs.venv
    return tuple(map(canonical_connector, pieces))


def _hyperparameters(model: Any, algo: str, policy: str, findings: Findings) -> dict[str, Any]:
    resolved = resolve_hyperparameters(algo, policy, {})
    found = {name: plain(getattr(model, name)) for name in resolved if hasattr(model, name)}
    found["policy_kwargs"].pop("use_sde", None)
    for name in found.keys() & SCHEDULED:
        found[name] = _schedule(name, found[name], findings)
    if "train_freq" in found:
        count, unit = model.train_freq.frequency, model.train_freq.unit.value
        found["train_freq"] = count if unit == "step" else [count, unit]
    for kind in ("replay", "rollout"):
        if str(found.get(f"{kind}_buffer_class")).startswith(_OWN_BUFFERS):
            found[f"{kind}_buffer_class"] = found[f"{kind}_buffer_kwargs"] = None
    if noise := getattr(model.action_noise, "base_noise", model.action_noise):
        names = {kind: name for name, kind in NOISES.items()}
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
