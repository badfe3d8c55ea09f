"""Imports and exports in any format. A new format is a module, and its name here."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from agentctl.agents.errors import unknown_choice
from agentctl.errors import InputError
from agentctl.exchange.formats import agentos, bundle, mlflow_import, rl_zoo
from agentctl.exchange.interface import ImportContext, Reader, Writer
from agentctl.exchange.validation import check_run, naming_faults
from agentctl.store.db.connection import DATABASE_NAME, Store
from agentctl.store.transfer.exports import travelling_ids
from agentctl.store.transfer.imports import receive
from agentctl.store.transfer.portable import RunExport
from agentctl.store.types import ImportResult, Run, short_id

READERS: list[Reader] = [bundle, mlflow_import, rl_zoo, agentos]
# By the module's name, since some need an extra.
WRITERS = {
    "bundle": "bundle",
    "agentos": "agentos",
    "mlflow": "mlflow_export",
    "tensorboard": "tensorboard",
}
MAX_NOTES = 12


def import_path(store: Store, path: Path, reading: ImportContext) -> ImportResult:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.name == DATABASE_NAME or (path / DATABASE_NAME).is_file():
        raise InputError(f"{path} is a store. Use `agentctl export` there, and import the bundle.")
    with reading.resources:
        with naming_faults(path):
            readers = [each for each in READERS if each.recognises(path)]
        if not readers:
            raise InputError(f"{path} holds no MLflow database, mlruns folder or RL Zoo logs.")
        parcels = [parcel for reader in readers for parcel in reader.read(path, reading)]
        if not parcels:
            raise InputError(" ".join([f"{path} holds no runs.", *reading.notes]))
        return _take_in(store, parcels, reading)


def import_bundle(store: Store, file: Path, reading: ImportContext) -> ImportResult:
    with reading.resources:
        return _take_in(store, bundle.read(file, reading), reading)


def find_writer(format_name: str) -> Writer:
    if format_name not in WRITERS:
        raise unknown_choice("format", format_name, WRITERS)
    return import_module(f"{__package__}.formats.{WRITERS[format_name]}")


def select_runs(store: Store, named: Sequence[Run]) -> tuple[list[str], list[str]]:
    """The ids of all that travels with these runs, and notes on what cannot."""
    for run in (run for run in named if run.status == "running"):
        raise InputError(f"Run {run.short_id} is still running, and only ended runs can travel.")
    ended, running = travelling_ids(store, [run.id for run in named])
    names = ", ".join(map(short_id, running[:5])) + (" and more" if running[5:] else "")
    return ended, [f"Left out, since still running: {names}."] * bool(running)


def _take_in(store: Store, parcels: Sequence[RunExport], reading: ImportContext) -> ImportResult:
    unlisted = {each.run.id: check_run(each.run) for each in parcels}
    receipt = receive(store, parcels, trust=reading.trust)
    notes = [*reading.notes, *receipt.notes]
    if notes[MAX_NOTES + 1 :]:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES:,} more. `runs show` has each run's."]
    names = dict.fromkeys(name for run_id in receipt.imported for name in unlisted.get(run_id, ()))
    if names and not reading.trust:
        notes.append(f"Running some of these needs --trust, since they name: {', '.join(names)}.")
    receipt.notes = notes
    return receipt
