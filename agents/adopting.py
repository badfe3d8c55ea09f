"""Makes a checkpoint's files around a model that plain SB3 saved, without loading the model."""

import hashlib
import io
import json
import pickle
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from agentctl.agents import checkpoints
from agentctl.agents.connectors.vecnormalize import scaling_state
from agentctl.agents.environments import make_env
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.models import build_pipelines
from agentctl.agents.spec import TrainSpec


class Adopter:
    def __init__(self, spec: TrainSpec, trusted_statistics: Path | None) -> None:
        """`trusted_statistics` is a pickled VecNormalize. Reading it runs whatever it says."""
        with closing(make_env(spec.environment)) as env:
            self._pipelines = build_pipelines(
                spec.agent, env, 1, spec.time_limit, MetricsLogger(), training=True
            )
        self._shared = {checkpoints.METRICS: json.dumps(MetricsLogger().state()).encode()}
        if trusted_statistics:
            try:
                content = trusted_statistics.read_bytes()
                state = scaling_state(pickle.loads(content))  # noqa: S301
            except Exception as error:
                raise SpecError(f"Cannot read {trusted_statistics}: {describe(error)}") from error
            self._pipelines.load_state(state)
            arrays = io.BytesIO()
            np.savez(arrays, allow_pickle=False, **self._pipelines.state())
            self._shared[checkpoints.CONNECTORS] = arrays.getvalue()
            self._shared[checkpoints.VECNORMALIZE] = content

    def files_around(self, model_sha256: str, attributes: Mapping[str, Any]) -> dict[str, bytes]:
        """All but the model's zip. `attributes` are the plain numbers that SB3 wrote into that."""
        hashes = {name: hashlib.sha256(each).hexdigest() for name, each in self._shared.items()}
        hashes[checkpoints.MODEL] = model_sha256
        step = attributes["num_timesteps"]
        manifest = checkpoints.manifest_text(step, self._pipelines, attributes, hashes)
        return self._shared | {checkpoints.MANIFEST: manifest.encode()}
