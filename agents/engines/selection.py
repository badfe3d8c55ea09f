"""Chooses between the fast engine and stock SB3, for training and for acting."""

from typing import Any, NamedTuple

from agentctl.agents.engines.accelerated.obstacles import learning_obstacle
from agentctl.agents.engines.actors import PolicyActor
from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.actor import FastActor
from agentctl.agents.engines.fast.obstacles import (
    acting_obstacle,
    engine_obstacle,
    recipe_obstacle,
)
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.errors import SpecError


class EngineChoice(NamedTuple):
    """The engine of a job, `fast` or `stock`, and the reason if `auto` had to fall back."""

    name: str
    reason: str | None = None


def choose_for_training(context: TrainingContext) -> EngineChoice:
    spec, model = context.spec, context.model
    if spec.engine == "stock":
        return EngineChoice("stock")
    algo = spec.agent.algo
    obstacle = recipe_obstacle(spec.agent, model)
    return choose(
        spec.engine,
        obstacle
        or learning_obstacle(algo, model, must_pay=spec.engine == "auto" and not spec.runner_flag),
    )


def choose_for_acting(requested: str, algo: str, policy: Any) -> EngineChoice:
    if requested == "stock":
        return EngineChoice("stock")
    return choose(requested, acting_obstacle(algo, policy, must_pay=requested == "auto"))


def choose_for_baseline(requested: str) -> EngineChoice:
    return choose(requested, "runs networks, and a baseline has none")


def build_actor(
    engine: str,
    algo: str,
    policy: Any,
    n_envs: int,
    *,
    deterministic: bool,
    exploration_rate: float | None,
    has_masks: bool,
) -> FastActor | PolicyActor:
    sampling: dict[str, Any] = {
        "deterministic": deterministic,
        "exploration_rate": exploration_rate,
    }
    if engine == "fast":
        return FastActor(FAST_ALGORITHMS[algo], policy, n_envs, has_masks=has_masks, **sampling)
    return PolicyActor(policy, n_envs, **sampling)


def choose(requested: str, obstacle: str | None) -> EngineChoice:
    """Returns the engine for a request, where a model has that obstacle or none."""
    if requested == "stock":
        return EngineChoice("stock")
    obstacle = obstacle or engine_obstacle()
    if obstacle is None:
        return EngineChoice("fast")
    if requested == "fast":
        raise SpecError(f"The fast engine {obstacle}. Use --engine auto.")
    return EngineChoice("stock", f"the fast engine {obstacle}")
