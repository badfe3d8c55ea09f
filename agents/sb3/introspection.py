"""Works out the spec of a model that someone else's script has built."""

from dataclasses import replace
from typing import Any

from stable_baselines3.common import vec_env
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.connectors.scaling import EPSILON
from agentctl.agents.envs.gaps import SpecGaps, is_storable, plain
from agentctl.agents.envs.introspection import describe_environment
from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.hyperparameters import NOISES, SCHEDULED, resolve_hyperparameters
from agentctl.agents.sb3.model_settings import as_they_were_given, noise_settings
from agentctl.agents.sb3.models import build_pipelines
from agentctl.agents.sb3.vecnormalize import scaling_state
from agentctl.agents.specs.algorithms import ALGORITHMS, TRAINABLE
from agentctl.agents.specs.evaluation import DEFAULT_EPISODES, default_step_cap, evaluation_width
from agentctl.agents.specs.recipes import AgentRecipe
from agentctl.agents.specs.training import TrainSpec

_HARMLESS_VEC_WRAPPERS = (
    vec_env.VecMonitor,
    vec_env.VecTransposeImage,
    vec_env.VecCheckNan,
    vec_env.VecVideoRecorder,
)


def describe_model(model: Any, steps: int) -> tuple[TrainSpec, list[str]]:
    """The spec, and notices about whatever it could not capture."""
    gaps = SpecGaps()
    algo = _algorithm(model)
    aliases = {policy: name for name, policy in model.policy_aliases.items()}
    policy = aliases.get(model.policy_class) or plain(model.policy_class)
    environment, limit = describe_environment(model.env, gaps)
    agent = AgentRecipe(algo, policy, model.n_envs, _hyperparameters(model, algo, policy, gaps))
    agent = replace(
        agent, masked=ALGORITHMS[algo].can_be_masked and hasattr(model.policy, "masked_by")
    )
    agent = _with_connectors(model, agent, gaps)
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
        env_gaps=tuple(gaps.env),
    )
    return spec, [*(f"The spec lacks {gap}." for gap in gaps.env), *gaps.notices]


def script_pipelines(envs: Any, agent: AgentRecipe) -> Pipelines:
    """The connectors that stand for the script's wrappers, with their present statistics."""
    pipelines = build_pipelines(agent, envs.unwrapped, 1, None, MetricsLogger(), training=True)
    pipelines.load_state(scaling_state(vec_env.unwrap_vec_normalize(envs)))
    return pipelines


def env_id_of(env: Any) -> str | None:
    """The id of an env or of a VecEnv's first one, if it is registered and in this process."""
    inner = getattr(env, "unwrapped", env)
    first = inner.envs[0].unwrapped if isinstance(inner, vec_env.DummyVecEnv) else inner
    env_id = getattr(getattr(first, "spec", None), "id", None)
    return env_id if isinstance(env_id, str) else None


def _algorithm(model: Any) -> str:
    names = {ALGORITHMS[name].path.rpartition(".")[2]: name for name in TRAINABLE}
    for base in type(model).__mro__:
        if base.__name__ in names:
            return names[base.__name__]
    raise SpecError(f"agentctl cannot record the algorithm {type(model).__name__}.")


def _connectors(envs: Any, gaps: SpecGaps) -> tuple[str, ...]:
    connectors: list[str] = []
    has_vecnormalize = False
    while isinstance(envs, vec_env.VecEnvWrapper):
        if (
            isinstance(envs, vec_env.VecNormalize)
            and envs.epsilon == EPSILON
            and not has_vecnormalize
        ):
            has_vecnormalize = True
            if envs.norm_reward:
                connectors.insert(0, f"scale_reward({envs.clip_reward})")
            if envs.norm_obs:
                connectors.insert(0, f"normalize({envs.clip_obs})")
        elif isinstance(envs, vec_env.VecFrameStack):
            connectors.insert(0, f"frame_stack({envs.stacked_obs.n_stack})")
        elif not isinstance(envs, _HARMLESS_VEC_WRAPPERS):
            gaps.env.append(f"the wrapper {type(envs).__name__}")
        envs = envs.venv
    return tuple(map(canonical_connector, connectors))


def _with_connectors(model: Any, agent: AgentRecipe, gaps: SpecGaps) -> AgentRecipe:
    """The agent with connectors for the script's VecEnv wrappers, if those can be built.

    They are tried now, so that a wrapper with no matching connector does not cost the checkpoint.
    """
    try:
        connected = replace(agent, connectors=_connectors(model.env, gaps))
        script_pipelines(model.env, connected)
    except SpecError:
        gaps.env.append("VecNormalize or VecFrameStack, as the script has set it up")
        return agent
    return connected


def _hyperparameters(model: Any, algo: str, policy: str, gaps: SpecGaps) -> dict[str, Any]:
    resolved = resolve_hyperparameters(algo, policy, {})
    found = {name: plain(getattr(model, name)) for name in resolved if hasattr(model, name)}
    found["policy_kwargs"] = _policy_kwargs(found["policy_kwargs"], gaps)
    found = as_they_were_given(found, resolved)
    for name in found.keys() & SCHEDULED:
        found[name] = _schedule(name, found[name], gaps)
    if "train_freq" in found:
        count, unit = model.train_freq.frequency, model.train_freq.unit.value
        found["train_freq"] = count if unit == "step" else [count, unit]
    if noise := getattr(model.action_noise, "base_noise", model.action_noise):
        found |= _noise(noise, gaps)
    for name in resolved.keys() & found.keys():
        if is_storable(found[name]):
            resolved[name] = found[name]
        else:
            gaps.notices.append(f"The spec lacks the setting {name}.")
    return resolved | {name: True for name in ALGORITHMS[algo].switches if vars(model).get(name)}


def _noise(noise: Any, gaps: SpecGaps) -> dict[str, Any]:
    if type(noise) in NOISES.values() and (
        settings := noise_settings(type(noise).__name__, *internals.noise_mean_and_std(noise))
    ):
        return settings
    gaps.notices.append("The spec lacks the action noise.")
    return {}


def _policy_kwargs(given: dict[str, Any], gaps: SpecGaps) -> dict[str, Any]:
    kept = {name: value for name, value in given.items() if name != "use_sde"}
    for name, value in kept.items():
        if not is_storable(value):
            # Left out, it would give another network that the weights might still fit.
            kept[name] = "<unrecorded>"
            gaps.notices.append(f"The spec lacks policy_kwargs.{name}, which loading needs.")
    return kept


def _schedule(name: str, value: Any, gaps: SpecGaps) -> Any:
    value = value.value_schedule if isinstance(value, FloatSchedule) else value
    if isinstance(value, ConstantSchedule):
        return value.val
    if isinstance(value, LinearSchedule) and (value.end, value.end_fraction) == (0, 1):
        return f"lin_{float(value.start)!r}"
    if callable(value):
        gaps.notices.append(f"{name} is a function, and the spec has only its first value.")
        return float(value(1.0))
    return value
