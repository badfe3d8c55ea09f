"""Keeps a model and its learner equal, while anything may look at the model or change it."""

import weakref
from itertools import chain, count

import numpy as np
import torch

from agentctl.agents.engines.accelerated.obstacles import optimizer_obstacle, tensors_obstacle
from agentctl.agents.engines.accelerated.snapshots import Settings, structure_of
from agentctl.agents.engines.accelerated.watch import TensorWatch
from agentctl.agents.engines.fast.learners.base import Learner
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner

# By the id of a policy that is in training.
LINKS: "weakref.WeakValueDictionary[int, ModelLink]" = weakref.WeakValueDictionary()
_versions = count()


class ModelLink:
    """The tie between a learner's arrays and the model's tensors, which copies only when needed.

    The first use of a tensor brings all of them up to date. From then on they are what counts,
    until `follow` reads them back. The arrays are changed inside `with link:`.
    """

    def __init__(self, learner: Learner) -> None:
        self._model, self._targets = learner.model, []
        if isinstance(learner, OffPolicyLearner):
            self._optimizers, self._targets = learner.optimizers, learner.target_parameters
        else:
            assert isinstance(learner, OnPolicyLearner)
            self._optimizers = [learner.networks.optimizer]
        self.watch, self._is_ahead = TensorWatch(self._write), False
        # A new number whenever the arrays may have changed, which no other link has.
        self.version = next(_versions)
        self._unstepped = list(self._optimizers)
        self._frame = structure_of(self._model, with_optimizer_states=False)
        self.note_settings()
        self._tie()

    def start(self) -> str | None:
        """Sets the trap, or returns why the learner cannot stand in for the model."""
        if not (obstacle := self.obstacle()):
            self._set_trap()
            # A learner may round a first value in its own way.
            self._is_ahead, LINKS[id(self._model.policy)] = True, self
        return obstacle

    def __enter__(self) -> None:
        self.watch.lock.acquire()
        # Another thread may have used a tensor since `follow`.
        if not self.watch.is_set:
            self._read()
        self._is_ahead = True

    def __exit__(self, *error: object) -> None:
        try:
            self.changed()
        finally:
            self.watch.lock.release()

    def changed(self) -> None:
        """Takes note that the arrays are the newer, and go on changing until the next `follow`."""
        self._is_ahead, watch = True, self.watch
        self.version = next(_versions)
        if not watch.is_set:
            self._set_trap()
        for place in watch.shared:
            watch.memories[place][...] = self._pairs[place][1]
        # An optimizer's first step gives it state and gradients, which need the trap too.
        if self._unstepped and (new := [each for each in self._unstepped if each.gradient_scale]):
            self._unstepped = [each for each in self._unstepped if each not in new]
            watch.spring()
            for optimizer in new:
                optimizer.sync_to_torch()
            self._tie()
            self._set_trap()
            self._is_ahead = True

    def follow(self) -> bool:
        """Takes up the model's tensors. Returns False if more than their values has changed."""
        if not self._structure.holds():
            return False
        if (watch := self.watch).is_set and not watch.shared:
            return True
        with watch.lock:
            for place in watch.shared:
                self._pairs[place][1][...] = watch.memories[place]
            return watch.is_set or self._read()

    def follow_optimizers(self) -> bool:
        """Does what `follow` does, where optimizers have loaded or cleared their state."""
        self.watch.spring()
        if not self._frame.holds() or self.obstacle():
            return False
        for optimizer in self._optimizers:
            optimizer.load_from_torch()
        self._unstepped = list(self._optimizers)
        self._tie()
        return self._read()

    def copies(self) -> dict[int, np.ndarray]:
        """Returns the learner's copy of each tensor, by the tensor's id."""
        return {id(tensor): view for tensor, view in self._pairs}

    def has_same_settings(self) -> bool:
        """Whether the constants in the learner's programs are still those of the model."""
        return self._settings.read() == self._values

    def changed_settings(self) -> list[str]:
        rows = zip(self._settings.names, self._settings.read(), self._values, strict=True)
        return [name for name, now, then in rows if now != then]

    def note_settings(self) -> None:
        """Takes the model's present settings for those of the learner's programs."""
        self._settings = Settings(self._model)
        self._values = self._settings.read()

    def obstacle(self) -> str | None:
        """Returns why the learner would not do what the model's optimizers do."""
        found = (
            optimizer_obstacle(
                each.original,
                each.weights,
                chain(*(other.weights for other in self._optimizers if other is not each)),
            )
            for each in self._optimizers
        )
        tensors = (tensor for tensor, _ in self._pairs)
        return tensors_obstacle(tensors) or next(filter(None, found), None)

    def _tie(self) -> None:
        self._pairs = self._present_pairs()
        self._structure = structure_of(self._model)
        self._settings = Settings(self._model)

    def _present_pairs(self) -> list[tuple[torch.Tensor, np.ndarray]]:
        targets = [target.by_tensor(target.values) for target in self._targets]
        return list(chain(*(optimizer.pairs() for optimizer in self._optimizers), *targets))

    def _set_trap(self) -> None:
        stepped = [each for each in self._optimizers if each not in self._unstepped]
        self._gradients = [(optimizer, optimizer.gradient_pairs()) for optimizer in stepped]
        self.watch.set(tensor for tensor, _ in self._pairs)

    def _write(self) -> None:
        if not self._is_ahead:
            return
        # What has come through a view since the last look is newer than the arrays.
        shared = set(self.watch.shared)
        for place, memory in enumerate(self.watch.memories):
            if place not in shared:
                memory[...] = self._pairs[place][1]
        for optimizer, gradients in self._gradients:
            optimizer.show_last_step(gradients)
        self._is_ahead = False

    def _read(self) -> bool:
        pairs = self._present_pairs()
        if [tensor.shape for tensor, _ in pairs] != [view.shape for _, view in self._pairs]:
            return False
        self._pairs = pairs
        if self.obstacle():
            return False
        self._set_trap()
        for memory, (_, view) in zip(self.watch.memories, pairs, strict=True):
            view[...] = memory
        self.version = next(_versions)
        return True
