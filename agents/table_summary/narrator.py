"""Keeps one episode as a story: each move in words, and what makes each of its sets stand out."""

from typing import Any

import numpy as np

from agentctl.agents.envs.monitors import EpisodeMonitor
from agentctl.agents.events import Outcome
from agentctl.agents.table_summary.loading.binned_columns import (
    SECONDS_PER_DAY,
    BinnedColumn,
    value_text,
)
from agentctl.agents.table_summary.sets import Description, Sets, rows_in

MAX_TRAITS = 2
# In deviations of the whole table, or in twice the gain of a level's share.
MIN_TRAIT_STRENGTH = 0.5
# Values this close, in parts of their size, differ only by rounding: 0.3 and 0.1 + 0.2.
NOISE = 1e-13
_WORDS = {
    "by_facet": "Split [{set}] by {column}",
    "by_superset": "Widen [{set}] by dropping one condition at a time",
    "by_neighbors": "Compare [{set}] with the next lower and higher {column}",
    "by_distribution": "Slide all the ranges of [{set}] down and up together",
    "restart": "Start afresh elsewhere, since no move is left here",
    "illegal": "Stay, since the agent chose a move that cannot be made",
}


class Narrator:
    """Watches an evaluation of one episode."""

    def __init__(self) -> None:
        self.start: dict[str, Any] = {}
        self.steps: list[dict[str, Any]] = []
        self._norms: dict[str, Any] = {}

    def began(self, env: EpisodeMonitor) -> None:
        self.start = {"sets": self._sets(env)}

    def stepped(self, env: EpisodeMonitor, action: Any, result: Any) -> None:
        info = result[4]
        words = _WORDS[info["move"]["operator"]].format(**info["move"])
        self.steps.append(info | {"words": words, "reward": result[1], "sets": self._sets(env)})

    def ended(self, episode: Outcome) -> None:
        pass

    def close(self) -> None:
        pass

    def _sets(self, env: EpisodeMonitor) -> list[dict[str, Any]]:
        bare: Any = env.unwrapped
        sets = bare.table.sets
        return [
            {
                "description": sets.text(description),
                "size": sets.size(description),
                "stands_out": self._traits(sets, description, bare.table.label),
            }
            for description in bare.summary
        ]

    def _traits(
        self, sets: Sets, description: Description, label: BinnedColumn | None
    ) -> list[str]:
        rows = rows_in(sets.bits(description))
        constrained = {sets.column_of[item] for item in description}
        free = [column for index, column in enumerate(sets.columns) if index not in constrained]
        traits = sorted((self._trait(column, rows) for column in free), key=lambda trait: -trait[0])
        striking = [
            text for strength, text in traits[:MAX_TRAITS] if strength >= MIN_TRAIT_STRENGTH
        ]
        if label:
            counts = np.bincount(label.codes[rows])
            striking.append(
                f"{label.conditions[counts.argmax()]} in {counts.max() / len(rows):.0%}"
            )
        return striking

    def _trait(self, column: BinnedColumn, rows: np.ndarray) -> tuple[float, str]:
        values = column.raw.values
        if column.name not in self._norms:
            shares = np.bincount(column.codes) / len(values)
            # Rounding gives a constant such as 0.2 a deviation, against which noise stands out.
            varies = not np.isclose(np.nanmin(values), np.nanmax(values), rtol=NOISE, atol=0)
            spread = float(np.nanstd(values)) if varies else 0.0
            self._norms[column.name] = shares, float(np.nanmean(values)), spread
        usual_shares, usual, deviation = self._norms[column.name]
        present = values[rows][~np.isnan(values[rows])]
        if column.ordered and deviation and len(present) > len(rows) / 2:
            own = float(present.mean())
            mean, overall = (_rough(column, value, deviation) for value in (own, usual))
            words = ("early", "late") if column.raw.kind == "date" else ("low", "high")
            text = f"{words[own > usual]} {column.name} (mean {mean}; overall {overall})"
            # As shown, to the minute or to seven digits, the two can still be the same.
            return abs(own - usual) / deviation if mean != overall else 0.0, text
        shares = np.bincount(column.codes[rows], minlength=len(usual_shares)) / len(rows)
        code = int((shares - usual_shares).argmax())
        text = f"{column.conditions[code]} in {shares[code]:.0%} (overall {usual_shares[code]:.0%})"
        return float(2 * (shares - usual_shares)[code]), text


def _rough(column: BinnedColumn, mean: float, deviation: float) -> str:
    """The mean as text, to about a tenth of the column's deviation."""
    if column.raw.kind == "date":
        if deviation > SECONDS_PER_DAY:
            mean -= mean % SECONDS_PER_DAY
        return value_text(column.raw, mean)
    return value_text(column.raw, round(mean, 1 - int(np.floor(np.log10(deviation)))))
