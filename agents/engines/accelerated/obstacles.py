"""Says why the fast engine cannot follow a model that someone else's code has had its hands on.

fast/obstacles.py goes by a model's settings. This holds its parts to what SB3 makes of those.
An obstacle is the end of a sentence that begins with "The fast engine".
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from agentctl.agents.engines.accelerated import torch_internals
from agentctl.agents.engines.accelerated.patches import patched_method, patched_part
from agentctl.agents.engines.accelerated.snapshots import PARTS
from agentctl.agents.engines.fast.obstacles import (
    acting_obstacle,
    engine_obstacle,
    settings_obstacle,
)
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.fast.rehearsals import rehearse_training
from agentctl.agents.sb3 import internals

FROZEN = "does not cover frozen weights, unless they are so from the start"


def learning_obstacle(algo: str, model: Any, *, must_pay: bool = False) -> str | None:
    """Returns why the fast engine cannot train the model as it is now, or None if it can.

    If it `must_pay`, being slower than SB3 is a reason too.
    """
    if obstacle := settings_obstacle(algo, model):
        return obstacle
    if name := patched_method(model, internals.learning_methods(model)):
        return f"does not cover your own {name}"
    modules = list(model.policy.modules())
    for name in PARTS:
        if getattr(model, name, model.policy) not in modules:
            return f"does not cover a model whose {name} is not its policy's"
    buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
    optimizers = [optimizer for _, optimizer in internals.optimizers(model)]
    if any(map(any, map(torch_internals.hooks_of, optimizers))):
        return "does not cover an optimizer with hooks"
    if buffer.n_envs != model.n_envs or (
        hasattr(model, "rollout_buffer") and buffer.buffer_size != model.n_steps
    ):
        return "does not cover a buffer of another size than the model's settings give"
    obstacle = _parts_obstacle(model.policy, [buffer, *optimizers])
    return obstacle or rehearse_training(FAST_ALGORITHMS[algo], model, must_pay=must_pay)


def predicting_obstacle(algo: str, policy: Any) -> str | None:
    """Returns why the fast engine cannot act with the policy as it is now, or None if it can."""
    return (
        _parts_obstacle(policy, [])
        or acting_obstacle(algo, policy, must_pay=True)
        or engine_obstacle()
    )


def tensors_obstacle(tensors: Iterable[torch.Tensor]) -> str | None:
    """Returns why kernels cannot stand in for these weights, or None if they can."""
    for tensor in tensors:
        if (tensor.is_floating_point() and tensor.dtype != torch.float32) or not tensor.is_cpu:
            return f"does not cover weights of {tensor.dtype} on {tensor.device}"
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return f"does not cover weights of the class {type(tensor).__name__}"
    return None


def optimizer_obstacle(
    optimizer: Any, weights: Sequence[torch.Tensor], others: Iterable[torch.Tensor]
) -> str | None:
    """Returns why torch's optimizer would do other than step all these weights alike.

    It may hold the `others` too, which other optimizers step: a shared extractor's, in TD3.
    """
    if not all(tensor.requires_grad for tensor in weights):
        return FROZEN
    elsewhere = set(map(id, others))
    held = [tensor for tensor in optimizer.param_groups[0]["params"] if id(tensor) not in elsewhere]
    trained = [tensor for tensor in held if tensor.requires_grad]
    if sorted(map(id, trained)) != sorted(map(id, weights)):
        return "does not cover an optimizer that has other weights than its network"
    if any(map(torch_internals.has_hooks, trained)):
        return "does not cover weights with hooks"
    steps = {float(optimizer.state.get(tensor, {}).get("step", 0)) for tensor in trained}
    return "does not cover weights with unlike numbers of updates" if len(steps) > 1 else None


def _parts_obstacle(policy: Any, other_parts: list[Any]) -> str | None:
    modules = list(policy.modules())
    if any(torch_internals.global_hooks()) or any(map(any, map(torch_internals.hooks_of, modules))):
        return "does not cover a network with hooks"
    heads = [module.action_dist for module in modules if hasattr(module, "action_dist")]
    if name := patched_part([*modules, *heads, *other_parts]):
        return f"does not cover your own {name}"
    return tensors_obstacle(policy.parameters())
