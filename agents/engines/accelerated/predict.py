"""A policy's `predict` on kernels, with the actions and random numbers of SB3's own."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from agentctl.agents.engines.accelerated.last_distribution import LastDistribution
from agentctl.agents.engines.accelerated.link import LINKS
from agentctl.agents.engines.accelerated.obstacles import predicting_obstacle, tensors_obstacle
from agentctl.agents.engines.accelerated.snapshots import Snapshot
from agentctl.agents.engines.accelerated.watch import TensorWatch
from agentctl.agents.engines.fast.actor import FastActor
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.policies import derives_from
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.sb3.model_classes import is_recurrent

# Each size of batch has a program, which takes as long to record as ten of SB3's calls.
MAX_PROGRAMS = 8
# From here on, torch's own time for a call no longer matters.
MAX_ROWS = 1024
_predictors: "weakref.WeakKeyDictionary[Any, _Predictor]" = weakref.WeakKeyDictionary()
_is_left_to_sb3 = ContextVar("is_left_to_sb3", default=False)


def predict(
    original: Callable[..., Any],
    policy: Any,
    observation: Any,
    state: Any = None,
    episode_start: Any = None,
    deterministic: bool = False,
    **masks: Any,
) -> Any:
    """Does what `original`, the `predict` of the policy's class, does."""
    predictor = _predictors.get(policy)
    if predictor is None:
        predictor = _predictors[policy] = _Predictor(policy)
    # A second thread would write into the first one's arrays.
    if not _is_left_to_sb3.get() and predictor.lock.acquire(blocking=False):
        try:
            actions = predictor.act(policy, observation, deterministic, masks.get("action_masks"))
        finally:
            predictor.lock.release()
        if actions is not None:
            return actions, state
    return original(policy, observation, state, episode_start, deterministic, **masks)


@contextmanager
def predicting_with_sb3() -> Iterator[None]:
    """Makes `predict` SB3's own within the block."""
    token = _is_left_to_sb3.set(True)
    try:
        yield
    finally:
        _is_left_to_sb3.reset(token)


class _Predictor:
    """The actors of one policy, which follow its weights. It does not keep the policy alive."""

    def __init__(self, policy: Any) -> None:
        self.lock, self._watch = threading.Lock(), TensorWatch()
        # The caller of a recurrent policy keeps its memory, and SB3 takes it as it comes.
        kinds = () if is_recurrent(policy) else FAST_ALGORITHMS.items()
        self._algo = next((algo for algo, kind in kinds if derives_from(policy, kind.POLICY)), None)
        self._structure: Snapshot | None = None
        # That of the learner's weights which the actors have, if they are from a learner.
        self._version: int | None = None

    def act(self, policy: Any, observation: Any, deterministic: bool, masks: Any) -> Any:
        """Returns the actions, or None to leave the call to SB3, with any error that it has."""
        if not (self._algo and self._follow(policy)):
            return None
        rows, is_batch = _rows(observation, policy.observation_space)
        is_sampled = self._samples and not deterministic
        # gSDE's noise is a state of the policy.
        if not 0 < rows <= MAX_ROWS or (is_sampled and self._has_sde):
            return None
        if not (actor := self._actors.get(key := (rows, is_sampled, masks is not None))):
            if len(self._actors) == MAX_PROGRAMS:
                return None
            actor = self._actors[key] = _TorchSampling(
                FAST_ALGORITHMS[self._algo],
                weakref.proxy(policy),
                rows,
                has_masks=masks is not None,
                deterministic=not is_sampled,
                exploration_rate=None,
            )
            actor.record()
        if policy.training:
            policy.set_training_mode(False)
        try:
            actions = actor.act(observation, None, masks)
        except Exception:
            return None
        if actor.has_met_nan():
            return None
        self._last_distribution.note(observation, masks)
        return actions if is_batch else actions.squeeze(axis=0)

    def _follow(self, policy: Any) -> bool:
        """Takes up the policy as it is now, and returns whether kernels can stand in for it."""
        if not (self._structure and self._structure.holds()):
            self._begin_anew(policy)
        if not self._is_covered:
            return False
        # In training, the learner has the weights, and a use of the tensors would make it copy all.
        if (link := LINKS.get(id(policy))) and link.watch.is_set and not link.watch.shared:
            if link.version != self._version:
                self._version = link.version
                with link.watch.lock:
                    self._has_weights = self._load(link.copies())
            return self._has_weights
        self._version = None
        if self._watch.is_set and not self._watch.shared:
            return self._has_weights
        self._watch.remove()
        if tensors_obstacle(self._weights):
            return False
        self._watch.set(self._weights)
        self._has_weights = self._load(
            dict(zip(map(id, self._weights), self._watch.memories, strict=True))
        )
        return self._has_weights

    def _begin_anew(self, policy: Any) -> None:
        assert self._algo
        self._watch.remove()
        self._is_covered = not predicting_obstacle(self._algo, policy)
        self._structure, self._weights = Snapshot(), [*policy.parameters(), *policy.buffers()]
        self._structure.add_modules(policy)
        self._structure.add_policy_code(policy)
        self._actors: dict[tuple[int, bool, bool], _TorchSampling] = {}
        self._version = None
        self._last_distribution = LastDistribution(policy)
        kind = FAST_ALGORITHMS[self._algo]
        self._samples = kind.CAN_SAMPLE and not issubclass(kind, Dqn)
        self._has_sde = getattr(getattr(policy, "actor", policy), "use_sde", False)

    def _load(self, weights: dict[int, np.ndarray]) -> bool:
        return all(actor.load(weights) for actor in self._actors.values())


class _TorchSampling(FastActor):
    """An actor that draws from torch's global generator what SB3's distributions would."""

    def load(self, weights: dict[int, np.ndarray]) -> bool:
        """Takes weights by the ids of their tensors, and returns whether they have its shapes."""
        for tensor, view in self._parameters.by_tensor(self._parameters.values):
            if (found := weights.get(id(tensor))) is None or found.shape != view.shape:
                return False
            view[...] = found
        return True

    def has_met_nan(self) -> bool:
        return math.isnan(sum(self._pass.outputs.ravel().tolist()))

    def sample_categories(self, probabilities: np.ndarray) -> np.ndarray:
        return torch.multinomial(torch.from_numpy(probabilities), 1, True).numpy()[:, 0]

    def sample_bits(self, chances: np.ndarray) -> np.ndarray:
        return torch.bernoulli(torch.from_numpy(chances)).numpy()

    def sample_normal(self, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        noise = torch.empty(means.shape, dtype=torch.float32).normal_().numpy()
        return np.asarray(means + deviations * noise)


def _rows(observation: Any, space: Any) -> tuple[int, bool]:
    """Returns how many observations it has, or 0 if it is unusual, and whether it is a batch."""
    if type(observation) is np.ndarray and observation.dtype.kind in "biuf":
        shape = observation.shape
        if shape == space.shape:
            return 1, False
        return (shape[0] if shape and shape[1:] == space.shape else 0), True
    if isinstance(observation, int | np.integer) and isinstance(space, spaces.Discrete):
        return 1, False
    is_dict = isinstance(observation, dict) and isinstance(space, spaces.Dict)
    if is_dict and observation.keys() == space.keys():
        found = {_rows(observation[key], part) for key, part in space.items()}
        if len(found) == 1:
            return found.pop()
    return 0, False
