"""RL Zoo's log folders, each as a learn run with its curves, its parent and its models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from statistics import fmean
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.keys import EPISODE_WINDOW, EVALUATION_RETURN, TRAINING_RETURN
from agentctl.agents.specs.stored import identifier
from agentctl.config.zoo import ALGORITHMS_BY_ZOO_NAME
from agentctl.errors import InputError
from agentctl.exchange.formats.mlflow_fields import point
from agentctl.exchange.formats.zoo_logs import ZooLog
from agentctl.exchange.formats.zoo_models import convert, planned_steps
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.validation import faults_as_input_errors
from agentctl.runs.facts import setting_identifier
from agentctl.store.transfer.portable import Figures, PortableRun, RunExport
from agentctl.store.write.summary import reward_statistics

CURVE_POINTS = 500
_STATISTICS_NOTE = "The Zoo keeps only its last normalisation statistics. All checkpoints use them."


@dataclass(frozen=True)
class _Imported:
    log: ZooLog
    export: RunExport


def recognises(path: Path) -> bool:
    return next(_settings_folders(path), None) is not None


def read(path: Path, context: ImportContext) -> list[RunExport]:
    logs = [_open(folder) for folder in _settings_folders(path)]
    parents: dict[str, ZooLog | None] = {}
    for log in logs:
        parents[log.id] = parent = _parent(log, logs)
        if parent and parent.id not in {other.id for other in logs}:
            context.notes.append(f"{parent.folder} comes along: a run here started from it.")
            logs.append(parent)
    done: dict[str, _Imported] = {}
    for log in sorted(logs, key=lambda log: log.started):
        parent = parents[log.id]
        with faults_as_input_errors(log.folder):
            done[log.id] = _import(log, done.get(parent.id) if parent else None, context)
    return [imported.export for imported in done.values()]


def _settings_folders(path: Path) -> Iterator[Path]:
    """Each run's inner folder, which holds its settings.

    `path` can be one run's folder, an algorithm's, the log folder, or the folder above that.
    """
    for depth in range(5) if path.is_dir() else ():
        for file in sorted(path.glob("*/" * depth + "args.yml")):
            if file.with_name("config.yml").exists():
                yield file.parent


def _open(settings_folder: Path) -> ZooLog:
    with faults_as_input_errors(settings_folder.parent):
        return ZooLog(settings_folder)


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

    beside = (log.folder.parent / named[-1]).glob("*/config.yml") if named[-1] != ".." else ()
    known = {other.id: other for other in (*(_open(file.parent) for file in beside), *logs)}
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
    final = log.models.get("final")
    is_whole = final and final.step >= planned_steps(log)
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
        "step_count": log.step_count,
        "provenance": {key: value for key, value in provenance.items() if value},
        "source": {"format": "rl_zoo", "settings": log.config, "arguments": log.args},
        "model_input_run": log.args.get("trained_agent") or None,
        "notes": list(dict.fromkeys(log.notes)),
    }
    prior = 0, 0
    if parent:
        trainer = parent.export.run
        taken = parent.log.checkpoint_name(_parent_path(log)[-1]) or "final"
        step = parent.log.models[taken].step if taken in parent.log.models else trainer.step_count
        episodes = parent.log.episodes_until(step)
        prior = trainer.prior_step_count + step, trainer.prior_episode_count + episodes
        pinned = next((saved.sha256 for saved in trainer.checkpoints if saved.name == taken), None)
        fields |= {"model_input_run": trainer.id, "input_checkpoint": taken, "input_sha256": pinned}
    fields |= {"prior_step_count": prior[0], "prior_episode_count": prior[1]}
    files = {}
    try:
        if log.models:
            converted = convert(log, parent.log if parent else None, prior, trust=context.trust)
            spec, files = converted.spec, converted.files
            setting = setting_identifier(spec, None)
            if fields["model_input_run"]:
                origin = parent.export.run.setting_id if parent else fields["model_input_run"]
                setting = identifier([setting, origin, fields.get("input_checkpoint")])
            fields |= {
                "spec": spec.to_json(),
                "engine": "stock",
                "agent_id": spec.agent.identifier,
                "environment_id": spec.environment.identifier,
                "setting_id": setting,
                "checkpoints": converted.checkpoints,
                "files": converted.hashes,
            }
            if converted.has_statistics:
                fields["notes"].append(_STATISTICS_NOTE)
    except (InputError, SpecError) as error:
        fields["notes"].append(f"Its model was left out. {error}")
        context.notes.append(f"The model of {name} was left out. {error}")
    run = PortableRun(**fields)
    return _Imported(log, RunExport(run, partial(_figures, log, run), files))


def _figures(log: ZooLog, run: PortableRun) -> Figures:
    with faults_as_input_errors(log.folder):
        played, evaluations = log.episodes(), log.evaluations()
        rewards = [episode.reward for episode in played]
        summary = reward_statistics(rewards) | {
            "step_count": run.step_count,
            "episode_count": len(played),
            "training_step_count": run.prior_step_count + run.step_count,
            "training_episode_count": run.prior_episode_count + len(played),
        }
        ends = reversed(range(len(played), 0, -(len(played) // CURVE_POINTS + 1)))
        curves = {
            TRAINING_RETURN: [
                point(played[end - 1].step, fmean(rewards[max(end - EPISODE_WINDOW, 0) : end]))
                for end in ends
            ],
            EVALUATION_RETURN: [
                point(evaluation[0].step, fmean(episode.reward for episode in evaluation))
                for evaluation in evaluations
            ],
        }
        periodic = [episode for evaluation in evaluations for episode in evaluation]
        return Figures(
            last={key: point(run.step_count, value) for key, value in summary.items()},
            points=curves,
            episodes=[
                (
                    is_periodic,
                    index,
                    *point(episode.step, episode.reward),
                    episode.length,
                    None,
                    "unknown",
                )
                for is_periodic, episodes in ((False, played), (True, periodic))
                for index, episode in enumerate(episodes)
            ],
        )
