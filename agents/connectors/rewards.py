"""Built-in connectors that reshape the reward that is trained on."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agentctl.agents.connectors.base import RewardConnector, Step, Traits, row

BONUS_KEY = "learners/count_curiosity/bonus_mean"
PAIRS_KEY = "learners/count_curiosity/num_pairs"


class ClipReward(RewardConnector):
    BUILT_IN_TRAITS = Traits(reads_only_rewards=True)

    def __init__(self, low: float = -1.0, high: float = 1.0) -> None:
        if not low < high:
            raise ValueError("low must be below high")
        self.low, self.high = low, high

    def transform(self, step: Step) -> np.ndarray:
        return step.rewards.clip(self.low, self.high)


class CountCuriosity(RewardConnector):
    """Rewards the pairs of state and action that have rarely been played.

    The reward becomes `(1 - weight) * reward + weight / count`.

    Past `capacity` pairs, the one that was played longest ago is forgotten.
    """

    BUILT_IN_TRAITS = Traits(learns_in="_counts")

    def __init__(self, weight: float, decimals: int = 1, capacity: int = 200_000) -> None:
        if not 0 <= weight <= 1 or capacity < 1:
            raise ValueError("weight must be from 0 to 1, and capacity 1 or more")
        self.weight, self.decimals, self.capacity = weight, decimals, capacity
        self._counts: OrderedDict[int, int] = OrderedDict()

    def reset(self, observations: Any, infos: Sequence[dict[str, Any]]) -> None:
        self._states = [self._state(row(observations, i), info) for i, info in enumerate(infos)]

    def transform(self, step: Step) -> np.ndarray:
        bonuses = np.zeros(len(step.rewards), np.float32)
        is_real = np.ones(len(bonuses), bool) if step.idle is None else ~step.idle
        for index, state in enumerate(self._states):
            if is_real[index]:
                pair = state + self._rounded(step.actions[index])
                bonuses[index] = self.weight / self._count(pair)
            info = (step.reset_infos if step.dones[index] else step.infos)[index]
            self._states[index] = self._state(row(step.observations, index), info)
        self.context.metrics.log_value(BONUS_KEY, float(bonuses[is_real].mean()))
        self.context.metrics.log_value(PAIRS_KEY, len(self._counts), reduce="max")
        return np.asarray((1 - self.weight) * step.rewards + bonuses)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "pairs": np.fromiter(self._counts, np.uint64),
            "counts": np.fromiter(self._counts.values(), np.int64),
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        pairs = zip(state["pairs"].tolist(), state["counts"].tolist(), strict=True)
        self._counts = OrderedDict(list(pairs)[-self.capacity :])

    def _count(self, pair: bytes) -> int:
        # Python's own hash of bytes differs from process to process, so it could not be saved.
        key = int.from_bytes(hashlib.blake2b(pair, digest_size=8).digest())
        count = self._counts[key] = self._counts.pop(key, 0) + 1
        if len(self._counts) > self.capacity:
            self._counts.popitem(last=False)
        return count

    def _state(self, observation: Any, info: Mapping[str, Any]) -> bytes:
        if "state_key" not in info:
            return self._rounded(observation)
        key = info["state_key"]
        return repr(key.tolist() if hasattr(key, "tolist") else key).encode()

    def _rounded(self, value: Any) -> bytes:
        if isinstance(value, dict | tuple):
            parts = value.values() if isinstance(value, dict) else value
            return b"".join(map(self._rounded, parts))
        array = np.asarray(value)
        # Adding zero turns -0.0 into 0.0, whose bytes differ.
        return (array.round(self.decimals) + 0.0 if array.dtype.kind == "f" else array).tobytes()
