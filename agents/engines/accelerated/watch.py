"""Tells when anything first uses one of some tensors, however it came by them."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from agentctl.agents.engines.accelerated import torch_internals


class TensorWatch:
    """A trap on some tensors, which any use of one springs for all of them.

    While it is set, they have a subclass that sees each look-up of an attribute. Torch looks up
    `__torch_function__` before any operation, so that covers operators and functions too. Setting
    a trap uses the tensors, and so springs any other one.
    """

    def __init__(self, before_use: Callable[[], None] = lambda: None) -> None:
        """`before_use` may not call torch, which can be in the middle of a trace or a transform."""
        self.is_set = False
        # A use by another thread waits for whoever holds it.
        self.lock = threading.RLock()
        # While it is set: each tensor's memory, and the places of those that someone can reach
        # without springing it.
        self.memories: list[np.ndarray] = []
        self.shared: list[int] = []
        self._before_use = before_use
        self._tensors: list[tuple[torch.Tensor, type]] = []
        self._subclasses: dict[type, type] = {}

    def set(self, tensors: Iterable[torch.Tensor]) -> None:
        with self.lock:
            self.remove()
            tensors = list(tensors)
            self.shared = [
                place for place, each in enumerate(tensors) if torch_internals.is_shared(each)
            ]
            self.memories = [tensor.detach().numpy() for tensor in tensors]
            self._tensors, self.is_set = [(tensor, type(tensor)) for tensor in tensors], True
            for tensor, kind in self._tensors:
                tensor.__class__ = self._subclasses.get(kind) or self._subclass_of(kind)

    def spring(self) -> None:
        """Does what a use does."""
        with self.lock:
            if self.is_set:
                self._before_use()
                self.remove()

    def remove(self) -> None:
        for tensor, kind in self._tensors:
            tensor.__class__ = kind
        self._tensors, self.is_set, self.shared, self.memories = [], False, [], []

    def _subclass_of(self, kind: type) -> type:
        def look_up(tensor: torch.Tensor, name: str) -> Any:
            self.spring()
            return getattr(tensor, name)

        members = {"__getattribute__": look_up, "__module__": kind.__module__}
        self._subclasses[kind] = subclass = type(kind.__name__, (kind,), members)
        return subclass
