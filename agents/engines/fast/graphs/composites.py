"""Torch's other operations, written in torch with those of operations.py.

An entry returns NotImplemented for the arguments that the kernels take as they are.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from agentctl.agents.engines.fast.graphs import indexing, normalizing
from agentctl.agents.engines.fast.graphs.operations import OPERATIONS

_TORCHS_OWN = "torch._decomp.decompositions"


def composite_for(operation: Any, name: str) -> Callable[..., Any] | None:
    """Returns ours for the operation, or else the one that torch has for its compilers."""
    if name in COMPOSITES or name in OPERATIONS:
        return COMPOSITES.get(name)
    from torch._decomp import decomposition_table

    # Torch's others are written in a second set of operations, which we do not have.
    found = decomposition_table.get(operation)
    return found if found and found.__module__ == _TORCHS_OWN else None


def _add(a: Tensor, b: Any, alpha: float = 1) -> Any:
    if a.dtype == torch.bool == torch.result_type(a, b):
        return a | b
    return NotImplemented if alpha == 1 else a + b * alpha


def _div(a: Tensor, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return NotImplemented
    if rounding_mode == "trunc":
        return (a / b).trunc().to(torch.result_type(a, b))
    # The quotient may have been rounded up to a whole number, which the exact remainder shows.
    whole, divisor = (a / b).floor(), _as_tensor(b).float()
    is_too_high = torch.addcmul(a.float(), -whole, divisor) * divisor < 0
    return (whole - is_too_high.float()).to(torch.result_type(a, b))


def _log1p(x: Tensor) -> Tensor:
    """Scales the logarithm by what the sum has lost in rounding (Kahan)."""
    kept = (x + 1) - 1
    return torch.where(kept == 0, x, (x + 1).log() * torch.where(kept == x, 1, x / kept))


def _expm1(x: Tensor) -> Tensor:
    half = (x / 2).tanh()
    return torch.where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    limits = torch.finfo()
    x = torch.where(x == math.inf, limits.max if posinf is None else posinf, x)
    x = torch.where(x == -math.inf, limits.min if neginf is None else neginf, x)
    return torch.where(x.isnan(), nan or 0.0, x)


def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    highest = x.amax(dim, True)
    found = (x - highest).exp().sum(dim, True).log() + highest
    return found if keepdim else found.squeeze(dim)


def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    return (x.movedim(dim, -1) @ torch.ones(x.shape[dim], x.shape[dim]).triu()).movedim(-1, dim)


def _pow(base: Any, exponent: Any) -> Any:
    if not isinstance(base, Tensor):
        return (exponent * math.log(base)).exp()
    if isinstance(exponent, Tensor):
        return NotImplemented
    if exponent < 0:
        return 1 / base**-exponent
    if exponent == 0.5:
        return base.sqrt()
    if exponent % 1:
        return (base.log() * exponent).exp()
    if exponent < 2:
        return base.clone() if exponent else torch.ones_like(base)
    return base ** (exponent // 2) * base ** (exponent - exponent // 2)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else torch.maximum(x, _as_tensor(min))
    return x if max is None else torch.minimum(x, _as_tensor(max))


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value)


def _addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """Adds the bias last. Torch picks this or a plain product by the layout, and so by the rows."""
    product = left @ right if alpha == 1 else left @ right * alpha
    return product + (bias if beta == 1 else bias * beta) if beta else product


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim)
    return total / (x.numel() // total.numel())


def _var(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    centred = x - x.mean(dim, keepdim=True)
    squares = (centred * centred).sum(dim, keepdim)
    return squares / (x.numel() // squares.numel() - (1 if correction is None else correction))


def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    if not 0 < order < math.inf:
        return NotImplemented
    return (x.abs() ** order).sum(dim, keepdim) ** (1 / order)


def _extreme(sign: int) -> Callable[..., Any]:
    """Returns torch's `max` or `min`. Where there are several, the first has the index."""

    def extreme(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        find = torch.amax if sign > 0 else torch.amin
        if dim is None:
            return find(x)
        values, size = find(x, dim, True), x.shape[dim]
        places = torch.where(x == values, indexing.places_along(x, dim), size - 1).amin(
            dim, keepdim
        )
        return values if keepdim else values.squeeze(dim), places

    return extreme


def _softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    odds = (x - x.amax(dim, True)).exp()
    return odds / odds.sum(dim, True)


def _safe_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    """Gives zeros where everything is masked."""
    odds = (x - x.amax(dim, True).clamp(min=torch.finfo().min)).exp()
    return odds / odds.sum(dim, True).clamp(min=1)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    return torch.where(scaled > threshold, x, scaled.exp().log1p() / beta)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x * scale, ((x * input_scale).exp() - 1) * (alpha * scale))


def _gelu(x: Tensor, approximate: str = "none") -> Any:
    if approximate == "none":
        return NotImplemented
    return x * 0.5 * (1 + ((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)).tanh())


def _gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Any:
    if approximate == "none":
        return NotImplemented
    scale = math.sqrt(2 / math.pi)
    tanh, slope = ((x + x**3 * 0.044715) * scale).tanh(), (1 + x * x * 0.134145) * scale
    return grad * 0.5 * (1 + tanh + x * (1 - tanh * tanh) * slope)


def _shares(size: int, count: int) -> Tensor:
    """Returns the share that each of `size` pixels has in each of `count` adaptive windows."""
    pixels, cells = torch.arange(size)[:, None], torch.arange(count)
    is_inside = (pixels >= cells * size // count) & (pixels * count < (cells + 1) * size)
    return is_inside / is_inside.sum(0)


def _adaptive_average(x: Tensor, size: Sequence[int]) -> Tensor:
    return _shares(x.shape[-2], size[0]).T @ x @ _shares(x.shape[-1], size[1])


def _adaptive_average_backward(grad: Tensor, x: Tensor) -> Tensor:
    return _shares(x.shape[-2], grad.shape[-2]) @ grad @ _shares(x.shape[-1], grad.shape[-1]).T


def _adaptive_max(x: Tensor, size: Sequence[int]) -> Any:
    if x.shape[-2] % size[0] or x.shape[-1] % size[1]:
        return NotImplemented
    window = x.shape[-2] // size[0], x.shape[-1] // size[1]
    return torch.nn.functional.max_pool2d_with_indices(x, window)


def _adaptive_max_backward(grad: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    pixels = x.new_zeros(x.shape).flatten(-2)
    return pixels.scatter_add(-1, chosen.flatten(-2), grad.flatten(-2)).view(x.shape)


COMPOSITES: dict[str, Callable[..., Any]] = {
    **indexing.COMPOSITES,
    **normalizing.COMPOSITES,
    "add": _add,
    "sub": lambda a, b, alpha=1: NotImplemented if alpha == 1 else a - b * alpha,
    "rsub": lambda a, b, alpha=1: a * -alpha + b,
    "neg": lambda x: x * -1,
    "div": _div,
    "floor_divide": lambda a, b: _div(a, b, "floor"),
    "remainder": lambda a, b: torch.addcmul(a, -_div(a, b, "floor"), _as_tensor(b)),
    "addcmul": lambda a, b, c, value=1: NotImplemented if value == 1 else a + b * c * value,
    "reciprocal": lambda x: torch.ones(()) / x,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "pow": _pow,
    "log1p": _log1p,
    "log2": lambda x: x.log() / math.log(2),
    "nan_to_num": _nan_to_num,
    "logsumexp": _logsumexp,
    "cumsum": _cumsum,
    "lerp": lambda a, b, share: a + (b - a) * share,
    "glu": lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    "expm1": _expm1,
    "ceil": lambda x: -(-x).floor(),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sgn": torch.sign,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, limit: _clamp(x, None, limit),
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "gt": lambda a, b: _as_tensor(b) < a,
    "ge": lambda a, b: _as_tensor(b) <= a,
    "isnan": lambda x: x != x,
    "isinf": lambda x: x.abs() == math.inf,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: (a != 0) * (b != 0),
    "logical_or": lambda a, b: torch.maximum(a != 0, b != 0),
    "bitwise_not": lambda x: x == 0 if x.dtype == torch.bool else NotImplemented,
    "bitwise_and": lambda a, b: a * b if a.dtype == torch.bool else NotImplemented,
    "bitwise_or": lambda a, b: a.logical_or(b) if a.dtype == torch.bool else NotImplemented,
    "masked_fill": lambda x, mask, value: torch.where(mask, _as_tensor(value).to(x.dtype), x),
    "zero": torch.zeros_like,
    "randn_like": lambda x, **_: torch.empty_like(x).normal_(),
    "randn": lambda size, **_: torch.empty(size).normal_(),
    "rand": lambda size, **_: torch.empty(size).uniform_(),
    "rand_like": lambda x, **_: torch.empty_like(x).uniform_(),
    "addmm": _addmm,
    "baddbmm": _addmm,
    "mv": lambda matrix, vector: (matrix * vector).sum(-1),
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **kwargs: _var(*args, **kwargs).sqrt(),
    "linalg_vector_norm": _norm,
    "norm": _norm,
    "amin": lambda x, dim=(), keepdim=False: -(-x).amax(dim, keepdim),
    "any": lambda x, dim=(), keepdim=False: (x != 0).amax(dim, keepdim),
    "all": lambda x, dim=(), keepdim=False: ~(x == 0).amax(dim, keepdim),
    "max": _extreme(1),
    "min": _extreme(-1),
    "argmax": lambda x, dim, keepdim=False: x.max(dim, keepdim)[1],
    "argmin": lambda x, dim, keepdim=False: x.min(dim, keepdim)[1],
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_softmax_backward_data": lambda grad, y, dim, _: (grad - (grad * y).sum(dim, True)) * y,
    "softplus": _softplus,
    "mish": lambda x: x * _softplus(x).tanh(),
    "elu": _elu,
    "gelu": _gelu,
    "gelu_backward": _gelu_backward,
    "_adaptive_avg_pool2d": _adaptive_average,
    "_adaptive_avg_pool2d_backward": _adaptive_average_backward,
    "adaptive_max_pool2d": _adaptive_max,
    "adaptive_max_pool2d_backward": _adaptive_max_backward,
}
