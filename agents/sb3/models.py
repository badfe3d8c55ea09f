"""Builds SB3 models and policies from a recipe, so that no saved pickle is ever needed."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from gymnasium import Space
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.vector_envs import blank_envs
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.hyperparameters import constructor_arguments, for_acting
from agentctl.agents.sb3.machine import sizes
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.agents.sb3.model_classes import classes_for
from agentctl.agents.sb3.subclasses import arguments_to_pass
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.recipes import AgentRecipe

Weights = Mapping[str, torch.Tensor]
_WITHOUT_SETUP = {internals.INIT_SETUP_MODEL: False}
_is_dry_run = ContextVar("is_dry_run", default=False)


class HasSpaces(Protocol):
    @property
    def observation_space(self) -> Space[Any]: ...

    @property
    def action_space(self) -> Space[Any]: ...


@dataclass(frozen=True)
class Spaces:
    observation_space: Space[Any]
    action_space: Space[Any]


def build_pipelines(
    agent: AgentRecipe,
    env: HasSpaces,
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
        converts_dtypes=agent.converts_dtypes,
    )
    return Pipelines(agent.connectors, context)


@contextmanager
def dry_run() -> Iterator[None]:
    """A block whose models are only looked at, and so need no values in their large layers."""
    token = _is_dry_run.set(True)
    try:
        yield
    finally:
        _is_dry_run.reset(token)


def build_model(agent: AgentRecipe, envs: VecEnv, device: str, **extra: Any) -> Any:
    """The model for training."""
    filling = internals.large_layers_unfilled() if _is_dry_run.get() else nullcontext()
    with sizes.within_memory(device), filling:
        model = _construct(agent, envs, device, extra)
    sizes.check_batch(model)
    return model


def build_policy(agent: AgentRecipe, pipelines: Pipelines, weights: Weights, device: str) -> Any:
    """The network alone, for acting, without the buffers of training."""
    envs = stand_in_envs(agent, pipelines)
    acting = replace(agent, hyperparameters=for_acting(agent))
    try:
        # On a busy machine, several threads take many times as long to draw orthogonal weights.
        with _to_be_loaded(agent, weights), using_threads(1):
            policy = new_policy(_construct(acting, envs, device, _WITHOUT_SETUP))
        load_weights(policy, weights)
    except Exception as error:
        if isinstance(error, SpecError) and not agent.algo_class:
            raise
        if not agent.algo_class:
            raise _refusal(agent, error) from error
        # A subclass may need its networks in its constructor, or change them as it sets them up.
        with _to_be_loaded(agent, weights):
            policy = _construct(acting, envs, device, {}).policy
        load_weights(policy, weights)
    policy.set_training_mode(False)
    return policy.to(device)


def stand_in_envs(agent: AgentRecipe, pipelines: Pipelines) -> VecEnv:
    """Envs that cannot step, on which the model can be built as it was for training."""
    blank = blank_envs(pipelines.observation_space, pipelines.action_space, agent.n_envs)
    return ConnectedEnvs(blank, pipelines, MetricsLogger())


def new_policy(model: Any) -> Any:
    """A policy as the model builds its own, with weights from torch's generator."""
    arguments = dict(model.policy_kwargs)
    if model.use_sde:
        arguments["use_sde"] = True
    spaces = model.observation_space, model.action_space
    # ARS's policies have no optimizer, and so take no schedule.
    schedule = () if hasattr(model, "n_delta") else (lambda _: 0.0,)
    with internals.optimizers_without_compiler():
        return model.policy_class(*spaces, *schedule, **arguments)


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


def _construct(agent: AgentRecipe, envs: VecEnv, device: str, extra: Mapping[str, Any]) -> Any:
    arguments = given = {**constructor_arguments(agent.hyperparameters, envs.action_space), **extra}
    if agent.algo_class:
        arguments = arguments_to_pass(agent, arguments, (envs.observation_space, envs.action_space))
    classes = classes_for(agent, envs.pipelines.mixed if isinstance(envs, ConnectedEnvs) else None)
    if classes.policy_kwargs:
        arguments["policy_kwargs"] = given["policy_kwargs"] | classes.policy_kwargs
    try:
        with internals.optimizers_without_compiler():
            model = classes.model(classes.policy, envs, device=device, **arguments)
    except SpecError:
        raise
    except Exception as error:
        raise _refusal(agent, error) from error
    # Without a logger of its own, every learn() leaves a temporary folder behind.
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model


def _refusal(agent: AgentRecipe, error: Exception) -> SpecError:
    return SpecError(f"{agent.algo_name} refuses these settings: {describe(error)}")


@contextmanager
def _to_be_loaded(agent: AgentRecipe, weights: Weights) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        # Code that needs trust may build what no checkpoint holds, such as a pretrained network.
        if not unlisted_names(agent):
            stack.enter_context(sizes.no_larger_than(weights.values()))
            stack.enter_context(internals.large_layers_unfilled())
        yield
