"""The values that kernels note for the log, such as losses."""

import numpy as np

from agentctl.agents.engines.fast.compiler.language import Doubles, helper

LAST, MEAN, COUNT, IS_NOTED = range(4)


@helper
def note(entry: Doubles, value: float) -> None:
    count = entry[COUNT] + 1
    entry[MEAN] = value if count == 1 else entry[MEAN] + (value - entry[MEAN]) / count
    entry[LAST], entry[COUNT], entry[IS_NOTED] = value, count, 1


class Logged:
    """The running means of a learner's logged values, which kernels add to.

    Indexing it by a name gives the entry to pass to the kernel that notes that value.
    """

    def __init__(self, *names: str) -> None:
        self._entries = dict(zip(names, np.zeros((len(names), 4)), strict=True))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._entries[name]

    def restart(self, name: str | None = None) -> None:
        """Begins a new mean with the next value of the named entry, or of every entry."""
        for entry in [self._entries[name]] if name else self._entries.values():
            entry[COUNT] = 0.0

    def last(self, name: str) -> float:
        return float(self._entries[name][LAST])

    def means(self) -> dict[str, float]:
        entries = self._entries.items()
        return {name: float(entry[MEAN]) for name, entry in entries if entry[IS_NOTED]}
