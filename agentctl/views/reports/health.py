"""What the doctor has found, and what would help."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text

from agentctl.store.db import disks
from agentctl.store.db.connection import Store
from agentctl.store.maintenance.doctor import HealthReport
from agentctl.store.maintenance.rescue import Rescue
from agentctl.store.types import short_id
from agentctl.system import extras
from agentctl.system.provenance import library_versions
from agentctl.views import formats
from agentctl.views.tables import Cell, print_facts
from agentctl.views.terminal import stdout, visible

MAX_LINES = 8
_SPARE_WORDS = {
    "leftover": "left over from killed commands",
    "unlisted": "in surplus checkpoints of sound runs",
    "buffer": "in replay buffers of runs that were resumed to their end",
    "unknown": "in weights that the database does not know",
}


def rescue_lines(rescue: Rescue) -> list[str]:
    count = formats.counted(rescue.run_count, "run")
    lines = [f"Rescued {count}. The old database is {rescue.old_file}."]
    if lost := rescue.lost_ids:
        names = ", ".join(map(short_id, lost[:MAX_LINES])) + " and more" * bool(lost[MAX_LINES:])
        lines.append(f"It has lost at least {formats.counted(len(lost), 'run')}: {names}.")
    return lines


def health_document(store: Store, found: HealthReport, done: Sequence[str]) -> dict[str, Any]:
    return {
        "store": str(store.folder),
        "healthy": found.is_healthy,
        "runs": found.run_count,
        "files": found.file_count,
        "database_faults": found.database_faults,
        "altered_runs": found.altered_runs,
        "damaged_files": {str(file): fault for file, fault in found.damaged_files.items()},
        "spare": [vars(each) | {"path": str(each.path)} for each in found.spares],
        "unused_database_bytes": found.unused_database_bytes,
        "free_bytes": disks.free_bytes(store.folder),
        "network": disks.network_kind(store.folder),
        "read_only": _is_read_only(store),
        "extras": {name: extras.is_installed(name) for name in extras.MODULES},
        "versions": library_versions(),
        "done": list(done),
    }


def print_health(store: Store, found: HealthReport, done: Sequence[str]) -> None:
    console = stdout()
    for line in done:
        console.print(visible(line))
    installed = [name for name in extras.MODULES if extras.is_installed(name)]
    is_made = store.file.exists() or found.database_faults
    facts: list[tuple[str, Cell]] = [
        ("store", str(store.folder) + ("" if is_made else " (not made yet)")),
        ("disk", _disk(store)),
        *(_findings(store, found) if is_made else ()),
        ("extras", ", ".join(installed) or "none"),
        ("not installed", ", ".join(name for name in extras.MODULES if name not in installed)),
        ("versions", "  ".join(f"{key}={value}" for key, value in library_versions().items())),
    ]
    print_facts(console, facts)
    console.print()
    for line in _advice(found):
        console.print(line)


def _is_read_only(store: Store) -> bool:
    return store.file.exists() and not disks.is_writable(store.file)


def _disk(store: Store) -> str:
    kind = disks.network_kind(store.folder)
    where = f"{kind} file system, so the write-ahead log stays off" if kind else "local"
    room = "read-only" if _is_read_only(store) else formats.size(disks.free_bytes(store.folder))
    return f"{where}; {room}{'' if _is_read_only(store) else ' free'}"


def _findings(store: Store, found: HealthReport) -> list[tuple[str, Cell]]:
    def verdict(label: str, fine: str, faults: Sequence[str]) -> list[tuple[str, Cell]]:
        lines = [
            *faults[:MAX_LINES],
            *[f"and {len(faults) - MAX_LINES:,} more"] * bool(faults[MAX_LINES:]),
        ]
        cells = [Text(visible(line), "red") for line in lines] or [Text(fine, "green")]
        return [(label * (not index), cell) for index, cell in enumerate(cells)]

    faults = [line for fault in found.database_faults for line in fault.splitlines()]
    if faults:
        return verdict("database", "", faults)
    facts = verdict("database", f"sound, {formats.size(store.file.stat().st_size)}", [])
    altered = [f"{short_id(each)} does not match its record" for each in found.altered_runs]
    damaged = [
        f"{file.relative_to(store.folder)} {why}" for file, why in found.damaged_files.items()
    ]
    files = f"{found.file_count:,} match their hashes, {formats.size(found.file_bytes)}"
    facts += verdict("runs", f"{found.run_count:,}, with no data changed", altered)
    facts += verdict("files", files, damaged)
    spare = [
        ("unknown" if kind == "unknown" else "spare", f"{formats.size(sum(sizes))} {words}")
        for kind, words in _SPARE_WORDS.items()
        if (sizes := [each.size for each in found.spares if each.kind == kind])
    ]
    if found.unused_database_bytes:
        unused = f"{formats.size(found.unused_database_bytes)} unused in the database"
        spare.insert(0, ("spare", unused))
    return [*facts, *spare]


def _advice(found: HealthReport) -> list[str]:
    kinds = {each.kind for each in found.spares}
    advice = {
        "Restore a copy, or rescue what is readable with `agentctl doctor --repair`.": (
            found.database_faults
        ),
        "Restore those runs from a copy of the store, or delete them and import them again.": (
            found.altered_runs
        ),
        "Restore those files from a copy. Importing a bundle restores those that are missing.": (
            found.damaged_files
        ),
        "The store is healthy.": found.is_healthy,
        "`agentctl doctor --reclaim` deletes what is spare. --json lists it first.": (
            kinds - {"unknown"} or found.unused_database_bytes
        ),
        "Unknown weights are left by a killed command, or are of runs that the database has lost. "
        "--json lists them, and --delete-unknown deletes them.": "unknown" in kinds,
    }
    return [text for text, applies in advice.items() if applies]
