"""SB3's initial weights for a seed, computed so that they are the same on every processor.

torch rounds its uniform and normal numbers, and its QR decomposition, by the processor. So the
policy is built once more from the same seed, with those three replaced.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from agentctl.agents.engines.fast.compiler.waiting import check_for_stop
from agentctl.agents.engines.fast.kernels.matrices import orthonormalize
from agentctl.agents.engines.fast.networks.noise import Normals
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.models import new_policy

ROWS_BETWEEN_CHECKS = 16
# A layer of thousands of units takes seconds. A stop waits for a smaller one, to get a checkpoint.
SLOW_LAYER_WEIGHTS = 100_000


def reinitialize(model: Any) -> None:
    """Changes the weights of a model that was just built, by no more than rounding."""
    try:
        with separate_randomness(model.seed), _Replacements():
            torch.default_generator.manual_seed(model.seed)
            again = new_policy(model).state_dict()
    except (AttributeError, TypeError, ValueError, RuntimeError, SpecError):
        # The policy was built once, so it has used a replacement in a way that ours does not take.
        return
    with torch.no_grad():
        for name, tensor in model.policy.state_dict().items():
            # A network of the user's may take its weights from elsewhere than torch's generator.
            if tensor.is_floating_point() and _is_near(again.get(name), tensor):
                tensor.copy_(again[name])


def _is_near(again: torch.Tensor | None, first: torch.Tensor) -> bool:
    return (
        again is not None
        and again.shape == first.shape
        and bool((again - first).norm() <= 0.01 * first.norm())
    )


class _Replacements(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def _uniform(
    tensor: torch.Tensor, a: float = 0, b: float = 1, generator: Any = None, **named: float
) -> torch.Tensor:
    a, b = named.get("from", a), named.get("to", b)
    drawn = torch.rand(tensor.shape, generator=generator).double()
    tensor.detach().copy_(drawn * (b - a) + a)
    return tensor


def _kaiming_uniform(
    tensor: torch.Tensor, a: float, mode: str, nonlinearity: str, generator: Any
) -> torch.Tensor:
    fan = tensor.numel() // max(tensor.shape[mode == "fan_out"], 1) or 1
    kind: Any = nonlinearity
    # Torch's own layers have a gain that cancels, but for rounding.
    scale = 1 if a == math.sqrt(5) else nn.init.calculate_gain(kind, a) * math.sqrt(3)
    return _uniform(tensor, -scale / math.sqrt(fan), scale / math.sqrt(fan), generator)


def _normal(
    tensor: torch.Tensor, mean: float = 0, std: float = 1, generator: Any = None
) -> torch.Tensor:
    if generator is not None or not tensor.numel():
        return nn.init.normal_(tensor, mean, std, generator)
    normals = Normals(1, *tensor.shape)
    normals.draw()
    tensor.detach().copy_(torch.from_numpy(normals.values)[0] * std + mean)
    return tensor


def _qr(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Q, and in place of R the signs of its diagonal, which is all that `orthogonal_` reads."""
    columns = np.array(matrix.numpy().T, np.float64, order="C")
    for done in range(0, len(columns), ROWS_BETWEEN_CHECKS):
        if columns.size > SLOW_LAYER_WEIGHTS:
            check_for_stop()
        orthonormalize(columns[: done + ROWS_BETWEEN_CHECKS], done)
    return torch.from_numpy(columns.T).float(), torch.eye(len(columns))


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    nn.init.uniform_: _uniform,
    torch.Tensor.uniform_: _uniform,
    nn.init.kaiming_uniform_: _kaiming_uniform,
    nn.init.normal_: _normal,
    torch.Tensor.normal_: _normal,
    torch.randn: lambda *size, generator=None, **more: _normal(
        torch.empty(*size, **more), 0, 1, generator
    ),
    torch.linalg.qr: _qr,
}
