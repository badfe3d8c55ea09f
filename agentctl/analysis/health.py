"""All that `doctor` reports: the store's health, its disk, and what is installed."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from agentctl.config.file import find_config
from agentctl.runs.workspace import find_store
from agentctl.store.db import disks
from agentctl.store.db.connection import Store
from agentctl.store.maintenance.doctor import HealthReport
from agentctl.store.maintenance.repair import Repairs, repair_and_examine
from agentctl.system import extras
from agentctl.system.provenance import library_versions


@dataclass(frozen=True)
class Health:
    """The state of a store and of the installation, after any repairs."""

    folder: Path
    repairs: Repairs
    report: HealthReport
    # None if there is no database file.
    database_bytes: int | None
    free_bytes: int
    # The kind of file system, if other machines may share it.
    network: str | None
    is_read_only: bool
    # Whether each extra is installed.
    extras: Mapping[str, bool]
    versions: Mapping[str, str]


def check_health(
    store_folder: str | None, *, repair: bool, reclaim: bool, delete_unknown: bool
) -> Health:
    """Examines the named store, or else the nearest, after the repairs that are asked for."""
    # Not as a workspace: opening one would stop at a damaged database.
    with closing(Store(find_store(store_folder, find_config(Path.cwd())))) as store:
        repairs, report = repair_and_examine(
            store, repair=repair, reclaim=reclaim, delete_unknown=delete_unknown
        )
    has_database = store.file.exists()
    return Health(
        folder=store.folder,
        repairs=repairs,
        report=report,
        database_bytes=store.file.stat().st_size if has_database else None,
        free_bytes=disks.free_bytes(store.folder),
        network=disks.network_kind(store.folder),
        is_read_only=has_database and not disks.is_writable(store.file),
        extras={name: extras.is_installed(name) for name in extras.MODULES},
        versions=library_versions(),
    )
