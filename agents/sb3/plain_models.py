"""Makes a checkpoint's files around a model that plain SB3 saved, without loading the model."""

import hashlib
import io
import json
import pickle
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agentctl.agents.envs.factory import make_env
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import checkpoints
from agentctl.agents.sb3.models import build_pipelines
from agentctl.agents.sb3.vecnormalize import scaling_state
from agentctl.agents.specs.training import TrainSpec


@dataclass(frozen=True)
class Statistics:
    """A pickled VecNormalize: its bytes, its constructor's arguments, and our connectors' state."""

    content: bytes
    arguments: dict[str, Any]
    state: dict[str, np.ndarray]

    @classmethod
    def unpickle(cls, trusted_file: Path) -> "Statistics":
        """Loads a pickled VecNormalize. This runs whatever code the file holds."""
        try:
            content = trusted_file.read_bytes()
            wrapper = pickle.loads(content)  # noqa: S301
            names = ("norm_obs", "norm_reward", "clip_obs", "clip_reward")
            return cls(
                content, {name: vars(wrapper)[name] for name in names}, scaling_state(wrapper)
            )
        except Exception as error:
            raise SpecError(f"Cannot read {trusted_file}: {describe(error)}") from error


class PlainModelImporter:
    def __init__(self, spec: TrainSpec, statistics: Statistics | None) -> None:
        with closing(make_env(spec.environment)) as env:
            self._pipelines = build_pipelines(
                spec.agent, env, 1, spec.time_limit, MetricsLogger(), training=True
            )
        self._shared = {checkpoints.METRICS: json.dumps(MetricsLogger().state()).encode()}
        if statistics:
            self._pipelines.load_state(statistics.state)
            arrays = io.BytesIO()
            np.savez(arrays, allow_pickle=False, **self._pipelines.state())
            self._shared[checkpoints.CONNECTORS] = arrays.getvalue()
            self._shared[checkpoints.VECNORMALIZE] = statistics.content

    def files_around(self, model_sha256: str, attributes: Mapping[str, Any]) -> dict[str, bytes]:
        """A checkpoint's files but for the zip. `attributes` are the numbers that SB3 put in it."""
        hashes = {
            name: hashlib.sha256(content).hexdigest() for name, content in self._shared.items()
        }
        hashes[checkpoints.MODEL] = model_sha256
        step = attributes["num_timesteps"]
        manifest = checkpoints.manifest_text(step, self._pipelines, attributes, hashes)
        return self._shared | {checkpoints.MANIFEST: manifest.encode()}
