"""The composite operations of layer, batch and group normalisation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

MaybeTensor = Tensor | None


def _moments(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mean, the variance, and the tensor less its mean."""
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    return mean, (centred * centred).mean(dims, keepdim=True), centred


def _scaled(x: Tensor, weight: MaybeTensor, bias: MaybeTensor) -> Tensor:
    if weight is None or bias is None:
        return x * weight if weight is not None else x if bias is None else x + bias
    return torch.addcmul(bias, x, weight)


def _input_grads(
    grad: Tensor, standard: Tensor, precision: Tensor, dims: tuple[int, ...]
) -> Tensor:
    """Returns the gradient before a standardisation, from that after it."""
    along = (grad * standard).mean(dims, keepdim=True)
    return torch.addcmul(grad - grad.mean(dims, keepdim=True), standard, -along) * precision


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: MaybeTensor, bias: MaybeTensor, eps: float
) -> tuple[Tensor, ...]:
    mean, variance, centred = _moments(x, tuple(range(-len(shape), 0)))
    precision = (variance + eps).rsqrt()
    return _scaled(centred * precision, weight, bias), mean, precision


def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, precision: Tensor, *more: Any
) -> tuple[MaybeTensor, ...]:
    weight, _, wanted = more
    dims, standard = tuple(range(-len(shape), 0)), (x - mean) * precision
    return (
        _input_grads(_scaled(grad, weight, None), standard, precision, dims) if wanted[0] else None,
        (grad * standard).sum_to_size(shape) if wanted[1] else None,
        grad.sum_to_size(shape) if wanted[2] else None,
    )


def _by_channel(x: Tensor, *tensors: MaybeTensor) -> Any:
    return (None if each is None else each.view(-1, *[1] * (x.ndim - 2)) for each in tensors)


def _batch_norm(x: Tensor, *more: Any) -> tuple[Tensor, ...]:
    *tensors, is_training, momentum, eps = more
    weight, bias, running_mean, running_variance = _by_channel(x, *tensors)
    if not is_training:
        standard = (x - running_mean) * (running_variance + eps).rsqrt()
        return _scaled(standard, weight, bias), x.new_empty(0), x.new_empty(0)
    mean, variance, centred = _moments(x, (0, *range(2, x.ndim)))
    if running_mean is not None:
        count = x.numel() // x.shape[1]
        running_mean.mul_(1 - momentum).add_(mean[0] * momentum)
        running_variance.mul_(1 - momentum).add_(variance[0] * (momentum * count / (count - 1)))
    precision = (variance + eps).rsqrt()
    return _scaled(centred * precision, weight, bias), mean.flatten(), precision.flatten()


def _batch_norm_backward(grad: Tensor, x: Tensor, *more: Any) -> tuple[MaybeTensor, ...]:
    *tensors, is_training, eps, wanted = more
    weight, running_mean, running_variance, mean, precision = _by_channel(
        x, *(each if each is not None and each.numel() else None for each in tensors)
    )
    if not is_training:
        mean, precision = running_mean, (running_variance + eps).rsqrt()
    dims, standard = (0, *range(2, x.ndim)), (x - mean) * precision
    scale, at_input = _scaled(precision, weight, None), None
    if wanted[0]:
        at_input = _input_grads(grad, standard, scale, dims) if is_training else grad * scale
    return (
        at_input,
        (grad * standard).sum(dims) if wanted[1] else None,
        grad.sum(dims) if wanted[2] else None,
    )


def _group_norm(
    x: Tensor, weight: MaybeTensor, bias: MaybeTensor, *sizes: Any
) -> tuple[Tensor, ...]:
    count, _, _, groups, eps = sizes
    mean, variance, centred = _moments(x.view(count, groups, -1), (2,))
    precision = (variance + eps).rsqrt()
    out = _scaled((centred * precision).view(x.shape), *_by_channel(x, weight, bias))
    return out, mean.view(count, groups), precision.view(count, groups)


COMPOSITES: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "native_group_norm": _group_norm,
}
