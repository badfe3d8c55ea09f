"""Tells seeds that started from the same weights, and so are no independent trainings."""

from collections.abc import Hashable, Sequence
from functools import cache

from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import model_chain
from agentctl.store.types import Run


def shared_parents(store: Store, seeds: Sequence[Run]) -> int | None:
    """How many trainings from scratch are behind these runs, if that is fewer than the runs."""

    @cache
    def origin_behind(run_id: str) -> Hashable:
        return _origin(model_chain(store, run_id)[0])

    if len(seeds) < 2:
        return None
    origins = {
        origin_behind(run.model_input_run) if run.model_input_run else _origin(run) for run in seeds
    }
    return len(origins) if len(origins) < len(seeds) else None


def _origin(first: Run) -> Hashable:
    """What identifies the start of a chain. A training that was repeated gave the same weights."""
    return first.absent_model_input_run or (first.setting_id or first.id, first.replicate)
