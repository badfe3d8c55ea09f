"""Stand-ins that can be recorded, for the libraries' functions and modules that cannot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn


def _batch_renorm(layer: Any, x: torch.Tensor) -> Any:
    """Batch renormalisation (Ioffe, 2017), whose corrections do nothing during the warm-up."""
    mean, variance = layer.ra_mean, layer.ra_var
    if layer.training:
        own_mean, own_variance = x.mean(0), x.var(0)
        with torch.no_grad():
            is_warm, deviation = layer.steps > layer.warmup_steps, (variance + layer.eps).sqrt()
            ratio = ((own_variance + layer.eps).sqrt() / deviation).clamp(
                1 / layer.rmax, layer.rmax
            )
            shift = ((own_mean - mean) / deviation).clamp(-layer.dmax, layer.dmax)
            ratio = torch.where(is_warm, ratio, 1)
            mean += layer.momentum * (own_mean - mean)
            variance += layer.momentum * (own_variance - variance)
            layer.steps.add_(1)
        # The slope of a square root at 0 would spoil even a branch that is not taken.
        spread = torch.where(is_warm, own_variance, 1).sqrt()
        mean = own_mean - torch.where(is_warm, shift, 0) * spread / ratio
        variance = own_variance / (ratio * ratio)
    scale = (variance + layer.eps).rsqrt()
    if not layer.affine:
        return (x - mean) * scale
    return torch.addcmul(layer.bias, x - mean, scale * layer.scale)


def _one_hot(tensor: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """Encodes classes as one-hot rows, by a look-up.

    Torch's own function reads the values to check their range, which a look-up does too.
    """
    count = num_classes if num_classes > 0 else int(tensor.max()) + 1
    return nn.functional.embedding(tensor, torch.eye(count)).long()


def _weight_norm(v: torch.Tensor, g: torch.Tensor, dim: int = 0) -> torch.Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


FUNCTIONS: dict[Any, Any] = {
    nn.functional.one_hot: _one_hot,
    vars(torch)["_weight_norm"]: _weight_norm,
}
_STAND_INS = {("sb3_contrib.common.torch_layers", "BatchRenorm1d"): _batch_renorm}


@contextmanager
def standing_in(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Makes each module that has a stand-in use it within the block."""
    found = {
        module: _STAND_INS.get((type(module).__module__, type(module).__name__))
        for module in modules
    }
    replaced = {module: forward for module, forward in found.items() if forward}
    for module, forward in replaced.items():
        module.forward = partial(forward, module)
    try:
        yield
    finally:
        for module in replaced:
            del module.forward
