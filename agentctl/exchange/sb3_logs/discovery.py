"""Finds SB3's files in a folder, and works out which of them are of one training."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import combinations
from pathlib import Path

from agentctl.exchange.interface import ImportContext, own_file
from agentctl.exchange.sb3_logs import csv_logs, event_files
from agentctl.exchange.sb3_logs.csv_logs import Monitor
from agentctl.exchange.sb3_logs.saved_models import SavedModel, is_model

MAX_DEPTH = 6
MODELS, MONITORS, EVALUATIONS, PROGRESS, EVENTS = (
    "models",
    "monitors",
    "evaluations",
    "progress",
    "events",
)
_NAMES = {
    MODELS: r".*\.zip",
    MONITORS: r".*monitor\.csv",
    EVALUATIONS: r"evaluations\.npz",
    PROGRESS: r"progress.*\.csv",
    EVENTS: r".*tfevents.*",
}
# `learn` notes its start, resets the envs, and only then opens the event file.
_SECONDS_BEFORE_EVENTS = 5


@dataclass(frozen=True)
class Found:
    """Files of one training, by their kind."""

    files: dict[str, list[Path]]
    # A time in which it was training, as far as its files tell.
    started: float = -math.inf
    ended: float = math.inf
    models: list[SavedModel] = field(default_factory=list)
    monitors: list[Monitor] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [file for files in self.files.values() for file in files]

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath([file.parent for file in self.paths]))

    def during(self, started: float | None, seconds: float) -> "Found":
        return replace(self, started=started, ended=started + seconds) if started else self

    def overlaps(self, other: "Found") -> bool:
        return max(self.started, other.started) <= min(self.ended, other.ended)

    def joined(self, other: "Found") -> "Found":
        times = [time for part in (self, other) for time in (part.started, part.ended)]
        known = [time for time in times if math.isfinite(time)] or times
        kinds = {**self.files, **other.files}
        return Found(
            {kind: self.files.get(kind, []) + other.files.get(kind, []) for kind in kinds},
            min(known),
            max(known),
            self.models + other.models,
            self.monitors + other.monitors,
        )


def kind_of(file: Path) -> str | None:
    """The kind of a file that the user has named, by its content."""
    with file.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
    if is_zip:
        return MODELS if is_model(file) else EVALUATIONS if file.suffix == ".npz" else None
    checks = {
        EVENTS: event_files.is_event_file,
        MONITORS: csv_logs.is_monitor,
        PROGRESS: csv_logs.is_progress,
    }
    return next((kind for kind, check in checks.items() if check(file)), None)


def kind_by_name(file: Path) -> str | None:
    name = file.name.lower()
    return next((kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None)


def files_in(root: Path) -> Iterator[tuple[str, Path]]:
    """Each file with a name that SB3 gives, and its kind."""
    return ((kind, file) for file in walk(root, MAX_DEPTH) if (kind := kind_by_name(file)))


def walk(root: Path, depth: int) -> Iterator[Path]:
    """The files down to so many folders below. Not those in a store or a virtualenv."""
    for folder, inner, names in os.walk(root):
        is_deepest = len(Path(folder).relative_to(root).parts) >= depth
        if {"pyvenv.cfg", "agentctl.db"} & set(names):
            inner[:], names = [], []
        inner[:] = [] if is_deepest else sorted(name for name in inner if name[0] not in "._")
        yield from sorted(Path(folder, name) for name in names if not name.startswith("."))


def open_file(kind: str, file: Path) -> Found:
    """Raises if the file cannot be read."""
    found = Found({kind: [file]})
    if kind == MODELS:
        model = SavedModel.read(file)
        return replace(found, models=[model]).during(model.started, 0)
    if kind == MONITORS:
        monitor = Monitor(file)
        return replace(found, monitors=[monitor]).during(monitor.started, monitor.seconds)
    if kind == EVENTS:
        events = event_files.read_events(file)
        started = events.started - _SECONDS_BEFORE_EVENTS
        return found.during(started, events.ended - started)
    if kind == PROGRESS:
        csv_logs.read_progress(file)
    return found


def trainings_in(root: Path, context: ImportContext) -> list[Found]:
    """The trainings, less each that would lack a file which cannot be read."""
    opened, earlier = [], len(context.left_out)
    for kind, file in files_in(root):
        with context.leaving_out(file):
            if kind != MODELS or is_model(own_file(root, file)):
                opened.append(open_file(kind, own_file(root, file)))
    unreadable = [Path(failure.path) for failure in context.left_out[earlier:]]
    parts = [
        *_of_one_training([part for part in opened if part.models]),
        *_of_one_vector_env([part for part in opened if part.monitors], context),
        *_continued([part for part in opened if EVENTS in part.files]),
        *(part for part in opened if part.files.keys() & {EVALUATIONS, PROGRESS}),
    ]
    trainings = _joined_below(root, parts)
    return [
        training
        for training in trainings
        if not any(_may_belong(file, training, trainings) for file in unreadable)
    ]


def _may_belong(file: Path, training: Found, trainings: Sequence[Found]) -> bool:
    """Whether the file is in a folder of the training's, and that folder is no other's."""
    near = [other for other in trainings if file.is_relative_to(other.folder)]
    deepest = max((len(other.folder.parts) for other in near), default=0)
    nearest = [other for other in near if len(other.folder.parts) == deepest]
    return nearest == [training]


def _of_one_training(parts: Iterable[Found]) -> list[Found]:
    """Models join if one `learn` saved them, or if each `learn` went on from the one before."""
    by_start: defaultdict[object, list[Found]] = defaultdict(list)
    for part in parts:
        by_start[part.models[0].learn].append(part)
    chains: list[Found] = []
    for part in sorted((reduce(Found.joined, same) for same in by_start.values()), key=_start):
        earlier = [chain for chain in chains if _goes_on(chain, part)]
        if len(earlier) == 1:
            chains[chains.index(earlier[0])] = earlier[0].joined(part)
        else:
            chains.append(part)
    return chains


def _goes_on(earlier: Found, later: Found) -> bool:
    last, first = max(earlier.models, key=lambda model: model.step), later.models[0]
    is_alike = last.data.keys() == first.data.keys() and last.data.get("seed") == first.data.get(
        "seed"
    )
    return is_alike and earlier.folder == later.folder and last.step == first.first_step > 0


def _of_one_vector_env(parts: Sequence[Found], context: ImportContext) -> list[Found]:
    """Monitors join if they ran at once, in one folder, and their names differ only by a number."""
    training = [part for part in parts if not _is_of_evaluations(part.paths[0])] or parts
    for part in parts:
        if part not in training:
            context.notes.append(
                f"{part.paths[0]} is not read: its name says that it is not training."
            )
    joined: defaultdict[object, list[Found]] = defaultdict(list)
    for part in sorted(training, key=_start):
        same = joined[part.folder, re.sub(r"\d+", "", part.paths[0].name)]
        # An env that has ended no episode yet has no end to overlap with.
        if same and (same[-1].overlaps(part) or not same[-1].monitors[-1].seconds):
            same[-1] = same[-1].joined(part)
        else:
            same.append(part)
    return [part for same in joined.values() for part in same]


def _is_of_evaluations(file: Path) -> bool:
    words = re.findall(r"[a-z]+", f"{file.parent.name} {file.name}".lower())
    return not {"eval", "evaluation", "evaluations", "test"}.isdisjoint(words)


def _continued(parts: Iterable[Found]) -> list[Found]:
    """Joins the event files of a folder where the later one's steps continue the earlier's."""
    joined: defaultdict[Path, list[Found]] = defaultdict(list)
    for part in sorted(parts, key=_start):
        same = joined[part.folder]
        if same and _first_step(part) > _first_step(same[-1]):
            same[-1] = same[-1].joined(part)
        else:
            same.append(part)
    return [part for same in joined.values() for part in same]


def _first_step(part: Found) -> float:
    series = event_files.read_events(part.paths[0]).series
    return min((points[0][0] for points in series.values()), default=math.inf)


def _start(part: Found) -> float:
    return part.started


def _joined_below(folder: Path, parts: Sequence[Found]) -> list[Found]:
    """Joins the parts in each inner folder, and then what is in this one."""
    own, inner = [], defaultdict(list)
    for part in parts:
        if path := part.folder.relative_to(folder).parts:
            inner[path[0]].append(part)
        else:
            own.append(part)
    for name, below in inner.items():
        own += _joined_below(folder / name, below)
    while len(fewer := _join_pairs(own)) < len(own):
        own = fewer
    return own


def _join_pairs(parts: Sequence[Found]) -> list[Found]:
    """Joins parts of other kinds and of one time, where neither has another choice."""
    partners = defaultdict(list)
    for (i, first), (j, second) in combinations(enumerate(parts), 2):
        if first.files.keys().isdisjoint(second.files) and first.overlaps(second):
            partners[i].append(j)
            partners[j].append(i)

    def is_only_choice(i: int, j: int) -> bool:
        return all(k == j or parts[k].files.keys().isdisjoint(parts[j].files) for k in partners[i])

    left, joined = dict(enumerate(parts)), []
    for i, others in list(partners.items()):
        for j in others:
            if i in left and j in left and is_only_choice(i, j) and is_only_choice(j, i):
                joined.append(left.pop(i).joined(left.pop(j)))
    return [*joined, *left.values()]
