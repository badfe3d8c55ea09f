"""Completes merged settings into a spec, by looking at the real env and the real algorithm."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.judging.other_envs import with_other_envs
from agentctl.agents.jobs.runners.resolution import with_runners_checked
from agentctl.agents.jobs.survey import Survey, survey_environment
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs import runners
from agentctl.agents.specs.algorithms import ALGORITHMS, MASKS, takes_masks
from agentctl.agents.specs.combinations import (
    NORMALIZING_ENV,
    SEVERAL_AGENTS,
    STOCK_ONLY,
    TRAINING,
    conflict,
)
from agentctl.agents.specs.evaluation import (
    DEFAULT_EPISODES,
    EVALUATION_SEED,
    EvalSpec,
    Protocol,
    default_step_cap,
    evaluation_width,
)
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.multi_agent import (
    ALGOS,
    NONE,
    RANDOM,
    Opponent,
    are_all_random,
    lineups,
    own_agents,
    split_opponent,
)
from agentctl.agents.specs.options import from_settings
from agentctl.agents.specs.other_envs import for_training
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe, ModelInput
from agentctl.agents.specs.training import MAX_DRAWN_SEED, TrainSpec
from agentctl.agents.user_code.imports import naming_secrets

DEFAULT_STEPS = 100_000
MILESTONES = 10
MIN_STEPS_BETWEEN_MILESTONES = 5_000


def resolve_evaluation(
    env_id: str,
    settings: Mapping[str, Any],
    *,
    agent: AgentRecipe | None = None,
    model_input: ModelInput | None = None,
    baseline: str | None = None,
) -> EvalSpec:
    environment, limit = resolve_environment(env_id, settings)
    episodes = settings.get("episodes", DEFAULT_EPISODES)
    opponents, scored_against = _resolve_opponents(environment, settings)
    opponents = (Opponent(),) if scored_against == RANDOM else opponents
    protocol = Protocol(
        episodes=episodes,
        seed=settings.get("seed", EVALUATION_SEED),
        deterministic=not settings.get("stochastic", not are_all_random(opponents)),
        max_steps=settings.get("max_steps", default_step_cap(limit)),
    )
    count = min(settings.get("env_runners", 0), episodes)
    if not count and (given := [key for key in runners.KEYS[1:] if settings.get(key)]):
        raise SpecError(f"--{given[0].replace('_', '-')} needs --env-runners.")
    return from_settings(
        EvalSpec,
        settings,
        n_envs=max(evaluation_width(episodes, settings.get("n_envs")), count),
        env_runners=count,
        environment=environment,
        protocol=protocol,
        agent=agent,
        model_input=model_input,
        baseline=baseline,
        opponents=opponents,
    )


def resolve_training(
    spec_class: type[TrainSpec],
    env_id: str,
    settings: Mapping[str, Any],
    model_input: ModelInput | None,
) -> TrainSpec:
    """Works out the defaults that depend on the env or on other settings."""
    found = survey_environment(env_id, for_training(settings))
    environment, limit = found.recipe, found.time_limit
    if found.normalizes:
        raise conflict(NORMALIZING_ENV, TRAINING)
    steps = settings.get("steps", DEFAULT_STEPS)
    milestone = max(steps // MILESTONES, MIN_STEPS_BETWEEN_MILESTONES)
    algo = settings.get("algo", spec_class.default_algo(env_id))
    opponents, scored_against = _resolve_opponents(environment, settings)
    spec = from_settings(
        spec_class,
        settings,
        **resolve_schedule(settings, steps, milestone, limit),
        environment=environment,
        agent=_resolve_agent(found, base_algorithm(algo), settings, opponents),
        opponents=opponents,
        callbacks=tuple(str(naming_secrets(parse_call(c))) for c in settings.get("callbacks", ())),
        scored_against=scored_against,
        model_input=model_input,
        seed_offset=settings.get("seed_offset", 0),
    )
    return _with_copies_apart(with_runners_checked(with_other_envs(spec, settings), settings))


def _with_copies_apart(spec: TrainSpec) -> TrainSpec:
    """Gives each copy of an env a process of its own, if they would drive one simulator."""
    from agentctl.agents.envs.probes.shared_simulators import share_a_simulator

    env, count = spec.environment, spec.agent.n_envs
    are_apart = spec.subprocess or count <= max(spec.env_runners, 1)
    if are_apart or env.agents or env.batch or not share_a_simulator(env):
        return spec
    if spec.runner_flag:
        raise SpecError(
            f"The copies of {env.id} in one process share a simulator. Add --env-runners {count}."
        )
    return replace(spec, subprocess=True)


def resolve_schedule(
    settings: Mapping[str, Any], steps: int, milestone: int, limit: int | None
) -> dict[str, Any]:
    """The fields of a training that say how long it is, and how it is evaluated and saved."""
    episodes = settings.get("eval_episodes", DEFAULT_EPISODES)
    eval_every = settings.get("eval_every", milestone) if episodes else 0
    return {
        "steps": steps,
        "seed": settings.get("seed", secrets.randbelow(MAX_DRAWN_SEED)),
        "time_limit": limit,
        "eval_every": eval_every,
        "eval_episodes": episodes,
        "eval_max_steps": settings.get("eval_max_steps", default_step_cap(limit)),
        "eval_n_envs": evaluation_width(episodes, settings.get("eval_n_envs")),
        "checkpoint_every": settings.get("checkpoint_every", eval_every or milestone),
    }


def base_algorithm(algo: str) -> str:
    """The name of an algorithm, or of the one that a `module.Class` derives from."""
    if "." not in algo:
        return algo
    from agentctl.agents.sb3 import hyperparameters

    return hyperparameters.base_algorithm(algo)


def resolve_environment(env_id: str, settings: Mapping[str, Any]) -> tuple[EnvRecipe, int | None]:
    """Returns the recipe, and the env's time limit."""
    found = survey_environment(env_id, settings)
    return found.recipe, found.time_limit


def mask_remarks(env_id: str, settings: Mapping[str, Any], agent: AgentRecipe) -> list[str]:
    """Warns if a model is to play an env of one agent whose masks it has not learnt with."""
    found = survey_environment(env_id, settings)
    if agent.uses_masks or found.recipe.agents or not needs_masks(found):
        return []
    return ["This model ignores the env's action masks, since it has learnt without them."]


def needs_masks(found: Survey) -> bool:
    """Whether an env has masks, and actions to which maskable_ppo can apply them."""
    return found.has_masks and all(takes_masks(actions) for _, actions in found.spaces.values())


def _resolve_opponents(
    environment: EnvRecipe, settings: Mapping[str, Any]
) -> tuple[tuple[Opponent, ...], str]:
    """The opponents that were named, and else whom the model is scored against.

    The settings have each opponent that is a model under "pinned", by its text.
    """
    texts = list(settings.get("opponents", ()))
    if not environment.agents:
        given = [key for key in ("policy_map", "past_opponents") if settings.get(key)]
        if given := given + (["opponent"] if texts not in ([], [NONE]) else []):
            flag = f"--{given[0].replace('_', '-')}"
            raise SpecError(f"{flag} is for PettingZoo envs, and {environment.id} has one agent.")
        return (), ""
    if texts == [NONE]:
        return (), NONE
    if not texts:
        from agentctl.agents.collectors.seats.opponents import is_zero_sum

        return (), RANDOM if is_zero_sum(environment) else ""
    pinned, opponents = settings.get("pinned", {}), []
    for text in texts:
        pattern, who = split_opponent(text)
        if who != RANDOM and text not in pinned:
            raise SpecError(f"The opponent {text} cannot be varied here. Use sweep.")
        opponents.append(pinned.get(text) or Opponent(pattern))
    lineups(environment.agents, opponents)
    return tuple(opponents), ""


def _pipelines_for(found: Survey, agent: AgentRecipe, opponents: Sequence[Opponent]) -> list[Any]:
    """Returns the pipelines that end in the model's spaces, for each agent that learns."""
    from agentctl.agents.sb3.models import Spaces, build_pipelines

    env = found.recipe
    if env.agents and agent.algo not in ALGOS:
        raise conflict(STOCK_ONLY, SEVERAL_AGENTS)
    if agent.uses_masks and not (found.has_masks or env.agents):
        raise SpecError(
            f"{agent.algo} needs an env with a method {MASKS}(), and {env.id} has none."
        )
    return [
        build_pipelines(
            agent, Spaces(*found.spaces[name]), 1, found.time_limit, MetricsLogger(), training=True
        )
        for name in (own_agents(env.agents, opponents) if env.agents else [""])
    ]


def _resolve_agent(
    found: Survey, algo: str, settings: Mapping[str, Any], opponents: Sequence[Opponent]
) -> AgentRecipe:
    # These bring in torch, which takes seconds. A mistake in the env has been reported by now.
    from agentctl.agents.connectors.registry import canonical_connector
    from agentctl.agents.jobs.soundness import check_fractions, check_predict
    from agentctl.agents.sb3.hyperparameters import algorithm_class, resolve_hyperparameters
    from agentctl.agents.sb3.model_classes import can_be_masked
    from agentctl.agents.sb3.spaces import check_policy, check_spaces, choose_policy
    from agentctl.agents.sb3.subclasses import with_own_defaults

    connectors = tuple(map(canonical_connector, settings.get("connectors", ())))
    agent = from_settings(
        AgentRecipe,
        settings,
        algo=algo,
        policy="",
        n_envs=settings.get("n_envs", found.width),
        hyperparameters={},
        connectors=connectors,
    )
    environment = found.recipe
    # A model that goes on from another sees and acts as that one did.
    agent = replace(
        agent,
        converts_dtypes=settings.get("converts_dtypes", True),
        masked=settings.get("masked", False),
    )
    pipelines, *others = _pipelines_for(found, agent, opponents)
    if not any(each.has_whole_numbers for each in (pipelines, *others)):
        agent = replace(agent, converts_dtypes=False)
    spaces = pipelines.observation_space, pipelines.action_space
    check_spaces(algo, environment.id, pipelines, ALGOS if environment.agents else ALGORITHMS)
    named = settings.get("algo", algo)
    policy = settings.get("policy", choose_policy(algo, pipelines.observation_space))
    if "policy" not in settings and policy not in algorithm_class(algo).policy_aliases:
        seen = "images" if policy.startswith("Cnn") else "a Dict of observations"
        raise SpecError(
            f"{algo} has no policy for {seen}, as {environment.id} gives. "
            "Add --connector flatten, or choose another --algo."
        )
    hyperparameters = resolve_hyperparameters(named, policy, settings.get("set", {}))
    agent = replace(agent, policy=policy, hyperparameters=hyperparameters)
    check_policy(agent, environment.id, pipelines.observation_space)
    is_maskable = any(takes_masks(each.action_space) for each in (pipelines, *others))
    if "masked" not in settings and found.has_masks and is_maskable:
        agent = replace(agent, masked=can_be_masked(algo, named, policy))
    # A model that goes on from another is used to what the env gives.
    if "converts_dtypes" not in settings:
        check_fractions(found, pipelines)
    if named == algo:
        return agent
    agent = replace(agent, algo_class=named)
    agent = replace(
        agent, hyperparameters=with_own_defaults(agent, settings.get("set", {}), spaces)
    )
    check_predict(agent, pipelines)
    return agent
