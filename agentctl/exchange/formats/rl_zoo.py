"""RL Zoo's log folders, each as a learn run with its curves, its parent and its models."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.stored import identifier
from agentctl.config.zoo import ALGORITHMS_BY_ZOO_NAME
from agentctl.errors import InputError
from agentctl.exchange.formats.hugging_face import is_repository
from agentctl.exchange.formats.zoo_logs import ZooLog
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.validation import checked_export, faults_as_input_errors
from agentctl.store.transfer.portable import PortableRun, RunExport

if TYPE_CHECKING:
    from agentctl.exchange.sb3_logs.conversion import Converted


@dataclass(frozen=True)
class _Imported:
    log: ZooLog
    export: RunExport


def recognises(path: Path) -> bool:
    return next(_settings_folders(path), None) is not None


def read(path: Path, context: ImportContext) -> list[RunExport]:
    logs = []
    for folder in _settings_folders(path):
        with context.leaving_out(folder.parent):
            logs.append(ZooLog(folder))
    parents: dict[str, ZooLog | None] = {}
    for log in logs:
        parents[log.id] = parent = _parent(log, logs)
        if parent and parent.id not in {other.id for other in logs}:
            context.notes.append(f"{parent.folder} comes along: a run here started from it.")
            logs.append(parent)
    done: dict[str, _Imported] = {}
    for log in sorted(logs, key=lambda log: log.started):
        parent = parents[log.id]
        with context.leaving_out(log.folder):
            done[log.id] = _import(log, done.get(parent.id) if parent else None, context)
    return [imported.export for imported in done.values()]


def _settings_folders(path: Path) -> Iterator[Path]:
    """Yields each Zoo run's inner folder, which holds its settings.

    `path` can be one run's folder, an algorithm's, the log folder, or the folder above that.
    """
    for depth in range(5) if path.is_dir() else ():
        for file in sorted(path.glob("*/" * depth + "args.yml")):
            if file.with_name("config.yml").exists() and not is_repository(file.parent):
                yield file.parent


def _readable_logs(folder: Path) -> Iterator[ZooLog]:
    for file in folder.glob("*/config.yml"):
        with suppress(InputError), faults_as_input_errors(folder):
            yield ZooLog(file.parent)


def _parent_path(log: ZooLog) -> tuple[str, ...]:
    """The parts of the path that `trained_agent` names.

    It may be a path of another machine, with either kind of slash.
    """
    return PureWindowsPath(str(log.args.get("trained_agent") or "")).parts


def _parent(log: ZooLog, logs: Sequence[ZooLog]) -> ZooLog | None:
    """The earlier run whose folder ends most like the one that was named."""
    named = _parent_path(log)[:-1]
    if not named:
        return None

    def similarity(other: ZooLog) -> int:
        pairs = zip(reversed(named), reversed(other.folder.parts), strict=False)
        return next((index for index, (a, b) in enumerate(pairs) if a != b), len(named))

    beside = _readable_logs(log.folder.parent / named[-1]) if named[-1] != ".." else ()
    known = {other.id: other for other in (*beside, *logs)}
    earlier = [other for other in known.values() if other.started < log.started]
    best = max(map(similarity, earlier), default=0)
    alike = [other for other in earlier if similarity(other) == best]
    # Every log folder has a `ppo/Env_1`. If more than that was named, more has to match,
    # unless the run itself went into the folder of that name, which has since been renamed.
    own_root = PureWindowsPath(str(log.args.get("log_folder") or "")).parts[-1:]
    needed = min(len(named), 2 if named[-3:-2] == own_root else 3)
    if len(alike) > 1:
        alike = [other for other in alike if other.folder.parent == log.folder.parent]
    return alike[0] if len(alike) == 1 and best >= needed else None


def _import(log: ZooLog, parent: _Imported | None, context: ImportContext) -> _Imported:
    name = f"{log.folder.parent.name}/{log.folder.name}"
    final = log.training.models.get("final")
    is_whole = final and final.step >= log.settings.planned_steps
    provenance = {"command": log.command, "device": log.args.get("device")}
    fields: dict[str, Any] = {
        "id": log.id,
        "type": "learn",
        "name": name,
        "status": "finished" if is_whole else "interrupted" if final else "lost",
        "created_at": log.started,
        "ended_at": log.started + log.seconds,
        "env": log.args["env"],
        "algo": ALGORITHMS_BY_ZOO_NAME.get(log.args["algo"], log.args["algo"]),
        "seed": log.args.get("seed"),
        "step_count": log.training.step_count,
        "provenance": {key: value for key, value in provenance.items() if value},
        "source": {"format": "rl_zoo", "settings": log.config, "arguments": log.args},
        "model_input_run": log.args.get("trained_agent") or None,
        "notes": list(dict.fromkeys(log.notes)),
    }
    prior = 0, 0
    if parent:
        trainer = parent.export.run
        taken = parent.log.checkpoint_name(_parent_path(log)[-1]) or "final"
        models = parent.log.training.models
        step = models[taken].step if taken in models else trainer.step_count
        episodes = parent.log.training.episodes_until(step)
        prior = trainer.prior_step_count + step, trainer.prior_episode_count + episodes
        pinned = next((saved.sha256 for saved in trainer.checkpoints if saved.name == taken), None)
        fields |= {"model_input_run": trainer.id, "input_checkpoint": taken, "input_sha256": pinned}
    fields |= {"prior_step_count": prior[0], "prior_episode_count": prior[1]}
    converted = _convert(log, parent, prior, fields["notes"], context)
    if converted:
        fields |= converted.run_fields
        if fields["model_input_run"]:
            origin = parent.export.run.setting_id if parent else fields["model_input_run"]
            fields["setting_id"] = identifier(
                [fields["setting_id"], origin, fields.get("input_checkpoint")]
            )
    run = PortableRun(**fields)
    export = RunExport(run, partial(log.training.figures, run))
    if converted:
        export = replace(export, files=converted.files, is_trusted=converted.is_users_own)
    return _Imported(log, checked_export(export))


def _convert(
    log: ZooLog,
    parent: _Imported | None,
    prior: tuple[int, int],
    notes: list[str],
    context: ImportContext,
) -> "Converted | None":
    """Returns a Zoo run's spec and checkpoints, or None, with the reason in `notes`."""
    if not log.training.models:
        return None
    from agentctl.exchange.sb3_logs.conversion import convert

    name = f"{log.folder.parent.name}/{log.folder.name}"
    try:
        origin = log.settings.origin(log.training.newest_model, context)
        origin = replace(origin, statistics=log.statistics)
        # A continued run takes over its parent's statistics, whatever its own settings say.
        if parent and parent.log.statistics_file:
            origin = replace(origin, is_normalized=True)
        converted = convert(log.training, origin, context, prior)
    except (InputError, SpecError) as error:
        if context.given:
            raise InputError(f"Cannot import {log.folder}. {error}") from None
        notes.append(f"Its model was left out. {error}")
        context.notes.append(f"The model of {name} was left out. {error}")
        return None
    notes += converted.notes
    context.notes.extend(converted.notes)
    return converted
