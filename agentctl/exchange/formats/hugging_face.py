"""Reads a local copy of a Hugging Face repository of an SB3 model, as a learn run."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentctl.agents.errors import missing_extra
from agentctl.agents.specs.literals import from_json_value
from agentctl.agents.specs.other_envs import EVALUATION_KEYS
from agentctl.config.settings import TRAIN, read_layer
from agentctl.errors import InputError
from agentctl.exchange.formats.zoo_settings import ZooSettings
from agentctl.exchange.interface import ImportContext, own_file
from agentctl.exchange.sb3_logs import discovery
from agentctl.exchange.sb3_logs.discovery import EVALUATIONS, EVENTS, MODELS, MONITORS, Found
from agentctl.exchange.sb3_logs.plain_runs import plain_run
from agentctl.exchange.sb3_logs.saved_models import MAX_UNPACKED_DATA_BYTES, is_model, open_archive
from agentctl.exchange.sb3_logs.statistics_files import Choice, Surroundings, holds_statistics
from agentctl.exchange.validation import checked_export
from agentctl.store.transfer.portable import RunExport
from agentctl.system.files import parse_yaml, read_text

if TYPE_CHECKING:
    from agentctl.exchange.sb3_logs.conversion import Origin

CARD = "README.md"
# RL Zoo's upload packs the monitor files and the evaluations into this.
LOGS = "train_eval_metrics.zip"


def recognises(path: Path) -> bool:
    return next(_repositories(path), None) is not None


def read(path: Path, context: ImportContext) -> list[RunExport]:
    exports = []
    for folder in _repositories(path):
        with context.leaving_out(folder):
            exports.append(checked_export(_read_repository(folder, context)))
    return exports


def is_repository(folder: Path) -> bool:
    """Whether it has a zip, and beside that a model card for SB3, or the settings of the Zoo."""
    if not next(folder.glob("*.zip"), None):
        return False
    try:
        return (folder / "args.yml").exists() or "stable-baselines3" in _front_matter(folder)
    except InputError:
        return False


def _repositories(path: Path) -> Iterator[Path]:
    """Yields the model repositories at a path.

    `path` can be a repository, a folder of them, or the hub's cache, with its snapshots.
    """
    for pattern in ("", "*/", "*/*/", "*/snapshots/*/") if path.is_dir() else ():
        folders = {file.parent for name in (CARD, "args.yml") for file in path.glob(pattern + name)}
        yield from filter(is_repository, sorted(folders))


def _read_repository(folder: Path, context: ImportContext) -> RunExport:
    from agentctl.exchange.sb3_logs.conversion import Origin

    zips = [own_file(folder, file) for file in sorted(folder.glob("*.zip"))]
    models = [file for file in zips if is_model(file)]
    if len(models) != 1:
        raise InputError(f"{folder} holds {len(models)} models. Import one, by its zip.")
    found = discovery.open_file(MODELS, models[0])
    source: dict[str, Any] = {"format": "hugging_face"}
    if (folder / "args.yml").exists():
        settings = ZooSettings.read(folder, folder)
        origin = settings.origin(found.models[0], context)
        source |= {"settings": settings.config, "arguments": settings.args}
    else:
        origin = Origin(context.given.env) if context.given.env else _origin_of_card(folder)
    logs = [*_packed_logs(folder, context), *_events(folder, context)]
    found = reduce(Found.joined, (discovery.open_file(*log) for log in logs), found)
    # An upload is of one model, so its statistics need no proof.
    statistics = [file for file in folder.iterdir() if holds_statistics(file)]
    if len(statistics) == 1 and not context.given.vecnormalize:
        origin = replace(origin, statistics=Choice({"final": own_file(folder, statistics[0])}))
        # Our zips bear no trace of a VecNormalize, since connectors have stood in for it.
        if re.search(r"^agentctl:", _front_matter(folder), re.MULTILINE):
            origin = replace(origin, is_normalized=True)
    name, inside = _name(folder.resolve()), Surroundings(folder, looks_around=False)
    return plain_run(found, folder, name, source, context, inside, origin)


def _front_matter(folder: Path) -> str:
    """The YAML between the two rules at the top of the model card."""
    card = read_text(own_file(folder, folder / CARD)) if (folder / CARD).exists() else ""
    found = re.match(r"\s*---[ \t]*[\r\n](.*?)[\r\n]---", card, re.DOTALL)
    return found[1] if found else ""


def _origin_of_card(folder: Path) -> "Origin":
    """A model card has the env as the data set of its score. Ours has the whole envs too."""
    from agentctl.exchange.sb3_logs.conversion import Origin

    match parse_yaml(_front_matter(folder), folder / CARD):
        case {"agentctl": {"env": str(env), "env_args": args, "wrappers": wrappers, **rest}}:
            settings = {"env_args": from_json_value(args), "wrappers": wrappers}
            keys = ("connectors", "env_calls", *EVALUATION_KEYS)
            settings |= {key: from_json_value(rest[key]) for key in keys if key in rest}
            return Origin(env, layers=[read_layer(CARD, settings, TRAIN)])
        case {"model-index": [{"results": [{"dataset": {"name": str(env)}}, *_]}, *_]}:
            return Origin(env)
    return Origin()


def _packed_logs(folder: Path, context: ImportContext) -> Iterator[tuple[str, Path]]:
    if not (folder / LOGS).exists():
        return
    unpacked = Path(context.resources.enter_context(tempfile.TemporaryDirectory()))
    with open_archive(folder / LOGS, MAX_UNPACKED_DATA_BYTES) as archive:
        for name in archive.namelist():
            kind = discovery.kind_by_name(Path(name))
            if kind and kind in (EVALUATIONS, MONITORS):
                yield kind, Path(archive.extract(name, unpacked))


def _events(folder: Path, context: ImportContext) -> list[tuple[str, Path]]:
    files = [file for kind, file in discovery.files_in(folder) if kind == EVENTS]
    if files and not find_spec("tensorboard"):
        context.notes.append(str(missing_extra(f"Reading the curves in {folder}", "tensorboard")))
        return []
    return [(EVENTS, own_file(folder, file)) for file in files]


def _name(folder: Path) -> str:
    """The hub's cache has a repository as `models--OWNER--NAME/snapshots/COMMIT`."""
    if folder.parent.name != "snapshots":
        return folder.name
    return folder.parents[1].name.removeprefix("models--").replace("--", "/")
