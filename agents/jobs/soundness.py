"""Refuses a training whose score would be wrong, for a reason that only the env or model shows."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.registry import BUILT_IN
from agentctl.agents.envs import layouts
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.envs.values import stacked
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.survey import Survey
from agentctl.agents.sb3.hyperparameters import algorithm_class, for_acting
from agentctl.agents.sb3.models import build_model, stand_in_envs
from agentctl.agents.specs.recipes import AgentRecipe

SAMPLE_COUNT = 16


def check_fractions(found: Survey, pipelines: Pipelines) -> None:
    """Raises if observations have fractions, which their space's type would drop."""
    space = pipelines.context.observation_space
    if any(_drops_fractions(space, observation) for observation in found.observations):
        raise _refusal(found.recipe.id)
    has_own = any(type(s.connector) not in BUILT_IN.values() for s in pipelines.env_to_module)
    if not (has_own and layouts.has_whole_numbers(space)):
        return
    sample = stacked(space, list(found.observations[:1]) or _samples(space, 1))
    with separate_randomness(0):
        for stage in pipelines.env_to_module:
            sample = stage.connector.reset(sample)
            is_own = not type(stage.connector).__module__.startswith("agentctl.")
            if is_own and _drops_fractions(stage.connector.observation_space, sample):
                raise _refusal(f"The connector {stage.label}")


def check_predict(agent: AgentRecipe, pipelines: Pipelines) -> None:
    """Raises if a subclass's `predict` picks other actions than its policy would."""
    if algorithm_class(agent.algo_name).predict is algorithm_class(agent.algo).predict:
        return
    acting = replace(agent, hyperparameters=for_acting(agent))
    with separate_randomness(0):
        model = build_model(acting, stand_in_envs(agent, pipelines), "cpu")
        for observation in _samples(pipelines.observation_space, SAMPLE_COUNT):
            actions = [
                actor.predict(observation, deterministic=True)[0] for actor in (model, model.policy)
            ]
            if not np.array_equal(*actions):
                raise SpecError(
                    f"{agent.algo_class}.predict changes the policy's actions, and only the "
                    "policy is scored. Move that into a policy's _predict, or a connector."
                )


def _samples(space: Space[Any], count: int) -> list[Any]:
    space = deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def _drops_fractions(space: Space[Any], values: Any) -> bool:
    if parts := layouts.parts_of(space):
        return any(_drops_fractions(part, values[key]) for key, part in parts.items())
    is_whole = isinstance(space, spaces.Box) and space.dtype.kind != "f"
    return is_whole and np.asarray(values).dtype.kind == "f" and bool(np.any(np.mod(values, 1) > 0))


def _refusal(who: str) -> SpecError:
    return SpecError(
        f"{who} gives observations with fractions, which its space of whole numbers would drop. "
        "Give its observation_space the dtype float32."
    )
