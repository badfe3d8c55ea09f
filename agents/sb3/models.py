"""Builds SB3 models and policies from a recipe, so that no saved pickle is ever needed."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.vector_envs import blank_envs
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.hyperparameters import (
    algorithm_class,
    constructor_arguments,
    policy_class,
    without_training_code,
)
from agentctl.agents.sb3.subclasses import arguments_to_pass
from agentctl.agents.specs.recipes import AgentRecipe

Weights = Mapping[str, torch.Tensor]


def build_pipelines(
    agent: AgentRecipe,
    env: Env | VecEnv,
    n_envs: int,
    time_limit: int | None,
    metrics: MetricsLogger,
    *,
    training: bool,
) -> Pipelines:
    context = Context(
        observation_space=env.observation_space,
        action_space=env.action_space,
        n_envs=n_envs,
        gamma=agent.hyperparameters.get("gamma", 0.99),
        time_limit=time_limit,
        training=training,
        metrics=metrics,
    )
    return Pipelines(agent.connectors, context)


def build_model(agent: AgentRecipe, envs: VecEnv, device: str, **extra: Any) -> Any:
    arguments = constructor_arguments(agent.hyperparameters, envs.action_space) | extra
    if agent.algo_class:
        arguments = arguments_to_pass(agent, arguments, (envs.observation_space, envs.action_space))
    policy = policy_class(agent.algo_name, agent.policy)
    try:
        with internals.optimizers_without_compiler():
            model = algorithm_class(agent.algo_name)(policy, envs, device=device, **arguments)
    except Exception as error:
        raise SpecError(f"{agent.algo_name} refuses these settings: {describe(error)}") from error
    # Without a logger of its own, every learn() leaves a temporary folder behind.
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model


def build_policy(agent: AgentRecipe, pipelines: Pipelines, weights: Weights, device: str) -> Any:
    """The network alone, for acting, without the buffers of training."""
    envs = stand_in_envs(agent, pipelines)
    acting = replace(agent, hyperparameters=without_training_code(agent.hyperparameters))
    with warnings.catch_warnings(action="ignore"):
        shell = build_model(acting, envs, device, **{internals.INIT_SETUP_MODEL: False})
    policy = new_policy(shell).to(device)
    load_weights(policy, weights)
    policy.set_training_mode(False)
    return policy


def stand_in_envs(agent: AgentRecipe, pipelines: Pipelines) -> VecEnv:
    """Envs that cannot step, on which the model can be built as it was for training."""
    envs = blank_envs(pipelines.observation_space, pipelines.action_space)
    # Constructors check their settings against this, as PPO does the size of a rollout.
    envs.num_envs = agent.n_envs
    return envs


def new_policy(model: Any) -> Any:
    """A policy as the model builds its own, with weights from torch's generator."""
    arguments = dict(model.policy_kwargs)
    if model.use_sde:
        arguments["use_sde"] = True
    spaces = model.observation_space, model.action_space
    with internals.optimizers_without_compiler():
        return model.policy_class(*spaces, lambda _: 0.0, **arguments)


def load_weights(policy: torch.nn.Module, weights: Weights) -> None:
    saved = {name: list(tensor.shape) for name, tensor in weights.items()}
    built = {name: list(tensor.shape) for name, tensor in policy.state_dict().items()}
    for name in [*saved, *built]:
        if saved.get(name) != built.get(name):
            raise SpecError(
                f"These settings change the network's shape: {name} is {saved.get(name, 'absent')} "
                f"in the checkpoint, and would be {built.get(name, 'absent')}. "
                "Drop the override, or train a new model."
            )
    policy.load_state_dict(weights)
