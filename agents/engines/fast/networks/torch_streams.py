"""Checks that torch still makes its random numbers in the ways that the kernels repeat."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from agentctl.agents.engines.fast.kernels.noise import NORMAL_BLOCK

_ROWS, _CHOICES = 8, 4
_REST, _SMALL = 3, NORMAL_BLOCK - 1


@cache
def stream_obstacle() -> str | None:
    """Why a seed would not mean on the fast engine what it does in SB3, or None if it does."""
    # Each as SB3 draws them, and as the kernels do.
    ways: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        "uniform numbers": (_torchs_uniforms, lambda: _uniforms(64) * 4 - 1),
        "normal numbers": (_torchs_normals, _normals),
        "choices": (
            lambda: torch.multinomial(torch.ones(_ROWS, _CHOICES), 1, True),
            # Among equal chances, the one with the smallest noise.
            lambda: _uniforms(_ROWS * _CHOICES, np.float64).reshape(_ROWS, -1).argmin(1),
        ),
        "bits": (lambda: torch.bernoulli(torch.full([32], 0.5)), lambda: _uniforms(32) < 0.5),
    }
    for what, (theirs, ours) in ways.items():
        if not np.allclose(_seeded(theirs), _seeded(ours), atol=1e-4):
            return f"does not draw {what} as torch {torch.__version__} does"
    return None


def _seeded(draw: Callable[[], Any]) -> np.ndarray:
    """What it draws, and the next numbers, which show how many it has used up."""
    # A new `torch.Generator` needs a part of torch that a command does not import.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(1)
        return np.array([*draw().flatten().tolist(), *_uniforms(2)])


def _uniforms(count: int, dtype: type = np.float32) -> np.ndarray:
    values: np.ndarray = np.zeros(count, dtype)
    torch.from_numpy(values).uniform_()
    return values


def _torchs_uniforms() -> torch.Tensor:
    return torch.cat([torch.empty(size, dtype=torch.float32).uniform_(-1, 3) for size in (3, 61)])


def _torchs_normals() -> torch.Tensor:
    sizes = NORMAL_BLOCK + _REST, _SMALL, _SMALL
    return torch.cat([torch.empty(size, dtype=torch.float32).normal_() for size in sizes])


def _normals() -> np.ndarray:
    """Whole blocks, with the last made anew, and the small draws as one with gaps."""
    uniforms = _uniforms(2 * NORMAL_BLOCK + _REST)
    first, last = _box_muller(uniforms[:NORMAL_BLOCK]), _box_muller(uniforms[-NORMAL_BLOCK:])
    with_gaps = np.zeros((2 * _SMALL, 2), np.float32)[:, 0]
    torch.from_numpy(with_gaps).normal_()
    return np.concatenate([first[:_REST], last, with_gaps])


def _box_muller(uniforms: np.ndarray) -> np.ndarray:
    radii, turns = np.split(uniforms, 2)
    radii, angles = np.sqrt(-2 * np.log1p(-radii)), 2 * np.pi * turns
    return np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])
