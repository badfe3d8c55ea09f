"""Does the repairs and the tidying that were asked for, in the order that is safe."""

from dataclasses import dataclass

from agentctl.store.db.connection import Store
from agentctl.store.maintenance.doctor import HealthReport, database_faults, examine
from agentctl.store.maintenance.reclaim import compact, remove_spares
from agentctl.store.maintenance.rescue import Rescue, rescue
from agentctl.store.maintenance.spares import Kind
from agentctl.store.write.liveness import mark_lost_runs


@dataclass(frozen=True)
class Cleanup:
    """How many files and folders were deleted, and the space that this and compacting freed."""

    item_count: int
    freed_bytes: int


@dataclass(frozen=True)
class Repairs:
    """What was done to a store. None for a step that was not taken."""

    rescue: Rescue | None
    cleanup: Cleanup | None


def repair_and_examine(
    store: Store, *, repair: bool, reclaim: bool, delete_unknown: bool
) -> tuple[Repairs, HealthReport]:
    """What was done, and the store's health after it. Nothing is deleted while it is damaged."""
    rescued = cleanup = None
    faults = database_faults(store)
    if repair and faults:
        rescued, faults = rescue(store), []
    if not faults and store.file.exists():
        mark_lost_runs(store)
        kinds: list[Kind] = []
        if repair or reclaim:
            kinds.append("leftover")
        if reclaim:
            kinds += ["unlisted", "buffer"]
        if delete_unknown:
            kinds.append("unknown")
        if kinds:
            removed = remove_spares(store, kinds)
            freed = sum(spare.size for spare in removed)
            if reclaim:
                freed += compact(store)
            cleanup = Cleanup(len(removed), freed)
    if rescued or cleanup:
        faults = database_faults(store)
    return Repairs(rescued, cleanup), examine(store, faults)
