"""Reads and sets the state of the random generators of Python and NumPy."""

import random
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def is_seedable(value: Any) -> bool:
    """Whether it is a generator that has a state, which `random.SystemRandom` has not."""
    return isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return version, np.array(words, np.uint32), gauss
    return generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
    else:
        generator.set_state(state)
