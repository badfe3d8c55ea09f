"""Imports from any of the formats that `formats/table.py` lists."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from agentctl.errors import InputError
from agentctl.exchange.formats import bundle
from agentctl.exchange.formats.table import READABLE, one_of
from agentctl.exchange.interface import Diagnoser, ImportContext, Reader
from agentctl.exchange.validation import check_run, faults_as_input_errors
from agentctl.store.db.connection import DATABASE_NAME, Store
from agentctl.store.transfer.imports import receive
from agentctl.store.transfer.portable import RunExport
from agentctl.store.types import ImportResult

MAX_NOTES = 12


def import_path(store: Store, path: Path, context: ImportContext) -> ImportResult:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.name == DATABASE_NAME or (path / DATABASE_NAME).is_file():
        raise InputError(f"{path} is a store. Use `agentctl export` there, and import the bundle.")
    with context.resources:
        readers = _readers_for(path, context)
        exports = [export for reader in readers for export in reader.read(path, context)]
        if not exports:
            raise InputError(" ".join([f"{path} holds no runs.", *context.notes]))
        return _import_runs(store, exports, context)


def import_bundle(store: Store, file: Path, context: ImportContext) -> ImportResult:
    with context.resources:
        return _import_runs(store, bundle.read(file, context), context)


def _readers_for(path: Path, context: ImportContext) -> list[Reader]:
    """The readers that recognise the path. Without one, it raises the most helpful message."""
    readers: list[Reader] = [
        import_module(f"{__package__}.formats.{row.reader}") for row in READABLE
    ]
    with faults_as_input_errors(path):
        if recognising := [reader for reader in readers if reader.recognises(path)]:
            return recognising
        if not path.is_file():
            wanted = one_of(words for row in READABLE for words in row.in_folder)
            raise InputError(f"{path} holds no {wanted}.")
        for reader in readers:
            if isinstance(reader, Diagnoser):
                reader.diagnose(path, context)
    raise InputError(f"{path} is not {one_of(words for row in READABLE for words in row.as_file)}.")


def _import_runs(
    store: Store, exports: Sequence[RunExport], context: ImportContext
) -> ImportResult:
    unlisted = {export.run.id: check_run(export.run) for export in exports}
    result = receive(store, exports, trust=context.trust)
    notes = [*context.notes, *result.notes]
    if notes[MAX_NOTES + 1 :]:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES:,} more. `runs show` has each run's."]
    names = dict.fromkeys(name for run_id in result.imported for name in unlisted.get(run_id, ()))
    if names and not context.trust:
        notes.append(f"Running some of these needs --trust, since they name: {', '.join(names)}.")
    result.notes = notes
    return result
