"""Finds the checkpoint that a script's model has its weights from."""

import json
from contextlib import suppress
from typing import Any

from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import MANIFEST, weights_digest
from agentctl.runs.references import Model
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import runs_with_weights
from agentctl.store.types import Checkpoint


def model_with_weights(store: Store, policy: Any, last_run: str | None = None) -> Model | None:
    """Returns the newest checkpoint with this policy's weights, or that of the model's last run."""
    digest = weights_digest(policy.state_dict())
    for run in sorted(runs_with_weights(store, digest), key=lambda run: run.id != last_run):
        same = [saved for saved in run.checkpoints if saved.weights_sha256 == digest]
        saved = min(same, key=lambda saved: saved.name != "final")
        # Any model of the same seed begins with the weights of a run that never made an update.
        if run.id == last_run or _was_trained(saved):
            return Model(run, saved, "")
    return None


def _was_trained(saved: Checkpoint) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        counters = json.loads((saved.path / MANIFEST).read_text())["counters"]
        return bool(counters[internals.COUNTERS[0]])
    return False
