"""Makes a learn run of the files of one plain SB3 training."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.errors import InputError
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.sb3_logs.csv_logs import read_progress
from agentctl.exchange.sb3_logs.discovery import EVALUATIONS, EVENTS, PROGRESS, Found
from agentctl.exchange.sb3_logs.event_files import read_events
from agentctl.exchange.sb3_logs.saved_models import PERIODIC, SavedModel
from agentctl.exchange.sb3_logs.statistics_files import Surroundings
from agentctl.exchange.sb3_logs.training_logs import ATARI_FRAME_SKIP, TrainingLogs
from agentctl.store.records.hashes import content_hash
from agentctl.store.transfer.portable import PortableRun, RunExport
from agentctl.store.types import Series

if TYPE_CHECKING:
    from agentctl.exchange.sb3_logs.conversion import Origin


def plain_run(
    found: Found,
    folder: Path,
    name: str,
    source: dict[str, Any],
    context: ImportContext,
    surroundings: Surroundings,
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
    doubts = _notes_on_steps(found, logs)
    fields["notes"] += doubts
    context.notes.extend(doubts)
    if not found.models:
        if not logs.step_count:
            raise InputError(f"{found.paths[0]} has no episode and no metric yet.")
        run = PortableRun(id=_run_id(found, logs, fields["env"]), **fields)
        return RunExport(run, partial(logs.figures, run))

    from agentctl.exchange.sb3_logs.conversion import Origin, convert

    origin = origin or Origin(env)
    if not (context.given.vecnormalize or origin.statistics.files):
        origin = replace(origin, statistics=surroundings.choose(logs.models))
    try:
        converted = convert(logs, origin, context)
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
    # With other flags or statistics, the same files make another model. The env's inputs are
    # today's, which do not tell one training from another.
    env_id = spec.environment.without_code().identifier
    chosen = [fields["agent_id"], env_id, _first_statistics(converted.hashes)]
    run = PortableRun(id=_run_id(found, logs, chosen), **fields)
    figures = partial(logs.figures, run)
    return RunExport(run, figures, converted.files, is_trusted=converted.is_users_own)


def _notes_on_steps(found: Found, logs: TrainingLogs) -> list[str]:
    """Returns notes on steps that the logs count otherwise than the model does.

    Each call of `learn` counts from 0, unless it is told not to.
    """
    notes = []
    if logs.uncounted_steps:
        notes.append(
            f"Its monitors have {logs.uncounted_steps:,} steps from before its last `learn`, "
            "which the model's own count lacks."
        )
    for file in found.files.get(PROGRESS, ()):
        curves = read_progress(file).values()
        if any(later[0] < earlier[0] for points in curves for earlier, later in pairwise(points)):
            notes.append(
                f"The steps in {file.name} go backwards. If it holds several calls of `learn`, "
                "its curves mix them."
            )
    return notes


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
    return model.file.stem == "best_model" or bool(PERIODIC.search(model.file.stem))


def _first_statistics(hashes: dict[str, tuple[str, int]]) -> str | None:
    return next((found[0] for path, found in hashes.items() if path.endswith(".pkl")), None)


def _started(found: Found) -> float:
    is_known = math.isfinite(found.started) and found.started > 0
    return found.started if is_known else min(file.stat().st_mtime for file in found.paths)


def _algorithm_of_folder(folder: Path) -> str | None:
    """Returns the algorithm that SB3 has named a folder of event files after, as in `PPO_1`."""
    name = re.sub(r"_\d+$", "", folder.name)
    return next((algo for algo, row in ALGORITHMS.items() if row.path.endswith(f".{name}")), None)


def _run_id(found: Found, logs: TrainingLogs, chosen: Any) -> str:
    """Returns the id of an imported training.

    It comes from how the files begin, so that a copy, or a training that has gone on, is the same
    run.
    """
    # `best` is written again and again.
    models = sorted(found.models, key=lambda model: (model.file.stem == "best_model", model.step))
    beginning = found.started if math.isfinite(found.started) else logs.content
    first = [models[0].sha256, len(models) > 1] if models else None
    return content_hash([sorted(found.files), beginning, first, chosen])[:32]
