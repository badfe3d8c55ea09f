"""What torch keeps under private names about hooks and shared memory. Check it at each release."""

import sys
from typing import Any

import torch


def members_of(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    """The dicts that hold a module's own submodules, weights and buffers."""
    return module._modules, module._parameters, module._buffers


def hooks_of(part: torch.nn.Module | torch.optim.Optimizer) -> list[dict[int, Any]]:
    """The dicts of those hooks of a module or optimizer that see or change its arithmetic."""
    if isinstance(part, torch.optim.Optimizer):
        return [part._optimizer_step_pre_hooks, part._optimizer_step_post_hooks]
    forward = [part._forward_pre_hooks, part._forward_hooks]
    return [*forward, part._backward_pre_hooks, part._backward_hooks]


def global_hooks() -> list[dict[int, Any]]:
    """The dicts of the hooks that torch calls for every module, or for every optimizer."""
    modules, optimizers = torch.nn.modules.module, sys.modules["torch.optim.optimizer"]
    return [
        modules._global_forward_pre_hooks,
        modules._global_forward_hooks,
        modules._global_backward_pre_hooks,
        modules._global_backward_hooks,
        optimizers._global_optimizer_pre_hooks,
        optimizers._global_optimizer_post_hooks,
    ]


def has_hooks(weight: torch.Tensor) -> bool:
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


def is_shared(tensor: torch.Tensor) -> bool:
    """Whether a view, compiled code or another process can reach its memory."""
    storage = tensor.untyped_storage()
    # The tensor counts as one user of its storage, and `storage` as another.
    has_views = torch._C._storage_Use_Count(storage._cdata) > 2
    return has_views or tensor._use_count() > 1 or storage.is_shared()  # type: ignore[attr-defined]
