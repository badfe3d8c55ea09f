"""The state that a torch module keeps in Python, which a recording cannot follow."""

import copy
import pickle
import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

_CONTAINERS: Any = dict | list | set | deque
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random


def owners_in(modules: Sequence[nn.Module]) -> list[Any]:
    """Returns the modules, and the plain objects that they hold."""
    others = torch.Tensor, torch.optim.Optimizer, ModuleType, Space, _CONTAINERS, _GENERATORS
    held = [value for module in modules for value in vars(module).values()]
    plain = [
        v for v in held if hasattr(v, "__dict__") and not (callable(v) or isinstance(v, others))
    ]
    return [*modules, *plain]


@contextmanager
def kept_as_they_are(owners: Sequence[Any]) -> Iterator[None]:
    """Lends the objects copies of their containers, and then puts all their attributes back."""
    saved = [(vars(owner), dict(vars(owner))) for owner in owners]
    try:
        for attributes, before in saved:
            for name, value in before.items():
                if isinstance(value, _GENERATORS | np.ndarray):
                    attributes[name] = copy.deepcopy(value)
                elif isinstance(value, _CONTAINERS) and not name.endswith("_hooks"):
                    attributes[name] = copy.copy(value)
        yield
    finally:
        for attributes, before in saved:
            for name in attributes.keys() - before.keys():
                del attributes[name]
            attributes.update(before)


def state_of(owners: Sequence[Any]) -> dict[str, Any]:
    """Returns what tells if a forward pass has changed anything in Python, by its description."""
    state: dict[str, Any] = {
        "the state of Python's random numbers": random.getstate(),
        "the state of NumPy's random numbers": pickle.dumps(np.random.get_state()),
    }
    for owner in owners:
        for name, value in vars(owner).items():
            # An LSTM notes the weights that it was given.
            if not name.startswith("_flat_weight"):
                what = f"{type(owner).__name__}.{name}"
                state[what] = [*state.get(what, ()), _fingerprint(value)]
    return state


def _fingerprint(value: Any) -> Any:
    if isinstance(value, _GENERATORS | np.ndarray):
        return pickle.dumps(value)
    items = value.values() if isinstance(value, dict) else value
    return id(value), [*map(id, items)] if isinstance(value, _CONTAINERS) else None
