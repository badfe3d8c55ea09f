"""All that `doctor` reports: the store's health, its disk, and what is installed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from agentctl.config.file import find_config
from agentctl.runs.workspace import find_store
from agentctl.store.db import disks, sqlite
from agentctl.store.db.connection import Store
from agentctl.store.maintenance.doctor import HealthReport
from agentctl.store.maintenance.repair import Repairs, repair_and_examine
from agentctl.system import extras
from agentctl.system.numba_check import numba_problem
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
    # What is amiss with the installation, and leaves the store healthy.
    warnings: Sequence[str]


def check_health(
    store_folder: str | None, *, repair: bool, reclaim: bool, delete_unknown: bool
) -> Health:
    """Examines the named store, or else the nearest, after the repairs that are asked for."""
    # Not as a workspace: opening one would stop at a damaged database.
    with closing(Store(find_store(store_folder, find_config(Path.cwd())))) as store:
        repairs, report = repair_and_examine(
            store, repair=repair, reclaim=reclaim, delete_unknown=delete_unknown
        )
    has_database, network = store.file.exists(), disks.network_kind(store.folder)
    return Health(
        folder=store.folder,
        repairs=repairs,
        report=report,
        database_bytes=store.file.stat().st_size if has_database else None,
        free_bytes=disks.free_bytes(store.folder),
        network=network,
        is_read_only=has_database and not disks.is_writable(store.file),
        extras={name: extras.is_installed(name) for name in extras.MODULES},
        versions=library_versions() | {"sqlite": sqlite.version()},
        warnings=list(_warnings(uses_log=not network)),
    )


def _warnings(*, uses_log: bool) -> Iterator[str]:
    if uses_log and sqlite.has_log_fault():
        safe = ".".join(map(str, sqlite.SAFE_LOG_VERSION))
        yield (
            f"SQLite {sqlite.version()} has a rare fault that can damage a store while several "
            f"processes write to it. A Python with SQLite {safe} or newer is free of it."
        )
    if problem := numba_problem():
        yield f"Numba is not usable, so training runs on the slower stock engine: {problem}."
