"""How far a running run or group has come, as the store tells it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from agentctl.agents.events import Progress
from agentctl.agents.metrics.keys import EPISODE_WINDOW
from agentctl.analysis.figures.curves import first_step
from agentctl.analysis.grouping.slots import evaluations_in, holds_evaluations, slots_of
from agentctl.analysis.grouping.trials import was_pruned
from agentctl.runs.specs import (
    evaluation_spec,
    own_updates,
    planned_work,
    plans_evaluation,
    training_spec,
)
from agentctl.store.db.connection import Store
from agentctl.store.measures import SUCCESS_RATE, measure_statistics
from agentctl.store.read.lineage import resumption, runs_inside
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Run

# How long after a training's end its evaluation may still begin.
HANDOVER_SECONDS = 10.0


@dataclass(frozen=True)
class Underway:
    """A running run in steps or episodes, or a running experiment in steps or evaluations."""

    run: Run
    done: int
    total: int
    # Zero until it can be told.
    per_second: float
    recent_reward: float | None = None
    # For an experiment: how many of its trainings have ended, and how many it makes.
    trainings: tuple[int, int] | None = None

    @property
    def unit(self) -> str:
        if holds_evaluations(self.run):
            return "evaluation"
        return "episode" if self.run.type == "evaluate" else "step"

    @property
    def seconds_left(self) -> float | None:
        return max(self.total - self.done, 0) / self.per_second if self.per_second else None


@dataclass(frozen=True)
class Activity:
    underway: list[Underway]
    # Whether anything in the runs may still change.
    is_live: bool


def awaits_evaluation(run: Run) -> bool:
    is_planned = run.status == "finished" and plans_evaluation(run)
    is_recent = abs(time.time() - (run.ended_at or 0)) < HANDOVER_SECONDS
    return is_recent and is_planned and not run.evaluation


def run_progress(store: Store, run: Run) -> Progress | None:
    if (position := _position(run)) is None:
        return None
    recent = read_episodes(store, run.id, last=EPISODE_WINDOW)
    reward = sum(episode.reward for episode in recent) / len(recent) if recent else None
    measures = measure_statistics((episode.info for episode in recent), len(recent))
    steps, updates = int(run.metrics.get("step_count", 0)), own_updates(run)
    return Progress(*position, steps, reward, measures.get(SUCCESS_RATE), updates)


def activity(store: Store, named: Sequence[Run]) -> Activity:
    """What is running among these runs and inside them, each experiment before its members."""
    found: dict[str, Underway] = {}
    is_live = False
    for run in named:
        resumed = resumption(store, run)
        parts = [run.evaluation, resumed, resumed and resumed.evaluation]
        inside = runs_inside(store, run.id) if run.type == "group" else parts
        family = [run, *filter(None, inside)]
        is_live |= any(part.status == "running" or awaits_evaluation(part) for part in family)
        for part in (part for part in family if part.status == "running"):
            if underway := _of_experiment(store, part) or _of_run(store, part):
                found[part.id] = underway
    return Activity(list(found.values()), is_live)


def _position(run: Run) -> tuple[int, int] | None:
    if training := training_spec(run):
        return first_step(run) + _own_steps(run), training.steps
    if evaluation := evaluation_spec(run):
        return int(run.metrics.get("episode_count", 0)), evaluation.protocol.episodes
    return None


def _own_steps(run: Run) -> int:
    """Those of its plan."""
    return own_updates(run) or int(run.metrics.get("step_count", 0))


def _seconds(run: Run) -> float:
    return max((run.ended_at or time.time()) - run.created_at, 1e-3)


def _of_run(store: Store, run: Run) -> Underway | None:
    if (progress := run_progress(store, run)) is None:
        return None
    own = _own_steps(run) if run.type == "learn" else progress.done
    return Underway(run, progress.done, progress.total, own / _seconds(run), progress.recent_reward)


def _of_experiment(store: Store, group: Run) -> Underway | None:
    if own := [slot for slot in slots_of(group) if not slot.scored_by]:
        tries = evaluations_in(store, group.id, own)
        done = sum(run.status in ("finished", "failed") for run in tries if run)
        return Underway(group, done, len(own), done / _seconds(group))
    if (planned := planned_work(group)) is None:
        return None
    trainings = [run for run in runs_inside(store, group.id) if run.type == "learn"]
    done = ended = 0
    for run in {(run.setting_id, run.replicate): run for run in trainings}.values():
        steps, total = _position(run) or (0, 0)
        is_over = run.status in ("finished", "failed") or was_pruned(run)
        done, ended = done + (total if is_over else min(steps, total)), ended + is_over
    # The speed of an average training so far, for each that is under way.
    speed = sum(map(_own_steps, trainings)) / (sum(map(_seconds, trainings)) or 1)
    workers = max(sum(run.status == "running" for run in trainings), 1)
    count, steps = planned
    return Underway(group, done, steps, speed * workers, trainings=(ended, count))
