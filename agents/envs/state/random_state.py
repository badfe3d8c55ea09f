"""Guards the global random generators, from which SB3's training and many envs draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from agentctl.agents.envs.state.plain_state import Tree, capture, put_back


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch.accelerator.current_accelerator():
        torch.manual_seed(seed)
    else:
        # The other takes over a millisecond to queue the seeds of devices that cannot appear.
        torch.default_generator.manual_seed(seed)


def global_generator_states() -> Tree:
    version, words, gauss = random.getstate()
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    python = version, np.array(words, np.uint32), gauss
    return capture([python, np.random.get_state(), torch.get_rng_state(), gpus])


def global_generator_marks() -> tuple[object, ...]:
    """Returns values that change with any draw from a global generator. It is quick."""
    _, words, *position = np.random.get_state()
    torch_state = torch.get_rng_state().numpy().tobytes()
    return random.getstate(), np.asarray(words).tobytes(), position, torch_state


def set_global_generator_states(saved: Tree) -> None:
    (version, words, gauss), numpy_state, torch_state, gpus = put_back(saved)
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch_state)
    if gpus and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.set_rng_state_all(gpus[: torch.cuda.device_count()])


class OwnGenerators:
    """A block that can be entered again and again, in which the global generators are its own."""

    def __init__(self, seed: int) -> None:
        self._other: Any = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )

    def _swap(self, *_: object) -> None:
        python_state, numpy_state, torch_state = self._other
        self._other = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)

    __enter__ = __exit__ = _swap


@contextmanager
def no_entropy() -> Iterator[None]:
    """Has generators that are made without a seed take one from Python's global generator.

    So code that calls `default_rng()` or `Random()` as it goes plays the same twice.
    """
    # It takes long to load, and few runs come here.
    from unittest.mock import patch

    seed = random.Random.seed

    def seeded(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed(generator, random.getrandbits(128) if a is None else a, version)

    with (
        patch("numpy.random.bit_generator.randbits", random.getrandbits),
        patch.object(random.Random, "seed", seeded),
    ):
        yield


@contextmanager
def separate_randomness(seed: int) -> Iterator[None]:
    """Seeds the global generators for a block, and restores them after it."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices=gpus):
        seed_global_generators(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
