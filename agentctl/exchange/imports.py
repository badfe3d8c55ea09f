"""Imports from any of the formats that `formats/table.py` lists."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from agentctl.errors import InputError
from agentctl.exchange.formats import bundle
from agentctl.exchange.formats.table import READABLE, Format, one_of
from agentctl.exchange.interface import Diagnoser, GivenSettings, ImportContext, Reader
from agentctl.exchange.validation import check_run, faults_as_input_errors
from agentctl.store.db.connection import DATABASE_NAME, Store
from agentctl.store.transfer.imports import receive
from agentctl.store.transfer.portable import RunExport
from agentctl.store.types import ImportResult, short_id

MAX_NOTES = 12


def import_path(store: Store, path: Path, context: ImportContext) -> ImportResult:
    """Imports the runs that can be read. The context then has those that could not."""
    with context.resources:
        return _import_runs(store, _read(path, context), context)


def import_model(store: Store, path: Path, context: ImportContext) -> tuple[str, list[str]]:
    """Imports the one model at the path, or nothing. Returns its run's id, and notes.

    The settings that the context gives serve only where the files do not name the env.
    """
    with context.resources:
        try:
            own = replace(context, given=GivenSettings(), notes=[], left_out=[])
            export, context = _one_model(path, own), own
        except InputError:
            if not context.given.env:
                raise
            export = _one_model(path, context)
        result, run = _import_runs(store, [export], context), export.run
    news = [f"Imported {path} as run {short_id(run.id)}."] if result.imported else []
    return run.id, [*news, *result.notes]


def import_bundle(store: Store, file: Path, context: ImportContext) -> ImportResult:
    with context.resources:
        return _import_runs(store, bundle.read(file, context), context)


def _one_model(path: Path, context: ImportContext) -> RunExport:
    exports = _read(path, context)
    if context.left_out or len(exports) > 1 or not exports[0].run.checkpoints:
        raise InputError(f"{path} is not one model. Bring it in with `agentctl import`.")
    return exports[0]


def _read(path: Path, context: ImportContext) -> list[RunExport]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.name == DATABASE_NAME or (path / DATABASE_NAME).is_file():
        raise InputError(f"{path} is a store. Use `agentctl export` there, and import the bundle.")
    formats = _formats_of(path, context)
    if context.given and not any(row.takes_settings for row in formats):
        raise InputError(
            f"--env and the like describe a plain SB3 model, and {path} has its own settings."
        )
    with faults_as_input_errors(path):
        exports = [export for row in formats for export in _reader(row).read(path, context)]
    if exports:
        return exports
    if reasons := [failure.reason for failure in context.left_out]:
        more = [f"{len(reasons) - MAX_NOTES:,} more."] if reasons[MAX_NOTES:] else []
        raise InputError("\n".join([*reasons[:MAX_NOTES], *more]))
    raise InputError(" ".join([f"{path} holds no runs.", *context.notes]))


def _reader(row: Format) -> Reader:
    return import_module(f"{__package__}.formats.{row.reader}")


def _formats_of(path: Path, context: ImportContext) -> list[Format]:
    """Returns the formats that recognise the path, or raises the most helpful message."""
    with faults_as_input_errors(path):
        for is_last_resort in (False, True):
            rows = [row for row in READABLE if row.is_last_resort == is_last_resort]
            if recognising := [row for row in rows if _reader(row).recognises(path)]:
                return recognising
        if not path.is_file():
            wanted = one_of(words for row in READABLE for words in row.in_folder)
            raise InputError(f"{path} holds no {wanted}.")
        # A file's name says most, and the last resort goes by that.
        for reader in map(_reader, sorted(READABLE, key=lambda row: not row.is_last_resort)):
            if isinstance(reader, Diagnoser):
                reader.diagnose(path, context)
    raise InputError(f"{path} is not {one_of(words for row in READABLE for words in row.as_file)}.")


def _import_runs(
    store: Store, exports: Sequence[RunExport], context: ImportContext
) -> ImportResult:
    unlisted = {export.run.id: check_run(export.run) for export in exports}
    unlisted |= {export.run.id: [] for export in exports if export.is_trusted}
    result = receive(store, exports, trust=context.trust)
    notes = [*dict.fromkeys([*context.notes, *result.notes])]
    if notes[MAX_NOTES + 1 :]:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES:,} more. `runs show` has each run's."]
    names = dict.fromkeys(name for run_id in result.imported for name in unlisted.get(run_id, ()))
    if names and not context.trust:
        notes.append(f"Running some of these needs --trust, since they name: {', '.join(names)}.")
    result.notes = notes
    return result
