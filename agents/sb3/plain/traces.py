"""Tells whether a pickled VecNormalize is a model's own, by what training left in both.

A zip has its last observation as the network saw it, and off-policy also as the env gave it. The
statistics have their last observation too, and count their samples.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from agentctl.agents.connectors.scaling import WHOLE
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.plain.inert_pickle import as_array, attributes, read_inert
from agentctl.agents.sb3.plain.settings import PlainSettings, batch_of

# A few of the last env's numbers for each key, from the end, where a frame stack has its newest.
_Sample = dict[str, list[float]]
_SAMPLE_SIZE = 32


class Fit(IntEnum):
    NONE = 0
    # They count the model's steps, and nothing speaks against them.
    LIKELY = 1
    # They give the model's last observation.
    PROVEN = 2


@dataclass(frozen=True)
class ModelTrace:
    step: int
    n_envs: int
    sizes: Mapping[str, int]
    seen: _Sample
    # Only an off-policy model keeps the observation from which `seen` came.
    raw: _Sample
    # Whether it was saved between two steps. A callback saves when the env is one step ahead.
    is_at_rest: bool

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "ModelTrace":
        saved, step = PlainSettings(data), data["num_timesteps"]
        seen, raw = saved.last_observations()
        left, planned = data.get(internals.SAVED_PROGRESS), data.get(internals.SAVED_PLANNED_STEPS)
        # A frame stack may have cut them to whole numbers, and ARS has only its very first.
        exact = {k: v for k, v in seen.items() if v.dtype.kind == "f" and "n_delta" not in data}
        return cls(
            step,
            data.get("n_envs") or 1,
            {key: batch[0].size for key, batch in seen.items()},
            _sample(exact),
            _sample(raw) if saved.is_off_policy else {},
            bool(planned and left == 1 - step / planned),
        )


@dataclass(frozen=True)
class _Scaling:
    mean: _Sample
    std: _Sample
    clip: float

    def gives(self, raw: _Sample, seen: _Sample) -> bool:
        keys = self.mean.keys()
        return bool(keys and keys <= raw.keys() & seen.keys()) and all(
            math.isclose(
                min(max((value - mean) / std, -self.clip), self.clip),
                wanted,
                rel_tol=1e-5,
                abs_tol=1e-6,
            )
            for key in keys
            for value, mean, std, wanted in zip(
                raw[key], self.mean[key], self.std[key], seen[key], strict=False
            )
        )


class StatisticsTrace:
    """What a pickled VecNormalize tells of the training that it comes from.

    `content` is a pickle that `Statistics` can read.
    """

    def __init__(self, content: bytes) -> None:
        saved = attributes(read_inert(content))
        found = saved["obs_rms"] if saved["norm_obs"] else {}
        moments = {
            key: [as_array(attributes(running)[name]) for name in ("mean", "var", "count")]
            for key, running in (found if isinstance(found, dict) else {WHOLE: found}).items()
        }
        last = batch_of(saved.get("old_obs"))
        self._sizes = {key: mean.size for key, (mean, _, _) in moments.items()}
        self._last, self._is_learning = _sample(last), bool(saved.get("training"))
        self._now = _scaling(moments, saved)
        earlier = {
            key: _without(last[key], *moments[key])
            for key in moments.keys() & last.keys()
            if moments[key][2] > len(last[key])
        }
        self._a_step_ago = _scaling(earlier, saved)
        # Every step adds to both counts, and a reset to that of the observations.
        self._steps = round(float(as_array(attributes(saved["ret_rms"])["count"])))
        self.samples = next((round(float(count)) for *_, count in moments.values()), self._steps)

    @property
    def is_made_for_export(self) -> bool:
        """Whether the statistics were copied into a wrapper that has never seen its env."""
        return not self._last and self.samples > 0

    def can_scale(self, model: ModelTrace) -> bool:
        """Whether it scales observations, and of a shape that can be the model's."""
        sizes = model.sizes or self._sizes
        return bool(self._sizes) and all(
            key in sizes and sizes[key] % max(size, 1) == 0 for key, size in self._sizes.items()
        )

    def fit(self, model: ModelTrace) -> Fit:
        if self._sizes and not self.can_scale(model):
            return Fit.NONE
        pairs = (self._now, self._last), (self._now, model.raw), (self._a_step_ago, model.raw)
        if any(scaling.gives(raw, model.seen) for scaling, raw in pairs):
            return Fit.PROVEN
        is_just_trained = self._is_learning and self.samples == model.step + model.n_envs
        is_comparable = self._sizes and self._last and self._sizes.keys() <= model.seen.keys()
        if is_comparable and (model.raw or (model.is_at_rest and is_just_trained)):
            # Its own statistics would have given the observation.
            return Fit.NONE
        return Fit.LIKELY if model.step in (self._steps, self.samples - model.n_envs) else Fit.NONE


def _sample(batches: Mapping[str, np.ndarray]) -> _Sample:
    return {key: _tail(batch[-1]) for key, batch in batches.items()}


def _tail(array: np.ndarray) -> list[float]:
    count = min(array.shape[-1] if array.shape else 1, _SAMPLE_SIZE)
    return [float(value) for value in np.ravel(array)[::-1][:count]]


def _scaling(moments: Mapping[str, list[np.ndarray]], saved: Mapping[str, Any]) -> _Scaling:
    floor = max(float(as_array(saved["epsilon"])), 1e-30)
    return _Scaling(
        {key: _tail(mean) for key, (mean, *_) in moments.items()},
        {key: _tail(np.sqrt(np.maximum(var, 0) + floor)) for key, (_, var, *_) in moments.items()},
        float(as_array(saved["clip_obs"])),
    )


def _without(
    batch: np.ndarray, mean: np.ndarray, var: np.ndarray, count: np.ndarray
) -> list[np.ndarray]:
    """The mean and the variance from before the batch was added."""
    rows, before = len(batch), count - len(batch)
    old_mean = (mean * count - batch.mean(0).astype(float) * rows) / before
    shift = np.square(batch.mean(0) - old_mean) * before * rows / count
    return [old_mean, (var * count - batch.var(0) * rows - shift) / before]
