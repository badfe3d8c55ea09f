"""Refuses an env whose observations would reach a trained model flattened in another order.

`flatten` keeps the order in its checkpoints. This covers what does not: Gymnasium's wrapper, and
checkpoints that were imported or are older.
"""

from contextlib import closing

import gymnasium as gym

from agentctl.agents.envs.factory import make_env, time_limit, wrappers_of
from agentctl.agents.envs.layouts import layout, reordering
from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe
from agentctl.agents.specs.training import TrainSpec


def check_same_order(trained: TrainSpec, env: EnvRecipe) -> None:
    own = trained.environment
    is_same_env = own.as_named == env.as_named
    steps = (*own.wrappers, *trained.agent.connectors)
    if is_same_env or env.agents or not any("flatten" in text.lower() for text in steps):
        return
    try:
        before, now = (_flattened_layouts(recipe, trained.agent) for recipe in (own, env))
    except SpecError:
        # The env of the training may be gone, and the job says what is wrong with the new one.
        return
    for pair in zip(before, now, strict=False):
        if problem := reordering(*pair):
            raise SpecError(
                f"The observations of {env.id} are in another order: {problem}. "
                "Declare them in the order of the training."
            )


def _flattened_layouts(recipe: EnvRecipe, agent: AgentRecipe) -> list[list[str]]:
    """Returns the layout of each space that a wrapper or a connector flattens."""
    # This brings in torch, which takes seconds.
    from agentctl.agents.sb3.models import build_pipelines

    with closing(make_env(recipe)) as env:
        pipelines = build_pipelines(agent, env, 1, time_limit(env), MetricsLogger(), training=False)
        flattened = [
            layer.env.observation_space
            for layer in wrappers_of(env)
            if isinstance(layer, gym.wrappers.FlattenObservation)
        ]
    flattened += pipelines.flattened_spaces
    return [names for names in map(layout, flattened) if len(names) > 1]
