"""Reads what a plain SB3 script has left: a model's zip, a log file, or a folder of those."""

from collections import Counter
from pathlib import Path

from agentctl.errors import InputError
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.sb3_logs import discovery
from agentctl.exchange.sb3_logs.discovery import EVENTS, MODELS, Found
from agentctl.exchange.sb3_logs.plain_runs import plain_run
from agentctl.exchange.sb3_logs.saved_models import is_model, refuse_lfs_pointer
from agentctl.exchange.sb3_logs.statistics_files import Surroundings
from agentctl.exchange.validation import checked_export
from agentctl.store.transfer.portable import RunExport


def recognises(path: Path) -> bool:
    if path.is_dir():
        return next(discovery.files_in(path), None) is not None
    try:
        return path.is_file() and discovery.kind_of(path) is not None
    except InputError:
        return False


def diagnose(file: Path, context: ImportContext) -> None:
    """Raises for a file that has one of SB3's names, and not what belongs under that name."""
    refuse_lfs_pointer(file)
    kind = discovery.kind_by_name(file)
    if kind == MODELS:
        is_model(file)
    elif kind:
        _export(discovery.open_file(kind, file), file.name, context, Surroundings(file))


def read(path: Path, context: ImportContext) -> list[RunExport]:
    if kind := path.is_file() and discovery.kind_of(path):
        trainings, root = [discovery.open_file(kind, path)], path.parent
    else:
        trainings, root = discovery.trainings_in(path, context), path
    sharing = Counter(found.folder for found in trainings)
    exports, surroundings = [], Surroundings(path)
    for found in trainings:
        names = [root.resolve().name, *found.folder.relative_to(root).parts]
        if found.models and path.is_file():
            names = [path.stem]
        elif sharing[found.folder] > 1:
            names.append(_own_name(found))
        with context.leaving_out(found.paths[0] if len(found.paths) == 1 else found.folder):
            exports.append(_export(found, "/".join(names), context, surroundings))
    return exports


def _export(found: Found, name: str, context: ImportContext, around: Surroundings) -> RunExport:
    return checked_export(plain_run(found, found.folder, name, {"format": "sb3"}, context, around))


def _own_name(found: Found) -> str:
    """What tells it from the other trainings in its folder."""
    newest = max(found.models, key=lambda model: model.step, default=None)
    file = newest.file if newest else found.paths[0]
    return file.name if EVENTS in found.files and not newest else file.stem
