"""All that is worked out once per table: its bins, the start, and the scale of the scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from agentctl.agents.errors import SpecError, unknown_choice
from agentctl.agents.specs.stored import identifier
from agentctl.agents.table_summary.loading import binned_columns
from agentctl.agents.table_summary.loading.columns import Notation, RawColumn, read_columns
from agentctl.agents.table_summary.moves import K, Moves, Summary, least_distances
from agentctl.agents.table_summary.sets import Description, Sets, joined

MAX_COLUMNS = 40
MAX_LABELS = 50
DESCENTS = 2000
MAX_DESCENT = 4
SCALING_MOVES = 2000
WALK_LENGTH = 10


@dataclass(frozen=True)
class TableChoices:
    columns: tuple[str, ...] | None
    ignore: tuple[str, ...]
    label: str | None
    bins: int | None
    min_rows: int | None
    operators: str
    notation: Notation


class PreparedTable:
    """A binned table with its starts and scales.

    Envs of one process share it, and change nothing in it but its caches.
    """

    def __init__(self, file: Path, choices: TableChoices) -> None:
        wanted = choices.columns and (*choices.columns, *filter(None, [choices.label]))
        raw, self.notes = read_columns(file, wanted, choices.ignore, choices.notation)
        rows = len(raw[0].values) if raw else 0
        min_rows = choices.min_rows or max(10, rows // 1000)
        if raw and rows < 2 * min_rows:
            raise SpecError(f"Two groups need {2 * min_rows} rows or more, and {file} has {rows}.")
        self.label = _label(raw, choices.label)
        raw = [column for column in raw if column.name != choices.label]
        reasons = {column.name: binned_columns.reason_to_drop(column) for column in raw}
        self.dropped = {name: reason for name, reason in reasons.items() if reason}
        kept = [column for column in raw if column.name not in self.dropped]
        _check_width(file, len(kept), self.dropped)
        bins = choices.bins or binned_columns.default_bins(rows, min_rows)
        self.sets = Sets([binned_columns.cut(column, bins) for column in kept], min_rows)
        self.moves = Moves(self.sets, choices.operators)

        generator = np.random.default_rng(0)
        self._descents = self._distinct([self._descend(generator) for _ in range(DESCENTS)])
        self._scales = self._random_scores(generator)
        if not self._scales.size:
            raise SpecError(
                f"{file} is too small to explore in groups of {min_rows} rows. Lower --min-rows."
            )
        self.swap_start = self._swap()

    def random_start(self, generator: np.random.Generator) -> Summary:
        chosen = generator.permutation(len(self._descents))[:K]
        return tuple(self._descents[index] for index in chosen)

    def scaled(self, uniformities: np.ndarray, diversities: np.ndarray) -> list[np.ndarray]:
        """The share of random moves that score lower. Ties count half."""
        pairs = zip(self._scales, (uniformities, diversities), strict=True)
        return [
            (s.searchsorted(raw) + s.searchsorted(raw, "right")) / 2 / len(s) for s, raw in pairs
        ]

    def facts(self) -> dict[str, Any]:
        columns = [*self.sets.columns, *filter(None, [self.label])]
        deciles = np.quantile(self._scales, np.linspace(0, 1, 11), axis=1).T.round(4).tolist()
        return {
            "data": {
                "rows": self.sets.row_count,
                **{f"values of {column.name}": column.digest for column in self.sets.columns},
                **{f"bins of {column.name}": column.labels for column in self.sets.columns},
            },
            "derived": {
                "sha256": identifier([[column.name, column.digest] for column in columns]),
                "min_rows": self.sets.min_rows,
                "dropped": self.dropped,
                "scaling": dict(zip(("uniformity", "diversity"), deciles, strict=True)),
                **({"notes": self.notes} if self.notes else {}),
            },
        }

    def _descend(self, generator: np.random.Generator) -> Description:
        """A random description, with items added for as long as its set stays large enough."""
        sets, description = self.sets, Description()
        depth = generator.integers(1, MAX_DESCENT + 1)
        # Those of one row, which are sure to occur together.
        row = generator.integers(sets.row_count)
        for index in generator.permutation(len(sets.columns))[:depth].tolist():
            item = int(sets.first_items[index]) + int(sets.columns[index].codes[row])
            if sets.size(narrower := tuple(sorted((*description, item)))) >= sets.min_rows:
                description = narrower
        return description

    def _distinct(self, descriptions: Sequence[Description]) -> list[Description]:
        by_key: dict[int, Description] = {}
        for description in filter(None, descriptions):
            by_key.setdefault(int(self.sets.profile(description).keys[0]), description)
        return list(by_key.values())

    def _random_scores(self, generator: np.random.Generator) -> np.ndarray:
        """Sorted uniformities and diversities, of the legal moves met on short random walks."""
        scores: list[tuple[float, float]] = []
        for step in range(SCALING_MOVES if self._descents else 0):
            if step % WALK_LENGTH == 0:
                summary = self.random_start(generator)
            description = summary[generator.integers(len(summary))]
            table = self.moves.table(description)
            if len(legal := np.flatnonzero(table.counts)):
                scores += zip(table.uniformities[legal], table.diversities[legal], strict=True)
                summary = self.moves.result(description, int(generator.choice(legal)))
            if len(scores) >= SCALING_MOVES:
                break
        return np.sort(np.array(scores, np.float32).reshape(-1, 2).T)

    def _swap(self) -> Summary:
        """The SWAP start: of the most uniform tenth, takes sets that raise the least distance."""
        profiles = joined([self.sets.profile(descent) for descent in self._descents])
        best = np.argsort(-profiles.uniformities, kind="stable")[
            : max(len(self._descents) // 10, K)
        ]
        chosen = best[:K]
        for candidate in best[K:]:
            options = np.tile(chosen, (K + 1, 1))
            np.fill_diagonal(options[1:], candidate)
            distances = least_distances(profiles.positions[options], np.ones(options.shape, bool))
            chosen = options[distances.argmax()]
        return tuple(self._descents[index] for index in chosen)


def prepare(file: Path, choices: TableChoices) -> PreparedTable:
    try:
        status = file.stat()
    except OSError as error:
        raise SpecError(f"Cannot read {file}: {error.strerror}.") from None
    version = str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _prepared(file, choices, version)


@lru_cache(2)
def _prepared(file: Path, choices: TableChoices, version: object) -> PreparedTable:
    return PreparedTable(file, choices)


def _label(columns: Sequence[RawColumn], name: str | None) -> binned_columns.BinnedColumn | None:
    if name is None:
        return None
    by_name = {column.name: column for column in columns}
    if name not in by_name:
        raise unknown_choice("label column", name, by_name)
    if np.isnan(by_name[name].values).all():
        raise SpecError(f"The label column {name} is empty.")
    return binned_columns.cut(by_name[name], MAX_LABELS)


def _check_width(file: Path, count: int, dropped: dict[str, str]) -> None:
    if count > MAX_COLUMNS:
        raise SpecError(
            f"{file} has {count} usable columns. Pick at most {MAX_COLUMNS} with --column."
        )
    if count < 2:
        reasons = ", ".join(f"{name} is {reason}" for name, reason in list(dropped.items())[:5])
        raise SpecError(
            f"A summary needs two columns that vary, and {file} has {count}"
            f"{reasons and ': '}{reasons}."
        )
