"""Tells seeds that started from the same weights, and so are no independent trainings."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache

from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import model_chain
from agentctl.store.types import Run


def origins(store: Store, runs: Iterable[Run]) -> dict[str, Hashable]:
    """By run id, what identifies the training from scratch that is behind each run."""

    @cache
    def behind(run_id: str) -> Hashable:
        return _origin(model_chain(store, run_id)[0])

    return {r.id: behind(r.model_input_run) if r.model_input_run else _origin(r) for r in runs}


def shared_parents(store: Store, seeds: Sequence[Run]) -> int | None:
    """How many trainings from scratch are behind these runs, if that is fewer than the runs."""
    if len(seeds) < 2:
        return None
    count = len(set(origins(store, seeds).values()))
    return count if count < len(seeds) else None


def _origin(first: Run) -> Hashable:
    """What identifies the start of a chain. A training that was repeated gave the same weights."""
    return first.absent_model_input_run or (first.setting_id or first.id, first.replicate)
