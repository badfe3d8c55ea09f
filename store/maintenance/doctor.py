"""Checks a whole store: its database, its records, its files and its spare space."""

from dataclasses import dataclass, field
from pathlib import Path

from sqlmodel import col, select

from agentctl.store.db.connection import Store, read_json
from agentctl.store.db.tables import JSON_COLUMNS, RunRow
from agentctl.store.errors import DamagedStoreError, LostDatabaseError
from agentctl.store.maintenance.spares import Spare, spares
from agentctl.store.read.code import ids_with_damaged_code
from agentctl.store.read.files import listed_files
from agentctl.store.records.bodies import is_intact


@dataclass
class HealthReport:
    run_count: int = 0
    file_count: int = 0
    file_bytes: int = 0
    database_faults: list[str] = field(default_factory=list)
    # The ids of runs whose data no longer matches their record.
    altered_runs: list[str] = field(default_factory=list)
    # Each file with what is wrong with it.
    damaged_files: dict[Path, str] = field(default_factory=dict)
    spares: list[Spare] = field(default_factory=list)
    unused_database_bytes: int = 0

    @property
    def is_healthy(self) -> bool:
        return not (self.database_faults or self.altered_runs or self.damaged_files)


def examine(store: Store, faults: list[str]) -> HealthReport:
    """Checks the records, files and spare space, unless the database has `faults`.

    Those come from `database_faults`, which reads the whole file.
    """
    found = HealthReport(database_faults=faults)
    if faults:
        return found
    with store.reading() as session:
        for row in session.exec(select(RunRow).execution_options(yield_per=500)):
            found.run_count += 1
            if row.status != "running" and not is_intact(session, row):
                found.altered_runs.append(row.id)
        damaged = ids_with_damaged_code(session)
        found.altered_runs = list(dict.fromkeys([*found.altered_runs, *damaged]))
        # A running run replaces its checkpoints as we look.
        files = listed_files(store, session, col(RunRow.status) != "running")
        found.spares = spares(store, session)
        pragma = session.connection().exec_driver_sql
        free_pages = pragma("PRAGMA freelist_count").scalar_one()
        found.unused_database_bytes = free_pages * pragma("PRAGMA page_size").scalar_one()
    found.file_count, found.file_bytes = len(files), sum(file.size for file in files)
    found.damaged_files = {file.path: fault for file in files if (fault := file.fault())}
    return found


def database_faults(store: Store) -> list[str]:
    try:
        with store.reading() as session:
            pragma = session.connection().exec_driver_sql
            faults = [line for (line,) in pragma("PRAGMA integrity_check(5)") if line != "ok"]
            orphaned = {row[0] for row in pragma("PRAGMA foreign_key_check")}
            # SQLite does not look inside text.
            for texts in pragma(f"SELECT {', '.join(JSON_COLUMNS)} FROM run"):
                for text in texts:
                    read_json(text)
    except (DamagedStoreError, LostDatabaseError) as error:
        return [error.cause]
    return faults + [f"rows of {table} refer to rows that are gone" for table in sorted(orphaned)]
