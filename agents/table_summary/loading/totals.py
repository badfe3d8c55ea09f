"""Finds the rows that sum up other rows.

A word alone never makes a row a total, since a firm or a category can be called Total. Its figures
have to add up, or it ends the table and lacks what every other row has.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

import numpy as np

from agentctl.agents.table_summary.loading.rows import Row, Rows

# With more such rows than this, the word is a value of its column.
MAX_SUBTOTALS = 1000
LABEL_COLUMNS = 3
MIN_ROWS_IN_A_BARE_TOTAL = 10
# Both Python and DuckDB read this one.
_TOTAL = (
    r"(?i)(^|[^a-z])((sub|grand)?totals?|totale|totaal|totaux|sum|summa|somme|suma|overall|gesamt"
    r"|(gesamt|zwischen)?(summe|ergebnis)|insgesamt|итого|всего|合計|合计|总计|합계)($|[^a-z])"
)
_STATISTIC = (
    r"(?i)\W*(all|count|average|avg|mean|median|min(imum)?|max(imum)?|std|stdev|sd"
    r"|mittelwert|durchschnitt|moyenne|promedio)\W*"
)


def find_totals(rows: Rows) -> list[Row]:
    last = rows.last()
    if not last:
        return []
    closing = list(takewhile(_is_labelled, last))
    has_word = f"regexp_matches(concat_ws(' ', {', '.join(rows.ids[:LABEL_COLUMNS])}), ?)"
    inner = rows.where(has_word, _TOTAL) if rows.count(has_word, _TOTAL) <= MAX_SUBTOTALS else []
    labelled = {row.position: row for row in (*filter(_is_labelled, inner), *closing)}
    if not labelled:
        return last[:1] if _is_bare_total(rows, last) else []

    sums = _Sums(rows, sorted(labelled))
    found = {position: row for position, row in labelled.items() if sums.adds_up(row)}
    for row in closing:
        if sums.lacks_what_all_have(row) or sums.is_mean(row):
            found[row.position] = row
    # Whatever is labelled so below a total is a statistic too.
    top = min((row.position for row in closing if row.position in found), default=np.inf)
    return [*found.values(), *(row for row in closing if row.position > top)]


def find_leading_total(rows: Rows) -> list[Row]:
    """A first row, such as `World`, whose figures are each the sum of the rest of their column."""
    first, last = rows.where("rowid = (SELECT min(rowid) FROM cells)"), rows.last()
    if len(last) <= MIN_ROWS_IN_A_BARE_TOTAL or len(figures := _figures(first[0])) < 2:
        return []
    if not _has_long_figure(first[0], last):
        return []
    sums = _Sums(rows, [first[0].position])
    return first if all(sums.is_sum(first[0], column, slice(None)) for column in figures) else []


def _has_long_figure(row: Row, others: Sequence[Row]) -> bool:
    """Whether a row has a figure with more digits than is usual in its column.

    Adding up a large table takes a while, and a sum has more digits than most of its parts.
    """
    return any(
        len(row.cells[column]) > np.median([len(other.cells.get(column, "")) for other in others])
        for column in _figures(row)
    )


def _is_figure(cell: str) -> bool:
    return bool(re.fullmatch(r"\W*\d[\d\W]*([eE][+-]?\d+)?", cell))


def _figures(row: Row) -> list[str]:
    return [column for column, cell in row.cells.items() if _is_figure(cell)]


def _is_labelled(row: Row) -> bool:
    """Whether it is figures under such a word, beside at most the name of a group."""
    texts = [cell for cell in row.cells.values() if not _is_figure(cell)]
    has_word = any(re.search(_TOTAL, text) or re.fullmatch(_STATISTIC, text) for text in texts)
    return has_word and len(texts) <= 2 and len(texts) < len(row.cells)


def _is_bare_total(rows: Rows, last: Sequence[Row]) -> bool:
    """Whether the last row has no label, and nothing but the sums of its columns."""
    row, *above = last
    if len(above) < MIN_ROWS_IN_A_BARE_TOTAL or len(_figures(row)) < len(row.cells):
        return False
    if not _has_long_figure(row, above):
        return False
    sums = _Sums(rows, [row.position])
    is_telling = len(row.cells) > 1 or sums.lacks_what_all_have(row)
    return is_telling and all(sums.is_sum(row, column, slice(None)) for column in row.cells)


class _Sums:
    """Compares the figures of some rows, the suspects, with those of all the others."""

    def __init__(self, rows: Rows, suspects: list[int]) -> None:
        self._rows, self._suspects = rows, suspects
        self._numbers = cache(self._read_numbers)

    def adds_up(self, row: Row) -> bool:
        """Whether it sums up the whole table, or the rows since the previous suspect."""
        figures = _figures(row)
        start = max((other for other in self._suspects if other < row.position), default=0)
        # A few small numbers can add up by chance, and so a row without blanks has to fit wholly.
        enough = all if len(row.cells) == len(self._rows.ids) else any
        return enough(self.is_sum(row, c, slice(start, row.position)) for c in figures) or any(
            self.is_sum(row, column, slice(None)) for column in figures
        )

    def is_sum(self, row: Row, column: str, span: slice) -> bool:
        return any(
            np.count_nonzero(parts) > 1 and figure and _rounds_to(parts.sum(), figure)
            for figure, parts in self._readings(row, column, span)
        )

    def is_mean(self, row: Row) -> bool:
        return all(
            any(
                len(parts) > 1 and _rounds_to(parts.mean(), figure)
                for figure, parts in self._readings(row, column, slice(None))
            )
            for column in _figures(row)
        )

    def lacks_what_all_have(self, row: Row) -> bool:
        is_other = "rowid NOT IN (FROM unnest(?))"
        return any(
            not self._rows.count(f"{column} IS NULL AND {is_other}", self._suspects)
            for column in self._rows.ids
            if column not in row.cells
        )

    def _readings(self, row: Row, column: str, span: slice) -> Iterator[tuple[float, np.ndarray]]:
        """The row's figure and the other rows' numbers, for each decimal mark that fits it."""
        for mark in ".,":
            figures, others = self._numbers(column, mark)
            if not np.isnan(figure := figures[row.position]):
                yield figure, others[span][~np.isnan(others[span])]

    def _read_numbers(self, column: str, mark: str) -> tuple[dict[int, float], np.ndarray]:
        numbers = self._rows.numbers(column, mark)
        figures = dict(zip(self._suspects, numbers[self._suspects].tolist(), strict=True))
        numbers[self._suspects] = np.nan
        return figures, numbers


def _rounds_to(exact: float, figure: float) -> bool:
    decimals = len(np.format_float_positional(figure).partition(".")[2])
    return bool(abs(exact - figure) <= 0.5 * 10**-decimals + 1e-9 * abs(figure))
