"""Chooses between the fast engine and stock SB3, for training and for acting."""

from typing import Any, NamedTuple

from agentctl.agents.engines.actors import PolicyActor
from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.actor import FastActor
from agentctl.agents.engines.fast.callback_obstacles import callback_obstacle
from agentctl.agents.engines.fast.compiler.cache import compiler_obstacle
from agentctl.agents.engines.fast.networks.torch_streams import stream_obstacle
from agentctl.agents.engines.fast.obstacles import acting_obstacle, training_obstacle
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.errors import SpecError


class EngineChoice(NamedTuple):
    """`fast` or `stock`, and the reason if `auto` had to fall back."""

    name: str
    reason: str | None = None


def choose_for_training(context: TrainingContext) -> EngineChoice:
    obstacle = training_obstacle(context.spec.agent.algo, context.model)
    of_callbacks = filter(None, map(callback_obstacle, context.user_callbacks.callbacks))
    return _choose(context.spec.engine, obstacle or next(of_callbacks, None))


def choose_for_acting(requested: str, algo: str, policy: Any) -> EngineChoice:
    return _choose(requested, acting_obstacle(algo, policy))


def choose_for_baseline(requested: str) -> EngineChoice:
    return _choose(requested, "runs networks, and a baseline has none")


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


def _choose(requested: str, obstacle: str | None) -> EngineChoice:
    if requested == "stock":
        return EngineChoice("stock")
    # Last, since it may have to import Numba.
    obstacle = obstacle or stream_obstacle() or compiler_obstacle()
    if obstacle is None:
        return EngineChoice("fast")
    if requested == "fast":
        raise SpecError(f"The fast engine {obstacle}. Use --engine auto.")
    return EngineChoice("stock", f"the fast engine {obstacle}")
