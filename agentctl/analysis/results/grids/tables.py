"""Sorts the scores of grids into tables of setting by value, with one protocol to a column."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentctl.agents.specs.objectives import Objective
from agentctl.agents.specs.options import settings_of
from agentctl.analysis.grouping.parents import origins, shared_parents
from agentctl.analysis.grouping.settings import flattened
from agentctl.analysis.grouping.slots import CHECKPOINT, Slot, evaluations_in
from agentctl.analysis.objectives import reducer_of, with_metric
from agentctl.analysis.results.grids.names import Unnamed, name_rows
from agentctl.analysis.results.grids.selection import Part, Selection
from agentctl.analysis.results.scores import Cell, Score, score_or_reason
from agentctl.runs.specs import evaluation_spec
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import get_runs
from agentctl.store.types import Run

# One value of each of a grid's keys, as they were typed.
Point = tuple[str, ...]


@dataclass(frozen=True)
class GridRow:
    # The run or group that stands for it.
    run: Run
    label: str
    # Its turn among the rows of all tables, which gives its colour.
    place: int
    # One for each of the table's points. It is empty where the setting has no score.
    cells: list[Cell]
    # If seeds started from the same weights: how many trainings from scratch are behind them.
    parents: int | None


@dataclass(frozen=True)
class GridTable:
    keys: tuple[str, ...]
    points: list[Point]
    rows: list[GridRow]
    objective: Objective

    @property
    def examples(self) -> list[Run]:
        """An evaluation at each point, to describe its protocol by."""
        columns = zip(*(row.cells for row in self.rows), strict=True)
        return [next(filter(None, cells))[0].evaluation for cells in columns]


@dataclass(frozen=True)
class _Line:
    """One model's scores in one group, or a baseline's."""

    part: Part
    # What the seeds of a row share, and what tells them apart.
    setting: Hashable
    seed: Hashable
    scores: Mapping[Point, Score]
    # The settings of env and protocol that the grid does not change.
    fixed: Mapping[str, Any]


@dataclass
class _Draft:
    """Lines that can share a table."""

    keys: tuple[str, ...]
    lines: list[_Line] = field(default_factory=list)
    # By the values of a point, however they were typed.
    points: dict[Hashable, Point] = field(default_factory=dict)
    protocols: dict[Hashable, str | None] = field(default_factory=dict)

    @property
    def settings(self) -> set[Hashable]:
        return {line.setting for line in self.lines}

    @property
    def is_named(self) -> bool:
        """Whether the user has named one of its groups of evaluations, or a group around one."""
        return any(line.part.is_own for line in self.lines)

    def takes(self, line: _Line) -> bool:
        first = self.lines[0]
        return (
            first.part.keys == line.part.keys
            and all(line.fixed.get(key, value) == value for key, value in first.fixed.items())
            and all(
                self.protocols.get(_value(point)) in (None, score.evaluation.protocol_id)
                for point, score in line.scores.items()
            )
        )

    def add(self, line: _Line) -> None:
        self.lines.append(line)
        for point, score in line.scores.items():
            self.points.setdefault(_value(point), point)
            self.protocols[_value(point)] = score.evaluation.protocol_id


def as_number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def grid_tables(
    store: Store, selection: Selection, objective: Objective
) -> tuple[list[GridTable], dict[str, str], list[Run]]:
    """Returns the tables, the runs left out with their reasons, and the outdated groups."""
    orders: dict[frozenset[str], tuple[str, ...]] = {}
    drafts, left_out = list[_Draft](), dict[str, str]()
    for part in selection.parts:
        keys = orders.setdefault(part.keys, tuple(part.slots[0].variation))
        for line in _lines(store, part, keys, objective, left_out):
            if not (draft := next((draft for draft in drafts if draft.takes(line)), None)):
                drafts.append(draft := _Draft(keys))
            draft.add(line)

    # Of several tries at one study, the newest that has the most settings stands for all.
    kept: list[_Draft] = []
    for draft in sorted(drafts, key=lambda d: (0, 0) if d.is_named else (1, -len(d.settings))):
        rivals = (other.settings for other in kept if other.keys == draft.keys)
        if draft.is_named or not draft.settings <= set().union(*rivals):
            kept.append(draft)
    shown = {line.part.group.id for draft in kept for line in draft.lines}
    outdated = {line.part.group.id: line.part.group for d in drafts for line in d.lines}
    for run_id in shown:
        del outdated[run_id]
    places: dict[Hashable, int] = {}
    tables = [_table(store, draft, selection, objective, places) for draft in kept]
    return tables, left_out, list(outdated.values())


def _lines(
    store: Store, part: Part, keys: Sequence[str], objective: Objective, left_out: dict[str, str]
) -> Iterator[_Line]:
    tries = evaluations_in(store, part.group.id, part.slots)
    known = with_metric(store, filter(None, tries), objective.key)
    models = get_runs(store, {slot.training or "" for slot in part.slots})
    starts = origins(store, models.values())
    # Evaluations that were skipped may have reduced the metric in different ways.
    found: defaultdict[tuple[str | None, str | None], dict[Point, Score]] = defaultdict(dict)
    for slot, run in zip(part.slots, tries, strict=True):
        model = models.get(slot.training or "")
        if run is None:
            # A model that was deleted is not missed.
            if model or not slot.training:
                left_out.setdefault((model or part.group).id, "not scored at every value")
        elif run.status != "finished":
            left_out[run.id] = f"evaluation {run.status}"
        elif isinstance(value := score_or_reason(known[run.id], objective), str):
            left_out[run.id] = value
        else:
            scores = found[slot.training, reducer_of(run, objective)]
            scores[_point(slot, keys)] = Score(known[run.id], model, value)
    described: dict[str | None, dict[str, Any]] = {}
    for (training, reducer), scores in found.items():
        for score in scores.values():
            if score.evaluation.protocol_id not in described:
                described[score.evaluation.protocol_id] = _protocol_settings(score.evaluation, keys)
        first, *others = (described[score.evaluation.protocol_id] for score in scores.values())
        fixed = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
        example = next(iter(scores.values()))
        seed = example.evaluation.replicate, starts.get(training or "")
        yield _Line(part, (_setting(example, keys), part.source_id, reducer), seed, scores, fixed)


def _point(slot: Slot, keys: Sequence[str]) -> Point:
    return tuple(slot.variation[key] for key in keys)


def _value(point: Point) -> Hashable:
    return tuple(text if (number := as_number(text)) is None else number for text in point)


def _protocol_settings(evaluation: Run, varied: Sequence[str]) -> dict[str, Any]:
    """Returns what a user names of an evaluation's env and protocol, but for the varied keys."""
    if (spec := evaluation_spec(evaluation)) is None:
        return {}
    named: dict[str, Any] = {"env": spec.environment.id, "opponents": spec.opponent_texts}
    named |= settings_of(spec.environment) | settings_of(spec.protocol)
    # As one value, so that an argument which only one of two envs has tells them apart.
    args = flattened({"env_args": named["env_args"]})
    named["env_args"] = {key: value for key, value in args.items() if key not in varied}
    return {key: value for key, value in named.items() if key not in varied}


def _setting(score: Score, keys: Sequence[str]) -> Hashable:
    """Returns what the scores of one row share. An evaluation's own setting has its checkpoint."""
    if CHECKPOINT not in keys:
        return score.evaluation.setting_id
    return score.model and (score.model.setting_id or score.model.id), score.evaluation.agent_id


def _table(
    store: Store,
    draft: _Draft,
    selection: Selection,
    objective: Objective,
    places: dict[Hashable, int],
) -> GridTable:
    points = _in_order(list(draft.points.values()))
    by_setting: defaultdict[Hashable, list[_Line]] = defaultdict(list)
    for line in draft.lines:
        by_setting[line.setting].append(line)
    cells = {setting: _cells(lines, points) for setting, lines in by_setting.items()}
    asked = list(selection.trainings)

    # When each was first scored, which tells the age of the code that it ran.
    ages = {
        setting: min(s.evaluation.created_at for line in lines for s in line.scores.values())
        for setting, lines in by_setting.items()
    }

    def turn(setting: Hashable) -> tuple[int, float, float]:
        lines = by_setting[setting]
        began = min(score.origin.created_at for line in lines for score in line.scores.values())
        return asked.index(lines[0].part.named.id), began, ages[setting]

    parts = {setting: by_setting[setting][0].part for setting in sorted(by_setting, key=turn)}
    known = get_runs(store, {part.source_id for part in parts.values()})
    sources = {setting: known.get(part.source_id, part.group) for setting, part in parts.items()}
    for baseline in _baselines(store, selection, objective):
        run = baseline.evaluation
        for index, point in enumerate(points):
            if draft.protocols[_value(point)] == run.protocol_id:
                # It joins the row that a grid of the same baseline has.
                setting = run.setting_id, "", reducer_of(run, objective)
                row = cells.setdefault(setting, [[] for _ in points])
                row[index] = row[index] or [baseline]
                sources.setdefault(setting, run)
                ages[setting] = min(ages.get(setting, math.inf), run.created_at)
    seeds = {setting: _one_of_each_seed(cells[setting]) for setting in sources}
    unnamed = [Unnamed(sources[key], seeds[key], ages[key]) for key in sources]
    names = name_rows(store, unnamed, draft.keys, objective)
    rows = [
        GridRow(
            run=home,
            label=label,
            place=places.setdefault(setting, len(places)),
            cells=cells[setting],
            parents=shared_parents(store, [s.model for s in seeds[setting] if s.model]),
        )
        for setting, (home, label) in zip(sources, names, strict=True)
    ]
    return GridTable(draft.keys, points, rows, objective)


def _in_order(points: list[Point]) -> list[Point]:
    """Sorts by each key in turn: numbers by their size, and then the rest as it was typed."""
    typed = [list(dict.fromkeys(texts)) for texts in zip(*points, strict=True)]

    def rank(text: str, texts: list[str]) -> tuple[bool, float]:
        number = as_number(text)
        return number is None, texts.index(text) if number is None else number

    return sorted(points, key=lambda point: list(map(rank, point, typed)))


def _cells(lines: Sequence[_Line], points: Sequence[Point]) -> list[Cell]:
    """Returns the seeds at each point. A seed that several groups have scored counts once."""
    found: defaultdict[Hashable, dict[Hashable, Score]] = defaultdict(dict)
    for line in lines:
        for point, score in line.scores.items():
            found[_value(point)].setdefault(line.seed, score)
    return [sorted(found[_value(point)].values(), key=Score.seed_order) for point in points]


def _one_of_each_seed(cells: Sequence[Cell]) -> list[Score]:
    scores = (score for cell in cells for score in cell)
    return list({score.model and score.model.id: score for score in scores}.values())


def _baselines(store: Store, selection: Selection, objective: Objective) -> Iterator[Score]:
    """Yields the score of each baseline that was played by itself, and not over a grid."""
    evaluations = (run for own in selection.baselines.values() for run in own)
    for run in with_metric(store, evaluations, objective.key).values():
        if not isinstance(value := score_or_reason(run, objective), str):
            yield Score(run, None, value)
