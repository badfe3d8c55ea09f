"""Completes merged settings into an OfflineSpec, by looking at the datasets and any env."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gymnasium import Space, spaces

from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.datasets.locations import locate
from agentctl.agents.datasets.reader import DatasetReader, open_dataset
from agentctl.agents.envs import layouts
from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.jobs.judging.other_envs import with_other_envs
from agentctl.agents.jobs.resolution import MILESTONES, resolve_environment, resolve_schedule
from agentctl.agents.jobs.survey import survey
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.sb3.models import Spaces, build_pipelines
from agentctl.agents.sb3.spaces import check_policy, check_spaces, choose_policy, describe_both
from agentctl.agents.specs.algorithms import OFFLINE_ALGORITHMS
from agentctl.agents.specs.combinations import OFFLINE, SEVERAL_AGENTS, conflict
from agentctl.agents.specs.evaluation import EVALUATION_SEED, SEED_OFFSET_STEP, offset_avoiding
from agentctl.agents.specs.literals import Call
from agentctl.agents.specs.offline import (
    NO_ENV,
    OWN_SETTINGS,
    SB3_SETTINGS,
    VALIDATION_LOSS,
    OfflineSpec,
)
from agentctl.agents.specs.options import from_settings
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe, ModelInput

DEFAULT_UPDATES = {"bc": 10_000, "marwil": 10_000, "td3_bc": 20_000}
MIN_UPDATES_BETWEEN_MILESTONES = 500
# As in the paper.
TD3_BC_NET_ARCH = [256, 256]


def resolve_offline(
    spec_class: type[OfflineSpec],
    env_id: str,
    settings: Mapping[str, Any],
    model_input: ModelInput | None,
) -> OfflineSpec:
    """The settings have each dataset under "pinned", by its text."""
    if unpinned := [text for text in settings["datasets"] if text not in settings["pinned"]]:
        raise SpecError(f"The dataset {unpinned[0]} cannot be varied here. Use sweep.")
    # By hash, so that the order in which they were named makes no other run.
    datasets = sorted(map(settings["pinned"].get, settings["datasets"]), key=lambda d: d.sha256)
    readers = [open_dataset(locate(dataset), dataset.name) for dataset in datasets]
    environment, limit = _environment(env_id, settings, readers)
    algo = settings.get("algo", spec_class.default_algo(env_id))
    steps = settings.get("steps", DEFAULT_UPDATES[algo])
    milestone = max(steps // MILESTONES, min(MIN_UPDATES_BETWEEN_MILESTONES, steps))
    given = {**settings, **({"eval_episodes": 0} if env_id == NO_ENV else {})}
    seeds = [seed for reader in readers for seed in reader.seeds]
    # The seeds that a parent had to avoid stay out of its child's evaluations.
    seeds += range(EVALUATION_SEED, settings.get("seed_offset", 0), SEED_OFFSET_STEP)
    found = common_spaces(environment, readers)
    spec = from_settings(
        spec_class,
        settings,
        **resolve_schedule(given, steps, milestone, limit),
        environment=environment,
        agent=_agent(algo, settings, found, limit, is_new=model_input is None),
        datasets=tuple(datasets),
        seed_offset=offset_avoiding(seeds),
        model_input=model_input,
        algo=algo,
        own_settings=_own_settings(algo, settings.get("set", {})),
    )
    spec = with_other_envs(spec, {**settings, "wrappers": environment.wrappers})
    if spec.eval_episodes or not spec.held_out_episodes:
        return spec
    best_by = settings.get("best_by", f"{VALIDATION_LOSS}:min")
    eval_every = settings.get("eval_every", milestone)
    return replace(spec, eval_every=eval_every, best_by=best_by if eval_every else spec.best_by)


def common_spaces(environment: EnvRecipe, readers: Sequence[DatasetReader]) -> Spaces:
    """The env's spaces, or without one the datasets'. Raises unless they all agree."""
    first = readers[0]
    name, found = f"the dataset {first.name}", Spaces(first.observation_space, first.action_space)
    if environment.id != NO_ENV:
        name, found = environment.id, Spaces(*survey(environment, environment.facts).spaces[""])
    wanted = _described(found)
    for reader in readers:
        for what, text in _described(reader).items():
            if text != wanted[what]:
                raise reader.error(f"has {text} {what}, and {name} has {wanted[what]}")
    return found


def _described(owner: Spaces | DatasetReader) -> dict[str, str]:
    return describe_both(_sorted(owner.observation_space), _sorted(owner.action_space))


def _sorted(space: Space[Any]) -> Space[Any]:
    """Minari does not keep the order of a Dict's keys."""
    parts = {key: _sorted(part) for key, part in layouts.parts_of(space).items()}
    # As a Dict, a Tuple's parts are described without their bounds too.
    return spaces.Dict(sorted((str(key), part) for key, part in parts.items())) if parts else space


def _environment(
    env_id: str, settings: Mapping[str, Any], readers: Sequence[DatasetReader]
) -> tuple[EnvRecipe, int | None]:
    if env_id == NO_ENV:
        return EnvRecipe(NO_ENV), None
    environment, limit = resolve_environment(env_id, settings)
    if environment.agents:
        raise conflict(OFFLINE, SEVERAL_AGENTS)
    if not (reader := next((reader for reader in readers if reader.dropped_keys), None)):
        return environment, limit
    keys = layouts.parts_of(survey(environment, environment.facts).spaces[""][0]).keys()
    if keys.isdisjoint(reader.dropped_keys):
        return environment, limit
    kept = [key for key in keys if key not in reader.dropped_keys]
    wrappers = [*environment.wrappers, str(Call("FilterObservation", (), {"filter_keys": kept}))]
    return resolve_environment(env_id, {**settings, "wrappers": wrappers})


def _agent(
    algo: str, settings: Mapping[str, Any], found: Spaces, limit: int | None, *, is_new: bool
) -> AgentRecipe:
    """Returns the recipe of the SB3 model. Unless it `is_new`, its network is a parent's."""
    base, given = OFFLINE_ALGORITHMS[algo], dict(settings.get("set", {}))
    known = [*SB3_SETTINGS[algo], *OWN_SETTINGS[algo], "policy_kwargs"]
    known += ["use_sde"] if base == "ppo" else []
    if unknown := [name for name in given if name not in known]:
        hint = did_you_mean(unknown[0], known, f"It takes {', '.join(known)}.")
        raise SpecError(f"{algo} has no setting {unknown[0]!r}.{hint}")
    arguments = SB3_SETTINGS[algo] | {k: v for k, v in given.items() if k not in OWN_SETTINGS[algo]}
    connectors: list[str] = []
    if base == "td3":
        if not isinstance(found.action_space, spaces.Box):
            raise SpecError(
                f"{algo} needs Box actions, not {found.action_space}. Use bc or marwil."
            )
        network = {"net_arch": TD3_BC_NET_ARCH} if is_new else {}
        arguments["policy_kwargs"] = network | given.get("policy_kwargs", {})
        space = found.observation_space
        connectors += (
            ["normalize"] if isinstance(space, spaces.Box) and len(space.shape) < 2 else []
        )
    connectors = list(map(canonical_connector, settings.get("connectors", connectors)))
    converts_dtypes = is_new or settings.get("converts_dtypes", True)
    agent = AgentRecipe(base, "", 1, {}, tuple(connectors), converts_dtypes=converts_dtypes)
    pipelines = build_pipelines(agent, found, 1, limit, MetricsLogger(), training=True)
    agent = replace(agent, converts_dtypes=converts_dtypes and pipelines.has_whole_numbers)
    check_spaces(base, "the dataset", pipelines, ())
    policy = choose_policy(base, pipelines.observation_space)
    resolved = resolve_hyperparameters(base, policy, arguments)
    if base == "ppo":
        # PPO checks that its rollout is made of whole batches.
        resolved["n_steps"] = resolved["batch_size"]
    agent = replace(agent, policy=policy, hyperparameters=resolved)
    check_policy(agent, "the dataset", pipelines.observation_space)
    return agent


def _own_settings(algo: str, given: Mapping[str, Any]) -> dict[str, float]:
    own = {name: given.get(name, default) for name, default in OWN_SETTINGS[algo].items()}
    for name, value in own.items():
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise SpecError(f"{name} must be a number, 0 or more, not {value!r}.")
    if own.get("label_smoothing", 0) >= 1:
        raise SpecError("label_smoothing must be below 1, or no logged action would count.")
    return {name: float(value) for name, value in own.items()}
