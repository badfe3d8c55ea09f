"""Decides what `auto` means for the engine, the device and the number of threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.machine import cgroups

MAX_THREADS = 4
# Weights of the largest layer times rows per batch. Below this, a second thread gains nothing.
# PPO's default is 0.3 million, and SAC's 17 million.
WORK_WORTH_THREADS = 16_000_000


def choose_device(requested: str, policy: str) -> str:
    """The torch device to use. `auto` leaves MLP policies on the CPU, where they are faster."""
    if requested == "auto":
        return "cuda" if not policy.startswith("Mlp") and torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(requested)
    except RuntimeError:
        raise SpecError(f"Unknown device {requested!r}. Use auto, cpu, cuda or cuda:N.") from None
    if device.type != "cpu":
        # SB3 would fall back to the CPU without a word.
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        is_present = accelerator and accelerator.type == device.type
        if not is_present or (device.index or 0) >= torch.accelerator.device_count():
            raise SpecError(f"This torch finds no device {requested!r}. Use --device cpu.")
    return str(device)


def choose_threads(requested: int | str, engine: str, model: Any) -> int:
    """The number of threads to train on.

    `engine` is the requested one: `stock` is the reference, so it repeats a plain script.
    """
    if isinstance(requested, int):
        return requested
    if engine == "stock" or model.device.type != "cpu":
        return 1
    layers = list(model.policy.modules())
    rows = getattr(model, "batch_size", None) or model.n_steps * model.n_envs
    widest = max(weights.numel() for weights in model.policy.parameters())
    is_heavy = widest * rows >= WORK_WORTH_THREADS or any(
        isinstance(layer, torch.nn.Conv2d) for layer in layers
    )
    return min(usable_cores(), MAX_THREADS) if is_heavy else 1


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Rounded down, since a thread that spins uses up the quota of all.
    return max(int(min(cores or 1, cgroups.cpu_quota())), 1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Limits torch, and the BLAS behind NumPy, to `count` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        torch.set_num_threads(before)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
