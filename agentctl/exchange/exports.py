"""Exports in any of the formats that `formats/table.py` lists."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from agentctl.agents.errors import listed, unknown_choice
from agentctl.agents.user_code.snapshots import CodeRules
from agentctl.errors import InputError
from agentctl.exchange.formats.table import WRITABLE, Format, one_of
from agentctl.exchange.omissions import flagged_files, notes_on_absences, notes_on_sending
from agentctl.store.db.connection import Store
from agentctl.store.read.code import stored_paths
from agentctl.store.transfer.exports import ids_to_export
from agentctl.store.types import ExportResult, Parts, Run, short_id


class Writer(Protocol):
    """A module that exports runs."""

    def write(self, store: Store, run_ids: Sequence[str], target: str, parts: Parts) -> str:
        """Writes the runs, and returns where they are now. Writing a run again updates it."""


def choose_format(named: str | None, target: str) -> Format:
    """The format that was named, or else the one that the file's name stands for."""
    suffix = Path(target).suffix.lower()
    # Not the end of `run-0.5` or of `lr=3.e-4`.
    suffix = suffix if re.fullmatch(r"\.[a-z][a-z0-9]*", suffix) else ""
    meant = [row for row in WRITABLE.values() if suffix in row.suffixes]
    if named is None:
        if suffix and not (meant and meant[0].is_implied):
            likely = f" Did you mean --format {meant[0].name}?" if meant else ""
            raise InputError(
                f"The name {target} says {suffix}, and a bundle is a .zip.{likely}\n"
                f"Name a .zip or an .onnx, or add --format with {one_of(WRITABLE)}."
            )
        return meant[0] if meant else WRITABLE["bundle"]
    if (name := named.lower()) not in WRITABLE:
        raise unknown_choice("format", name, WRITABLE)
    chosen = WRITABLE[name]
    if meant and chosen not in meant and not Path(target).expanduser().is_dir():
        raise InputError(
            f"--format {name} writes {chosen.writes}, and no {suffix}. Rename {target}."
        )
    return chosen


def export_to(
    store: Store,
    named: Sequence[Run],
    chosen: Format,
    target: str,
    parts: Parts,
    rules: CodeRules,
) -> ExportResult:
    run_ids, notes = select_runs(store, named)
    writer: Writer = writer_module(chosen)
    parts = replace(parts, weights=parts.weights and chosen.holds_weights)
    if has_code := parts.code and chosen.holds_code:
        parts = with_code_checked(store, run_ids, parts, rules)
    place = writer.write(store, run_ids, target, parts)
    notes += notes_on_sending(store, run_ids, parts)
    notes += notes_on_absences(store, run_ids, replace(parts, code=has_code))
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


def with_code_checked(
    store: Store, run_ids: Sequence[str], parts: Parts, rules: CodeRules
) -> Parts:
    """Raises for a source file that must not go unasked. With the result, none is scanned again."""
    # It may have been stored before the rule was made.
    if excluded := [path for path in stored_paths(store, run_ids) if rules.excludes(path)]:
        raise InputError(
            f"These runs have stored {', '.join(excluded)}, which [code] exclude names. "
            "Add --no-code, or train anew."
        )
    if not parts.flagged_code and (flagged := flagged_files(store, run_ids)):
        places = [f"{path}:{line}" for path, lines in flagged.items() for line in lines]
        raise InputError(
            f"The stored source seems to hold a secret, in {listed(places)}.\n"
            "Add --no-code to leave the source out, or --with-flagged-code to send it as it is."
        )
    return replace(parts, flagged_code=True)
