"""What the doctor has found, and what would help."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from agentctl.agents.errors import listed
from agentctl.analysis.health import Health
from agentctl.store.types import short_id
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


def health_document(health: Health) -> dict[str, Any]:
    report = health.report
    return {
        "store": str(health.folder),
        "healthy": report.is_healthy,
        "runs": report.run_count,
        "files": report.file_count,
        "database_faults": report.database_faults,
        "altered_runs": report.altered_runs,
        "damaged_files": {str(file): fault for file, fault in report.damaged_files.items()},
        "spare": [vars(spare) | {"path": str(spare.path)} for spare in report.spares],
        "unused_database_bytes": report.unused_database_bytes,
        "free_bytes": health.free_bytes,
        "network": health.network,
        "read_only": health.is_read_only,
        "extras": dict(health.extras),
        "versions": dict(health.versions),
        "warnings": list(health.warnings),
        "done": _repair_lines(health),
    }


def print_health(health: Health) -> None:
    console = stdout()
    for line in _repair_lines(health):
        console.print(visible(line))
    installed = [name for name, is_installed in health.extras.items() if is_installed]
    is_made = health.database_bytes is not None or health.report.database_faults
    facts: list[tuple[str, Cell]] = [
        ("store", str(health.folder) + ("" if is_made else " (not made yet)")),
        ("disk", _disk(health)),
        *(_findings(health) if is_made else ()),
        ("extras", ", ".join(installed) or "none"),
        ("not installed", ", ".join(name for name in health.extras if name not in installed)),
        ("versions", "  ".join(f"{key}={value}" for key, value in health.versions.items())),
        *(("warning", Text(visible(text), "yellow")) for text in health.warnings),
    ]
    print_facts(console, facts)
    console.print()
    for line in _advice(health):
        console.print(line)


def _repair_lines(health: Health) -> list[str]:
    lines = []
    if rescue := health.repairs.rescue:
        count = formats.counted(rescue.run_count, "run")
        lines.append(f"Rescued {count}. The old database is {rescue.old_file}.")
        if lost := rescue.lost_ids:
            names = listed(map(short_id, lost))
            lines.append(f"It has lost at least {formats.counted(len(lost), 'run')}: {names}.")
    if cleanup := health.repairs.cleanup:
        count = formats.counted(cleanup.item_count, "item")
        lines.append(f"Deleted {count}: {formats.size(cleanup.freed_bytes)}.")
    return lines


def _disk(health: Health) -> str:
    kind = health.network
    where = f"{kind} file system, so the write-ahead log stays off" if kind else "local"
    room = "read-only" if health.is_read_only else f"{formats.size(health.free_bytes)} free"
    return f"{where}; {room}"


def _findings(health: Health) -> list[tuple[str, Cell]]:
    report = health.report
    if faults := [line for fault in report.database_faults for line in fault.splitlines()]:
        return _verdict("database", "", faults)
    facts = _verdict("database", f"sound, {formats.size(health.database_bytes or 0)}", [])
    altered = [f"{short_id(run_id)} does not match its record" for run_id in report.altered_runs]
    damaged = [
        f"{file.relative_to(health.folder)} {why}" for file, why in report.damaged_files.items()
    ]
    files = f"{report.file_count:,} match their hashes, {formats.size(report.file_bytes)}"
    facts += _verdict("runs", f"{report.run_count:,}, with no data changed", altered)
    facts += _verdict("files", files, damaged)
    if unused := report.unused_database_bytes:
        facts.append(("spare", f"{formats.size(unused)} unused in the database"))
    for kind, words in _SPARE_WORDS.items():
        if sizes := [spare.size for spare in report.spares if spare.kind == kind]:
            label = "unknown" if kind == "unknown" else "spare"
            facts.append((label, f"{formats.size(sum(sizes))} {words}"))
    return facts


def _verdict(label: str, fine: str, faults: Sequence[str]) -> list[tuple[str, Cell]]:
    """The first faults in red under one label, or else `fine` in green."""
    lines = list(faults[:MAX_LINES])
    if len(faults) > MAX_LINES:
        lines.append(f"and {len(faults) - MAX_LINES:,} more")
    first, *rest = [Text(visible(line), "red") for line in lines] or [Text(fine, "green")]
    return [(label, first), *(("", cell) for cell in rest)]


def _advice(health: Health) -> Iterator[str]:
    report = health.report
    kinds = {spare.kind for spare in report.spares}
    if report.database_faults:
        yield "Restore a copy, or rescue what is readable with `agentctl doctor --repair`."
    if report.altered_runs:
        yield "Restore those runs from a copy of the store, or delete them and import them again."
    if report.damaged_files:
        yield "Restore those files from a copy. Importing a bundle restores those that are missing."
    if report.is_healthy:
        yield "The store is healthy."
    if kinds - {"unknown"} or report.unused_database_bytes:
        yield "`agentctl doctor --reclaim` deletes what is spare. --json lists it first."
    if "unknown" in kinds:
        yield (
            "Unknown weights are left by a killed command, or are of runs that the database has "
            "lost. --json lists them, and --delete-unknown deletes them."
        )
