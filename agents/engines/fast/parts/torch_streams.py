"""Checks that torch still makes its random numbers in the ways that the kernels repeat."""

from functools import cache

import numpy as np
import torch

from agentctl.agents.engines.fast.kernels.noise import NORMAL_BLOCK

_ROWS, _CHOICES = 8, 4


@cache
def stream_obstacle() -> str | None:
    """Why a seed would not mean on the fast engine what it does in SB3, or None if it does."""
    checks = {
        "uniform numbers": _uniforms,
        "normal numbers": _normals,
        "choices": _choices,
        "bits": _bits,
    }
    for what, check in checks.items():
        theirs, ours = (torch.Generator().manual_seed(1) for _ in range(2))
        # Both have to have used up as many numbers, too.
        pairs = [check(theirs, ours), (_draw(theirs, 2), _draw(ours, 2))]
        if not all(np.allclose(*pair, atol=1e-4) for pair in pairs):
            return f"does not draw {what} as torch {torch.__version__} does"
    return None


def _draw(generator: torch.Generator, count: int, dtype: type = np.float32) -> np.ndarray:
    values: np.ndarray = np.zeros(count, dtype)
    torch.from_numpy(values).uniform_(generator=generator)
    return values


def _uniforms(theirs: torch.Generator, ours: torch.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One large draw is as several small ones."""
    drawn = [torch.empty(size).uniform_(-1, 3, generator=theirs).numpy() for size in (3, 61)]
    return np.concatenate(drawn), _draw(ours, 64) * 4 - 1


def _normals(theirs: torch.Generator, ours: torch.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Whole blocks, with the last made anew, and small draws as one with gaps."""
    rest, small = 3, NORMAL_BLOCK - 1
    sizes = NORMAL_BLOCK + rest, small, small
    drawn = [torch.empty(size).normal_(generator=theirs).numpy() for size in sizes]
    uniforms = _draw(ours, 2 * NORMAL_BLOCK + rest)
    first, last = _box_muller(uniforms[:NORMAL_BLOCK]), _box_muller(uniforms[-NORMAL_BLOCK:])
    with_gaps = np.zeros((2 * small, 2), np.float32)[:, 0]
    torch.from_numpy(with_gaps).normal_(generator=ours)
    return np.concatenate(drawn), np.concatenate([first[:rest], last, with_gaps])


def _box_muller(uniforms: np.ndarray) -> np.ndarray:
    radii, turns = np.split(uniforms, 2)
    radii, angles = np.sqrt(-2 * np.log1p(-radii)), 2 * np.pi * turns
    return np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])


def _choices(theirs: torch.Generator, ours: torch.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Among equal chances, the choice with the smallest noise."""
    drawn = torch.multinomial(torch.ones(_ROWS, _CHOICES), 1, True, generator=theirs)
    uniforms = _draw(ours, _ROWS * _CHOICES, np.float64).reshape(_ROWS, _CHOICES)
    return drawn.numpy()[:, 0], uniforms.argmin(1)


def _bits(theirs: torch.Generator, ours: torch.Generator) -> tuple[np.ndarray, np.ndarray]:
    count = _ROWS * _CHOICES
    drawn = torch.bernoulli(torch.full([count], 0.5), generator=theirs)
    return drawn.numpy(), _draw(ours, count) < 0.5
