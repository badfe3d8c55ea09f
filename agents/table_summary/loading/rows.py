"""Looks at single rows of the cleaned table `cells`, before its columns have kinds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.table_summary.loading.files import Database
from agentctl.agents.table_summary.loading.numbers import as_number

LAST_ROWS = 12


class Row(NamedTuple):
    position: int
    # The filled cells, by their column's id. There is at least one.
    cells: dict[str, str]


class Rows:
    def __init__(self, database: Database, width: int) -> None:
        self._database = database
        self.ids = [f"c{index}" for index in range(width)]

    def where(self, condition: str, *parameters: Any) -> list[Row]:
        query = f"SELECT rowid, {', '.join(self.ids)} FROM cells WHERE {condition} ORDER BY rowid"
        return [
            Row(position, {key: cell for key, cell in zip(self.ids, cells, strict=True) if cell})
            for position, *cells in self._database.execute(query, parameters).fetchall()
        ]

    def last(self) -> list[Row]:
        """The last few rows, from the bottom up."""
        return self.where(f"rowid > (SELECT max(rowid) FROM cells) - {LAST_ROWS}")[::-1]

    def count(self, condition: str, *parameters: Any) -> int:
        query = f"SELECT count(*) FROM cells WHERE {condition}"
        return int(self._database.execute(query, parameters).fetchall()[0][0])

    def numbers(self, column: str, mark: str) -> np.ndarray:
        """The column's numbers with that decimal mark, by position. NaN stands for all else."""
        query = f"SELECT rowid, coalesce({as_number(column, mark)}, 'nan') FROM cells"
        positions, found = self._database.execute(query).fetchnumpy().values()
        numbers = np.full(int(np.max(positions)) + 1, np.nan)
        numbers[np.asarray(positions)] = found
        return np.where(np.isinf(numbers), np.nan, numbers)

    def drop(self, rows: Sequence[Row]) -> dict[int, str]:
        """Deletes the rows, and returns the first cell of each by its position."""
        starts = {row.position: next(iter(row.cells.values())) for row in rows}
        if starts:
            self._database.execute("DELETE FROM cells WHERE rowid IN (FROM unnest(?))", [[*starts]])
        return starts
