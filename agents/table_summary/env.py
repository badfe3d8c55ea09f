"""The env: a walk from summary to summary of one table."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from agentctl.agents.errors import SpecError, unknown_choice
from agentctl.agents.table_summary import observations
from agentctl.agents.table_summary.familiarity import (
    Familiarity,
    LabelPurity,
    Targets,
    target_choices,
)
from agentctl.agents.table_summary.loading.columns import Notation
from agentctl.agents.table_summary.moves import OPERATORS, K, Summary, operator_of
from agentctl.agents.table_summary.sets import count_bits
from agentctl.agents.table_summary.table import TableChoices, prepare

SCORES = ("uniformity", "diversity", "novelty")
STARTS = ("swap", "random", "whole")
# The weight of novelty, by the share of the episode that has passed. The others share the rest.
WEIGHTINGS = {
    "low_novelty": lambda passed: 0.1,
    "balanced": lambda passed: 1 / 3,
    "high_novelty": lambda passed: 0.8,
    "decreasing": lambda passed: (1 - passed) ** 2,
    "increasing": lambda passed: 1 - (1 - passed) ** 2,
}
_SHORT_NAMES = dict(zip(("LO", "BL", "HI", "DC", "IC"), WEIGHTINGS, strict=True))
Names = str | Sequence[str]


class TableSummary(gym.Env[np.ndarray, Any]):
    """An env whose states are summaries of one table. docs/tables.md describes the arguments."""

    def __init__(
        self,
        table: str | Path | None = None,
        columns: Names | None = None,
        ignore: Names = (),
        label: str | None = None,
        weights: str = "balanced",
        operators: str = "all",
        start: str = "swap",
        steps: int = 50,
        targets: Targets | None = None,
        bins: int | None = None,
        min_rows: int | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: Names = (),
        legacy_reader: bool = False,
    ) -> None:
        if table is None:
            raise SpecError("Name the table to summarise, as in --env-arg table=diamonds.csv.")
        weighting = _one_of("weights", _SHORT_NAMES.get(str(weights), weights), WEIGHTINGS)
        self._novelty_weight = WEIGHTINGS[weighting]
        self._start, self._steps = (
            _one_of("start", start, STARTS),
            _whole("steps", steps, 1, 10_000),
        )
        choices = TableChoices(
            columns=None if columns is None else _texts(columns),
            ignore=_texts(ignore),
            label=None if label is None else str(label),
            bins=None if bins is None else _whole("bins", bins, 2, 20),
            min_rows=None if min_rows is None else _whole("min_rows", min_rows, 1, 10**7),
            operators=_one_of("operators", operators, OPERATORS),
            notation=Notation(
                decimal and _one_of("decimal mark", decimal, [".", ","]),
                dates and _one_of("date order", dates, ["dmy", "mdy"]),
                _texts(missing),
                legacy_reader is True,
            ),
        )
        self.table = prepare(Path(str(table)).expanduser(), choices)
        self._sets, self._moves, labels = self.table.sets, self.table.moves, self.table.label
        self._purity = labels and LabelPurity(labels)
        self._targets = (
            [] if targets is None else target_choices(targets, labels, self._sets.row_count)
        )
        self._layout = observations.Layout(len(self._sets.columns))
        self.action_space = gym.spaces.Discrete(self._layout.actions)
        self.observation_space = gym.spaces.Box(0, 1, (sum(self._layout.parts),), np.float32)
        self.summary: Summary = ()
        self._predictions = np.zeros((len(observations.ACTION_FEATURES), self._layout.actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        self._played: dict[int, list[int]] = {}
        self._times_shown: Counter[int] = Counter()
        self._covered = np.zeros_like(self._sets.bits(()))
        self._familiarity = None
        if self._targets:
            targets = self._targets[self.np_random.integers(len(self._targets))]
            self._familiarity = Familiarity(targets, self._sets.row_count)
        if self._purity:
            self._purity.reset()
        fixed: dict[str, Summary] = {"swap": self.table.swap_start, "whole": ((),)}
        self._show(fixed.get(self._start) or self.table.random_start(self.np_random))
        return self._observe(), self._describe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = int(action)
        slot, move = divmod(action, self._moves.count)
        is_legal, utility, *scaled = self._predictions[:5, action].tolist()
        played: dict[str, Any] = {"operator": "restart" if is_legal else "illegal"}
        info = {"move": played, "utility": utility, "weights": _named(self._weights())}
        gain = 0.0
        if is_legal and slot == K:
            self._show(self.table.random_start(self.np_random))
        elif is_legal:
            description = self.summary[slot]
            operator, column = operator_of(move, self._layout.columns)
            name = None if column is None else self._sets.columns[column].name
            played |= {"operator": operator, "column": name, "set": self._sets.text(description)}
            table = self._moves.table(description)
            raw = float(table.uniformities[move]), float(table.diversities[move]), scaled[2]
            info |= {"raw_scores": _named(raw), "scores": _named(scaled)}
            self._played.setdefault(self._keys[slot], []).append(move)
            gain = self._show(self._moves.result(description, move))
        self._time += 1
        reward = gain if self._familiarity else utility
        return self._observe(), reward, self._time >= self._steps, False, info | self._describe()

    def action_masks(self) -> np.ndarray:
        return np.asarray(self._predictions[0] > 0)

    def utilities(self) -> np.ndarray:
        """The utility that each action would have now, and 0 for an illegal one."""
        return np.array(self._predictions[1])

    def greedy_action(self) -> int:
        """Top1Sum: the legal move of the highest utility."""
        return int(np.where(self.action_masks(), self._predictions[1], -1).argmax())

    def data_facts(self) -> dict[str, Any]:
        return self.table.facts()

    def _weights(self) -> list[float]:
        novelty = self._novelty_weight(min(self._time / max(self._steps - 1, 1), 1))  # type: ignore[no-untyped-call]
        return [(1 - novelty) / 2, (1 - novelty) / 2, novelty]

    def _show(self, summary: Summary) -> float:
        """Makes this the current summary, and returns the gain in familiarity."""
        self.summary = summary
        self._keys = [int(self._sets.profile(description).keys[0]) for description in summary]
        self._times_shown.update(self._keys)
        shown = [self._sets.bits(description) for description in summary]
        self._covered = reduce(np.bitwise_or, shown, self._covered)
        if self._purity:
            self._purity.show(shown)
        return self._familiarity.show(shown) if self._familiarity else 0.0

    def _predict(self) -> np.ndarray:
        """What each action leads to: a row for each of ACTION_FEATURES, a column per action."""
        tables = [self._moves.table(description)[:5] for description in self.summary]
        counts, keys, uniformities, diversities, sizes = map(
            np.concatenate, zip(*tables, strict=True)
        )
        is_legal = (counts > 0) & (keys.sum(1) != np.uint64(self._state_key()))
        for slot, key in enumerate(self._keys):
            is_legal[[slot * self._moves.count + move for move in self._played.get(key, ())]] = (
                False
            )
        legal = np.flatnonzero(is_legal)
        seen = np.array(sorted(self._times_shown), np.uint64)
        repeats = (seen.take(seen.searchsorted(keys[legal]), mode="clip") == keys[legal]).sum(1)
        scores = [
            *self.table.scaled(uniformities[legal], diversities[legal]),
            1 - repeats / counts[legal],
        ]
        utilities = sum(
            weight * score for weight, score in zip(self._weights(), scores, strict=True)
        )
        results = counts[legal] / K, sizes[legal] / math.log(self._sets.row_count)
        predictions = np.zeros_like(self._predictions)
        predictions[0, legal if len(legal) else -1] = 1
        predictions[1:, legal] = utilities, *scores, *results
        return predictions

    def _observe(self) -> np.ndarray:
        self._predictions = self._predict()
        slots = np.zeros((K, self._layout.slot_features))
        for slot, (description, key) in enumerate(zip(self.summary, self._keys, strict=True)):
            slots[slot] = observations.slot_features(
                self._sets, description, self._times_shown[key]
            )
        seen = len(self._times_shown) / (K * (self._steps + 1))
        episode = [self._time / self._steps, *self._weights(), seen]
        parts = np.concatenate(
            [slots.ravel(), episode, self._predictions.ravel()], dtype=np.float32
        )
        return parts.clip(0, 1)

    def _state_key(self) -> int:
        return sum(self._keys) % 2**64

    def _describe(self) -> dict[str, Any]:
        sets = self._sets
        return {
            "sets": [
                {"description": sets.text(description), "size": sets.size(description)}
                for description in self.summary
            ],
            "sets_seen": len(self._times_shown),
            "coverage": count_bits(self._covered) / sets.row_count,
            "state_key": f"{self._state_key():016x}",
            **({"best_purity": dict(self._purity.best)} if self._purity else {}),
        }


def _named(values: Sequence[float]) -> dict[str, float]:
    return dict(zip(SCORES, values, strict=True))


def _texts(given: Any) -> tuple[str, ...]:
    return tuple(map(str, given)) if isinstance(given, list | tuple) else (str(given),)


def _one_of(what: str, given: Any, choices: Any) -> str:
    if str(given) not in choices:
        raise unknown_choice(what, str(given), choices)
    return str(given)


def _whole(what: str, given: Any, low: int, high: int) -> int:
    if type(given) is not int or not low <= given <= high:
        raise SpecError(f"{what} is a whole number from {low} to {high:,}, not {given!r}.")
    return given
