"""Makes a learn run of the files of one plain SB3 training."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.errors import InputError
from agentctl.exchange.interface import ImportContext, own_file
from agentctl.exchange.sb3_logs.csv_logs import read_progress
from agentctl.exchange.sb3_logs.discovery import EVALUATIONS, EVENTS, PROGRESS, Found
from agentctl.exchange.sb3_logs.event_files import read_events
from agentctl.exchange.sb3_logs.saved_models import SavedModel
from agentctl.exchange.sb3_logs.training_logs import ATARI_FRAME_SKIP, TrainingLogs
from agentctl.store.records.hashes import content_hash
from agentctl.store.transfer.portable import PortableRun, RunExport
from agentctl.store.types import Series

if TYPE_CHECKING:
    from agentctl.exchange.sb3_logs.conversion import Origin

_PERIODIC = re.compile(r"_(\d+)_steps$")
_STATISTICS = re.compile(r"(vec_?norm.*|normalization.*|.*_stats|^stats|^env)\.pkl$", re.IGNORECASE)


def plain_run(
    found: Found,
    folder: Path,
    name: str,
    source: dict[str, Any],
    context: ImportContext,
    origin: "Origin | None" = None,
) -> RunExport:
    """The run of the files in `folder`. `origin` is what another tool says of the models."""
    logs, started = _logs(found), _started(found)
    env = next((monitor.env for monitor in found.monitors if monitor.env), None)
    files = [
        file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name
        for file in found.paths
    ]
    fields: dict[str, Any] = {
        "type": "learn",
        "name": name,
        "status": "lost" if "latest" in logs.models else "finished",
        "created_at": started,
        "ended_at": max(found.ended, started) if math.isfinite(found.ended) else started,
        "env": context.given.env or env,
        "algo": _algorithm_of_folder(folder),
        "step_count": logs.step_count,
        "source": source | {"files": files},
        "notes": [],
    }
    if logs.frame_skip > 1 and "final" not in logs.models:
        fields["notes"].append(f"Its monitors are taken to count {logs.frame_skip} frames a step.")
    if not found.models:
        if not logs.step_count:
            raise InputError(f"{found.paths[0]} has no episode and no metric yet.")
        run = PortableRun(id=_run_id(found, logs, fields["env"]), **fields)
        return RunExport(run, partial(logs.figures, run))

    from agentctl.exchange.sb3_logs.conversion import Origin, convert

    statistics = {} if context.given.vecnormalize else _statistics_files(logs, folder)
    try:
        converted = convert(logs, replace(origin or Origin(env), statistics=statistics), context)
    except (InputError, SpecError) as error:
        raise InputError(f"Cannot import {logs.newest_model.file}. {error}") from None
    spec = converted.spec
    fields |= converted.run_fields | {
        "env": spec.environment.id,
        "algo": spec.agent.algo_name,
        "seed": spec.seed,
        "notes": [*fields["notes"], *converted.notes],
    }
    context.notes.extend(converted.notes)
    # With other flags or statistics, the same files make another model.
    chosen = [fields["agent_id"], fields["environment_id"], _first_statistics(converted.hashes)]
    run = PortableRun(id=_run_id(found, logs, chosen), **fields)
    figures = partial(logs.figures, run)
    return RunExport(run, figures, converted.files, is_trusted=converted.is_users_own)


def _logs(found: Found) -> TrainingLogs:
    # The CSV file comes last, since it has more digits.
    loggers: list[Callable[[], dict[str, Series]]] = [
        partial(_joined_events, found.files.get(EVENTS, ())),
        *(partial(read_progress, file) for file in found.files.get(PROGRESS, ())),
    ]
    evaluations = next(iter(found.files.get(EVALUATIONS, ())), None)
    # SB3's `make_atari_env` puts the monitor beneath the frame skip.
    is_atari = any(re.search("NoFrameskip|^ALE/", monitor.env or "") for monitor in found.monitors)
    frame_skip = ATARI_FRAME_SKIP if is_atari else 1
    return TrainingLogs(_named(found.models), found.monitors, evaluations, loggers, frame_skip)


def _joined_events(files: Sequence[Path]) -> dict[str, Series]:
    """A training that went on from an earlier checkpoint replaces what had followed that."""
    joined: dict[str, Series] = {}
    for file in files:
        for key, points in read_events(file).series.items():
            joined[key] = [pair for pair in joined.get(key, ()) if pair[0] < points[0][0]] + points
    return joined


def _named(models: Sequence[SavedModel]) -> dict[str, SavedModel]:
    """The models by the names of our checkpoints. One of them is `final`, or else `latest`."""
    if len(models) <= 1:
        return dict(zip(["final"], models, strict=False))
    # Of those at the last step, one that no callback saved.
    newest = max(models, key=lambda model: (model.step, not _is_of_callback(model)))
    is_final = not _is_of_callback(newest) or newest.step >= newest.planned_steps
    named = {
        "best" if model.file.stem == "best_model" else f"step-{model.step}": model
        for model in sorted(models, key=lambda model: model.step)
        if model is not newest or _is_of_callback(model)
    }
    return named | {"final" if is_final else "latest": newest}


def _is_of_callback(model: SavedModel) -> bool:
    return model.file.stem == "best_model" or bool(_PERIODIC.search(model.file.stem))


def _statistics_files(logs: TrainingLogs, folder: Path) -> dict[str, Path]:
    """For each model, the statistics that were saved with it, or else at the nearest step."""
    periodic, others = {}, []
    zips = [model.file for model in logs.models.values()]
    # RL Zoo keeps them in a folder that is named as the zip is.
    places = {folder, *(file.parent for file in zips), *(file.with_suffix("") for file in zips)}
    for place in sorted(places):
        for file in sorted(file for file in place.glob("*.pkl") if _STATISTICS.search(file.name)):
            if not (step := _PERIODIC.search(file.stem)):
                others.append(own_file(place, file))
            elif any(_is_saved_with(file, model) for model in logs.models.values()):
                periodic[int(step[1])] = own_file(place, file)
    files = {}
    for name, model in logs.models.items():
        if model.step in periodic or (periodic and not others):
            files[name] = periodic[min(periodic, key=lambda step: abs(step - model.step))]
        elif others:
            files[name] = _likeliest(others, model)
    return files


def _is_saved_with(statistics: Path, model: SavedModel) -> bool:
    """CheckpointCallback puts this word into the model's name."""
    return statistics.with_name(
        statistics.stem.replace("vecnormalize_", "")
    ) == model.file.with_suffix("")


def _likeliest(files: Sequence[Path], model: SavedModel) -> Path:
    beside = [file for file in files if file.parent == model.file.parent] or files
    alike = [file for file in beside if model.file.stem in file.stem] or beside
    if len(alike) > 1:
        raise InputError(
            f"{model.file} has several files of statistics beside it: "
            f"{', '.join(file.name for file in alike)}. Name its own with --vecnormalize."
        )
    return alike[0]


def _first_statistics(hashes: dict[str, tuple[str, int]]) -> str | None:
    return next((found[0] for path, found in hashes.items() if path.endswith(".pkl")), None)


def _started(found: Found) -> float:
    is_known = math.isfinite(found.started) and found.started > 0
    return found.started if is_known else min(file.stat().st_mtime for file in found.paths)


def _algorithm_of_folder(folder: Path) -> str | None:
    """SB3 names a folder of event files after the algorithm's class, as `PPO_1`."""
    name = re.sub(r"_\d+$", "", folder.name)
    return next((algo for algo, row in ALGORITHMS.items() if row.path.endswith(f".{name}")), None)


def _run_id(found: Found, logs: TrainingLogs, chosen: Any) -> str:
    """From how the files begin, so that a copy, or a training that has gone on, is the same run."""
    # `best` is written again and again.
    models = sorted(found.models, key=lambda model: (model.file.stem == "best_model", model.step))
    beginning = found.started if math.isfinite(found.started) else logs.content
    first = [models[0].sha256, len(models) > 1] if models else None
    return content_hash([sorted(found.files), beginning, first, chosen])[:32]
