"""Finds the checkpoint that a script's model has its weights from."""

import json
import weakref
from contextlib import suppress
from typing import Any

from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import MANIFEST, weights_digest
from agentctl.runs.references import Model
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import runs_with_weights
from agentctl.store.types import Checkpoint, Run

# In the provenance of a script's learn run: the digest of the weights that it began with.
FIRST_WEIGHTS = "first_weights"

# For each policy, the id of the last run that has trained it.
last_runs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def model_with_weights(store: Store, policy: Any) -> Model | None:
    """Returns the checkpoint with this policy's weights: of its last run, or else the newest."""
    digest, last_run = weights_digest(policy.state_dict()), last_runs.get(policy)
    for run in sorted(runs_with_weights(store, digest), key=lambda run: run.id != last_run):
        same = [saved for saved in run.checkpoints if saved.weights_sha256 == digest]
        saved = min(same, key=lambda saved: saved.name != "final")
        if run.id == last_run or _has_changed_weights(run, saved):
            return Model(run, saved, "")
    return None


def _has_changed_weights(run: Run, saved: Checkpoint) -> bool:
    """Whether the weights are the run's own work. Any model of its seed has its first ones."""
    if FIRST_WEIGHTS in run.provenance:
        return bool(run.provenance[FIRST_WEIGHTS] != saved.weights_sha256)
    with suppress(OSError, ValueError, LookupError, TypeError):
        counters = json.loads((saved.path / MANIFEST).read_text())["counters"]
        return bool(counters[internals.COUNTERS[0]])
    return False
