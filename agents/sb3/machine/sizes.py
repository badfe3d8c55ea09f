"""Refuses networks and batches that no memory could hold, before any of it is filled."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape
from torch.nn.modules.module import register_module_parameter_registration_hook

from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.machine import cgroups

FLOAT_BYTES = 4
# Training also keeps a gradient and an optimizer's state for most weights.
COPIES_IN_TRAINING = 3
# What a tensor costs however small it is, so that a million tiny layers count as large.
MIN_TENSOR_BYTES = 4096
# A network that is a little off is built, so that the error can name the tensor that differs.
SLACK_BYTES = 20 * 10**6
_MEMORY_IF_UNKNOWN = 10**12


def memory_bytes() -> int:
    """The machine's memory, or the part of it that a container or a job may use."""
    try:
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return _MEMORY_IF_UNKNOWN
    return int(min(installed, cgroups.memory_limit()))


@contextmanager
def within_memory(device: str) -> Iterator[None]:
    """Stops the building of a network that is too large to train. It is built on the CPU."""
    limit = memory_bytes() // (COPIES_IN_TRAINING if device == "cpu" else 1)
    message = (
        f"The network has over {limit // FLOAT_BYTES:,} weights, too many to train in this "
        f"machine's {gigabytes(memory_bytes())} of memory. Check policy_kwargs, such as net_arch."
    )
    with _limiting_weights(limit, message):
        yield


@contextmanager
def no_larger_than(saved: Iterable[torch.Tensor]) -> Iterator[None]:
    """Stops the building of a network that these tensors could not fill."""
    message = (
        "These settings change the network's shape: it would be far larger than the checkpoint's. "
        "Drop the override, or train a new model."
    )
    # A constructor may make a layer, and then replace it.
    limit = 4 * sum(map(_cost, saved)) + SLACK_BYTES
    with _limiting_weights(min(limit, memory_bytes()), message):
        yield


def check_batch(model: Any) -> None:
    """Raises if the rows of one update cannot fit in memory, even at a byte per observed value."""
    observation = _observation_values(model.observation_space)
    if rollout := getattr(model, "rollout_buffer", None):
        # The buffer takes memory only as it fills, and then all of it.
        what, rows = "n_steps times n_envs", rollout.buffer_size * rollout.n_envs
        row_bytes = observation + 7 * FLOAT_BYTES
    elif hasattr(model, "batch_size"):
        layers = [part for part in model.policy.modules() if isinstance(part, torch.nn.Linear)]
        widest = max((layer.out_features for layer in layers), default=0)
        what, rows = "batch_size", model.batch_size
        row_bytes = 2 * observation + (widest * FLOAT_BYTES if model.device.type == "cpu" else 0)
    else:
        return
    if rows * row_bytes > memory_bytes():
        raise SpecError(
            f"{what} is {rows:,}, which takes at least {gigabytes(rows * row_bytes)}, and this "
            f"machine has {gigabytes(memory_bytes())} of memory."
        )


@contextmanager
def _limiting_weights(limit: int, message: str) -> Iterator[None]:
    total = 0

    # A layer registers its weights before it initialises them, and until then they take nothing.
    def count(module: torch.nn.Module, name: str, weights: torch.Tensor) -> None:
        nonlocal total
        total += 0 if torch.nn.parameter.is_lazy(weights) else _cost(weights)
        if total > limit:
            raise SpecError(message)

    with register_module_parameter_registration_hook(count):
        yield


def _cost(tensor: torch.Tensor) -> int:
    return max(tensor.numel() * FLOAT_BYTES, MIN_TENSOR_BYTES)


def _observation_values(space: spaces.Space[Any]) -> int:
    shape = get_obs_shape(space)
    return sum(map(math.prod, shape.values() if isinstance(shape, dict) else [shape]))


def gigabytes(count: int) -> str:
    return f"{count / 1e9:,.{0 if count >= 10**10 else 1}f} GB"
