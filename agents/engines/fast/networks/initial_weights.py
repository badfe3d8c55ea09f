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
from agentctl.agents.sb3.models import new_policy

ROWS_BETWEEN_CHECKS = 16
# A layer of thousands of units takes seconds. A stop waits for a smaller one, to get a checkpoint.
SLOW_LAYER_WEIGHTS = 100_000


def reinitialize(model: Any) -> None:
    """Changes the weights of a model that was just built, by no more than rounding."""
    with torch.random.fork_rng(devices=[]), _Replacements():
        torch.default_generator.manual_seed(model.seed)
        policy = new_policy(model)
    model.policy.load_state_dict(policy.state_dict())


class _Replacements(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def _uniform(tensor: torch.Tensor, a: float, b: float, generator: None = None) -> None:
    tensor.detach().numpy()[...] = torch.rand(tensor.shape).double().numpy() * (b - a) + a


def _linear_weights(tensor: torch.Tensor, **settings: Any) -> None:
    """What `kaiming_uniform_` comes to with the settings of `nn.Linear`."""
    bound = 1 / math.sqrt(tensor.shape[1])
    _uniform(tensor, -bound, bound)


def _standard_normal(tensor: torch.Tensor, *moments: float, generator: None = None) -> torch.Tensor:
    normals = Normals(1, *tensor.shape)
    normals.draw()
    return tensor.copy_(torch.from_numpy(normals.values[0]))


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
    nn.init.kaiming_uniform_: _linear_weights,
    torch.Tensor.normal_: _standard_normal,
    torch.linalg.qr: _qr,
}
