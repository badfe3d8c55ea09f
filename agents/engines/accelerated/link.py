"""Keeps a model and its learner equal, while anything may look at the model or change it."""

from itertools import chain

import numpy as np
import torch

from agentctl.agents.engines.accelerated.obstacles import optimizer_obstacle, tensors_obstacle
from agentctl.agents.engines.accelerated.snapshots import Settings, structure_of
from agentctl.agents.engines.accelerated.watch import TensorWatch
from agentctl.agents.engines.fast.learners.base import Learner
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner


class ModelLink:
    """The tie between a learner's arrays and the model's tensors, which copies only when needed.

    The first use of a tensor brings all of them up to date. From then on they are what counts,
    until `follow` reads them back. Whoever changes the arrays calls `changing` before, and
    `changed` after.
    """

    def __init__(self, learner: Learner) -> None:
        self._model, self._targets = learner.model, []
        if isinstance(learner, OffPolicyLearner):
            self._optimizers, self._targets = learner.optimizers, learner.target_parameters
        else:
            assert isinstance(learner, OnPolicyLearner)
            self._optimizers = [learner.networks.optimizer]
        self.watch, self._is_ahead = TensorWatch(self._write), True
        self._frame = structure_of(self._model, with_optimizer_states=False)
        self.note_settings()
        self._tie()
        self._write()

    def changing(self) -> None:
        """Notes that the arrays are about to be newer, even if a signal cuts that short."""
        self._is_ahead = True

    def changed(self) -> None:
        self._is_ahead, watch = True, self.watch
        # Torch gives an optimizer its state at the first step, and those tensors need the trap too.
        if self._stateless and any(optimizer.step_count for optimizer in self._stateless):
            self.release()
            for optimizer in self._stateless:
                optimizer.sync_to_torch()
            self._tie()
        elif not watch.is_set:
            self._write()
        elif watch.shared:
            for place, memory in watch.shared.items():
                memory[...] = self._pairs[place][1]

    def follow(self) -> bool:
        """Takes up the model's tensors. Returns False if more than their values has changed."""
        if not self._structure.holds():
            return False
        if not (watch := self.watch).is_set:
            return self._read()
        if watch.shared:
            for place, memory in watch.shared.items():
                self._pairs[place][1][...] = memory
        return True

    def follow_optimizers(self) -> bool:
        """Does what `follow` does, where optimizers have loaded or cleared their state."""
        self.release()
        if not self._frame.holds() or self.obstacle():
            return False
        for optimizer in self._optimizers:
            optimizer.load_from_torch()
        self._tie()
        return self._read()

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

    def release(self) -> None:
        """Leaves the model up to date, with plain tensors."""
        self._write()
        self.watch.remove()

    def obstacle(self) -> str | None:
        """Returns why the learner would not do what the model's optimizers do."""
        found = (optimizer_obstacle(each.original, each.weights) for each in self._optimizers)
        tensors = (tensor for tensor, _ in self._pairs)
        return tensors_obstacle(tensors) or next(filter(None, found), None)

    def _tie(self) -> None:
        self._pairs = self._present_pairs()
        self._stateless = [o for o in self._optimizers if not any(o.original.state.values())]
        self._structure = structure_of(self._model)
        self._settings = Settings(self._model)

    def _present_pairs(self) -> list[tuple[torch.Tensor, np.ndarray]]:
        targets = [target.by_tensor(target.values) for target in self._targets]
        return list(chain(*(optimizer.pairs() for optimizer in self._optimizers), *targets))

    def _write(self) -> None:
        # What came through a view since the last look is newer than the arrays.
        shared = set(self.watch.shared)
        self.watch.remove()
        if self._is_ahead:
            for place, (tensor, view) in enumerate(self._pairs):
                if place not in shared:
                    tensor.detach().numpy()[...] = view
            for optimizer in self._optimizers:
                optimizer.show_last_step()
            self._is_ahead = False

    def _read(self) -> bool:
        pairs = self._present_pairs()
        shapes = [view.shape for _, view in self._pairs]
        if [tensor.shape for tensor, _ in pairs] != shapes:
            return False
        self._pairs = pairs
        if self.obstacle():
            return False
        for tensor, view in pairs:
            view[...] = tensor.detach().numpy()
        self.watch.set(tensor for tensor, _ in pairs)
        return True
