"""Reads the statistics in a pickled VecNormalize, without running the pickle."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.connectors.scaling import EPSILON, WHOLE
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.plain import inert_pickle
from agentctl.agents.sb3.plain.inert_pickle import Record, as_array, attributes
from agentctl.agents.specs.literals import Call, parse_call


@dataclass(frozen=True)
class Statistics:
    """The file's bytes, the connectors that do the same, and their state."""

    content: bytes
    connectors: tuple[str, ...]
    state: dict[str, np.ndarray]

    @property
    def spellings(self) -> list[tuple[str, ...]]:
        """The connectors, and also with the keys named, in case those are not all of a dict's."""
        entries = (re.fullmatch(r"normalize/(.+)/mean", name) for name in self.state)
        if not (keys := [entry[1] for entry in entries if entry]):
            return [self.connectors]
        call = parse_call(self.connectors[0])
        named = Call(call.name, call.args, {**call.kwargs, "keys": keys})
        return [self.connectors, (canonical_connector(str(named)), *self.connectors[1:])]

    @classmethod
    def read(cls, file: Path) -> "Statistics":
        with file.open("rb") as stream:
            content = stream.read(inert_pickle.MAX_BYTES + 1)
        try:
            return cls.parse(content)
        except ValueError as error:
            raise SpecError(f"Cannot read {file}: {error}.") from None

    @classmethod
    def parse(cls, content: bytes) -> "Statistics":
        """Raises ValueError, whatever is wrong with the content."""
        saved = attributes(inert_pickle.read_inert(content))
        try:
            return cls(content, *_translate(saved))
        except (ArithmeticError, AttributeError, LookupError, TypeError):
            raise ValueError("it does not hold a VecNormalize") from None


def _translate(saved: dict[str, Any]) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    connectors = []
    state: dict[str, np.ndarray] = {}
    epsilon = float(as_array(saved["epsilon"]))
    if saved["norm_obs"]:
        connectors.append(f"normalize(clip={_clip(saved['clip_obs'])})")
        found = saved["obs_rms"]
        for key, moments in (found if isinstance(found, dict) else {WHOLE: found}).items():
            state |= _moments(f"normalize/{key}/" if key else "normalize/", moments, epsilon)
    if saved["norm_reward"]:
        connectors.append(f"scale_reward(clip={_clip(saved['clip_reward'])})")
        state |= _moments("scale_reward/", saved["ret_rms"], epsilon)
    return tuple(map(canonical_connector, connectors)), state


def _clip(value: Any) -> float:
    clip = float(as_array(value))
    if not clip > 0:
        raise ValueError(f"it clips at {clip}")
    # A connector's text cannot say infinity, and no float32 is larger than this.
    return min(clip, 1e39)


def _moments(prefix: str, running: Record, epsilon: float) -> dict[str, np.ndarray]:
    mean, var, count = (
        as_array(attributes(running)[name]).astype(float) for name in ("mean", "var", "count")
    )
    if mean.shape != var.shape or count.shape:
        raise ValueError("its statistics have unlike shapes")
    if not (np.isfinite([mean, var]).all() and (var >= 0).all() and count >= 0 and epsilon >= 0):
        raise ValueError("its statistics are negative or not finite")
    # The connectors' epsilon is fixed. With the difference in the variance, they scale alike.
    var = np.asarray(var + (epsilon - EPSILON))
    return {f"{prefix}mean": mean, f"{prefix}var": var, f"{prefix}count": count}
