"""Exports in any of the formats that `formats/table.py` lists."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from agentctl.agents.errors import listed, unknown_choice
from agentctl.agents.user_code.snapshots import CodeRules
from agentctl.errors import InputError
from agentctl.exchange.formats.table import WRITABLE, Format
from agentctl.store.db.connection import Store
from agentctl.store.read.code import stored_paths
from agentctl.store.transfer.exports import ids_to_export
from agentctl.store.types import ExportResult, Run, short_id


class Writer(Protocol):
    """A module that exports runs."""

    def write(
        self, store: Store, run_ids: Sequence[str], target: str, *, weights: bool, code: bool
    ) -> str:
        """Writes the runs, and returns where they are now. Writing a run again updates it."""


def choose_format(named: str | None, target: str) -> Format:
    """The format that was named, or else the one that the file's name stands for, or a bundle."""
    if named is None:
        suffix = Path(target).suffix.lower()
        return next((row for row in WRITABLE.values() if row.suffix == suffix), WRITABLE["bundle"])
    if (name := named.lower()) not in WRITABLE:
        raise unknown_choice("format", name, WRITABLE)
    return WRITABLE[name]


def export_to(
    store: Store,
    named: Sequence[Run],
    chosen: Format,
    target: str,
    *,
    weights: bool,
    code: bool,
    rules: CodeRules,
) -> ExportResult:
    run_ids, notes = select_runs(store, named)
    writer: Writer = writer_module(chosen)
    if has_code := code and chosen.holds_code:
        refuse_excluded_files(store, run_ids, rules)
    place = writer.write(store, run_ids, target, weights=weights, code=code)
    return ExportResult(run_ids, place, notes, stored_paths(store, run_ids) if has_code else [])


def writer_module(chosen: Format) -> Any:
    return import_module(f"{__package__}.formats.{chosen.writer}")


def select_runs(store: Store, named: Sequence[Run]) -> tuple[list[str], list[str]]:
    """The ids of all runs that are exported with these, and notes on those that cannot be."""
    if run := next((run for run in named if run.status == "running"), None):
        raise InputError(f"Run {run.short_id} is still running, and only ended runs can travel.")
    ended, running = ids_to_export(store, [run.id for run in named])
    if not running:
        return ended, []
    return ended, [f"Left out, since still running: {listed(map(short_id, running))}."]


def refuse_excluded_files(store: Store, run_ids: Sequence[str], rules: CodeRules) -> None:
    """Keeps a file at home that was stored before `[code] exclude` named it."""
    if excluded := [path for path in stored_paths(store, run_ids) if rules.excludes(path)]:
        raise InputError(
            f"These runs have stored {', '.join(excluded)}, which [code] exclude names. "
            "Add --no-code, or train anew."
        )
