"""Turns a file's text cells into columns of numbers, dates or categories. It never guesses."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from agentctl.agents.errors import SpecError, unknown_choice
from agentctl.agents.table_summary.loading.files import Database, connect, load_cells
from agentctl.agents.table_summary.loading.numbers import as_number
from agentctl.agents.table_summary.loading.stray_rows import drop_stray_rows

MAX_ROWS = 10_000_000
# The share of cells that makes a column numbers or dates. Each of the others is then an error.
NEARLY_ALL = 0.95
SAMPLE_SIZE = 5000
MISSING = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "-", "--", "–", "—", "?", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# After the time of day: +02, -0500, +05:30 or Europe/Berlin.
_ZONE = r":\d\d(\.\d+)? ?([+-]\d|\w+/)"
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")


def _formats(days: Sequence[str]) -> list[str]:
    return [day + time for day, time in product(days, _TIMES)]


_DATE_FORMATS = {
    "dmy": _formats([f"%d{s}%m{s}{year}" for s in "/.-" for year in ("%y", "%Y")]),
    "mdy": _formats([f"%m{s}%d{s}{year}" for s in "/-" for year in ("%y", "%Y")]),
    "named": _formats(_NAMED_MONTHS),
}


@dataclass(frozen=True)
class Notation:
    """What the user says about the file. None is for the file to tell."""

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    # Reads as the first reader did, faults and all, for the runs whose table that one has read.
    legacy: bool = False


@dataclass(frozen=True)
class RawColumn:
    """A column whose `values` are numbers, seconds since 1970, or positions in `levels`.

    NaN is missing.
    """

    name: str
    kind: str
    values: np.ndarray
    levels: Sequence[str] = ()


def read_columns(
    file: Path, wanted: Sequence[str] | None, ignored: Sequence[str], notation: Notation
) -> tuple[list[RawColumn], list[str]]:
    """The chosen columns, and notes on what was skipped.

    They are in the file's order, so that the order of naming them changes nothing.
    """
    with closing(connect(legacy=notation.legacy)) as database:
        cells = load_cells(database, file, legacy=notation.legacy)
        names, notes = cells.names, list(cells.notes)
        if unknown := [name for name in (*(wanted or ()), *ignored) if name not in names]:
            raise unknown_choice("column", unknown[0], names)
        _clean(database, len(names), notation.missing)
        if not notation.legacy:
            notes += drop_stray_rows(database, cells)
        if (rows := _one(database, "SELECT count(*) FROM cells")) > MAX_ROWS:
            raise SpecError(f"{file} has {rows:,} rows, and the limit is {MAX_ROWS:,}.")
        columns = [_Column(database, f"c{index}", name) for index, name in enumerate(names)]
        chosen = [c for c in columns if c.name not in ignored and c.name in (wanted or names)]
        mark = notation.decimal or _decimal_mark(columns, chosen, cells.delimiter)
        return [column.read(mark, notation) for column in chosen], notes


def _one(database: Database, query: str, *parameters: Any) -> Any:
    return database.execute(query, parameters).fetchall()[0][0]


def _clean(database: Database, width: int, missing: Sequence[str]) -> None:
    """Trims cells, empties those that mean "missing", and drops rows with nothing in them."""
    ids = [f"c{index}" for index in range(width)]

    def cleaned(cell: str) -> str:
        trimmed = f"trim({cell}, ' \t\n\xa0')"
        # Trimming is slow, and a cell that ends in a digit seldom needs it.
        is_bare = f"ascii({cell}) BETWEEN 33 AND 126 AND ascii(right({cell}, 1)) BETWEEN 48 AND 57"
        return (
            f"CASE WHEN {is_bare} AND {not missing} THEN {cell}"
            f" WHEN NOT list_contains($1, lower({trimmed})) THEN {trimmed} END AS {cell}"
        )

    database.execute(
        f"CREATE OR REPLACE TABLE cells AS SELECT * FROM (SELECT {', '.join(map(cleaned, ids))}"
        f" FROM cells) WHERE coalesce({', '.join(ids)}) IS NOT NULL",
        [[*MISSING, *(text.strip().lower() for text in missing)]],
    )


def _decimal_mark(
    columns: Sequence["_Column"], chosen: Sequence["_Column"], delimiter: str | None
) -> str:
    """The decimal mark for columns that read either way, such as 1,234. The others show which."""
    shown = {marks[0] for column in columns if len(marks := column.marks) == 1}
    if len(shown) == 1:
        return shown.pop()
    for column in (column for column in chosen if len(column.marks) == 2):
        unclear = "[.,]" if delimiter == ";" else "," if delimiter in ("\t", "|") else None
        if example := next((v for v in column.sample if unclear and re.search(unclear, v)), None):
            raise SpecError(
                f"In the column {column.name}, {example!r} can be read in two ways. "
                "Name the decimal mark: --decimal . or --decimal ,"
            )
    return "."


class _Column:
    def __init__(self, database: Database, column_id: str, name: str) -> None:
        self._database, self._id, self.name = database, column_id, name
        self._filled = _one(database, f"SELECT count({column_id}) FROM cells")
        stride = max(self._filled // SAMPLE_SIZE, 1)
        filled = f"SELECT {column_id} FROM cells WHERE {column_id} IS NOT NULL"
        rows = database.execute(f"{filled} AND rowid % {stride} = 0").fetchall()
        self.sample: list[str] = [text for (text,) in rows] or [
            text for (text,) in database.execute(f"{filled} LIMIT {SAMPLE_SIZE}").fetchall()
        ]
        self.marks = self._best_fitting({mark: as_number(column_id, mark) for mark in ".,"})

    def read(self, mark: str, notation: Notation) -> RawColumn:
        if self.marks:
            mark = mark if mark in self.marks else self.marks[0]
            # Plain numbers, the usual case, need none of the slow patterns.
            plain = f"try_cast({self._id} AS DOUBLE)"
            is_plain = mark == "." and self._count(plain) == self._filled
            return self._converted("number", plain if is_plain else as_number(self._id, mark))
        if seconds := self._seconds(notation):
            return self._converted("date", seconds)
        return self._category()

    def _seconds(self, notation: Notation) -> str | None:
        # Trying every format takes a while.
        if (
            sum(bool(re.search(r"\d[-/., ].*\d", text)) for text in self.sample)
            < len(self.sample) / 2
        ):
            return None
        starts_with_year = rf"regexp_matches({self._id}, '^\d{{4}}[-/]')"
        iso = f"epoch(try_cast({self._id} AS TIMESTAMP))"
        if not notation.legacy and self._count(
            f"nullif(regexp_matches({self._id}, '{_ZONE}'), false)"
        ):
            # A plain timestamp drops the offset. The other type takes none after a space.
            joined = rf"regexp_replace({self._id}, ' ([+-]\d\d(:?\d\d)?)$', '\1')"
            iso = f"coalesce(epoch(try_cast({joined} AS TIMESTAMPTZ)), {iso})"
        readings = {"iso": f"if({starts_with_year}, {iso}, NULL)"} | {
            name: f"epoch(try_strptime({self._id}, {formats!r}))"
            for name, formats in _DATE_FORMATS.items()
        }
        fitting = self._best_fitting(readings)
        if {"dmy", "mdy"} <= set(fitting) and "iso" not in fitting:
            counts = {order: self._count(readings[order]) for order in ("dmy", "mdy")}
            if notation.dates is None and counts["dmy"] == counts["mdy"]:
                raise SpecError(
                    f"In the column {self.name}, a date such as {self.sample[0]!r} can be read in "
                    "two ways. Name the order: --dates dmy or --dates mdy"
                )
            return readings[notation.dates or max(counts, key=counts.__getitem__)]
        return readings[fitting[0]] if fitting else None

    def _best_fitting(self, readings: dict[str, str]) -> list[str]:
        """The names of the readings that fit most of the sample, if that is nearly all of it."""
        counts = ", ".join(f"count({reading})" for reading in readings.values())
        # As one text, since DuckDB takes a list from Python slowly.
        query = f"SELECT {counts} FROM unnest(string_split(?, chr(0))) AS sample({self._id})"
        (found,) = self._database.execute(query, ["\0".join(self.sample)]).fetchall()
        enough = max(*found, NEARLY_ALL * len(self.sample), 1)
        return [name for name, count in zip(readings, found, strict=True) if count >= enough]

    def _count(self, reading: str) -> int:
        return int(_one(self._database, f"SELECT count({reading}) FROM cells"))

    def _array(self, query: str) -> np.ndarray:
        (found,) = self._database.execute(query).fetchnumpy().values()
        return np.asarray(np.ma.filled(np.ma.asarray(found).astype(np.float64), np.nan))

    def _converted(self, kind: str, reading: str) -> RawColumn:
        values = self._array(f"SELECT {reading} FROM cells")
        if np.count_nonzero(~np.isnan(values)) < self._filled:
            is_unread = f"{self._id} IS NOT NULL AND {reading} IS NULL"
            stray = _one(self._database, f"SELECT {self._id} FROM cells WHERE {is_unread} LIMIT 1")
            raise SpecError(
                f"The column {self.name} holds {kind}s, but also {stray!r}. "
                "Correct that, or use --missing TEXT or --ignore COLUMN."
            )
        # Infinity has no place on a scale. Adding 0 turns -0.0 into 0.0, whose hash differs.
        return RawColumn(self.name, kind, np.where(np.isinf(values), np.nan, values + 0.0))

    def _category(self) -> RawColumn:
        """The column as a category, with the commonest level first."""
        text = f"nfc_normalize({self._id})"
        self._database.execute(
            "CREATE OR REPLACE TABLE levels AS SELECT level,"
            " row_number() OVER (ORDER BY count(*) DESC, level) - 1 AS position"
            f" FROM (SELECT {text} AS level FROM cells) WHERE level IS NOT NULL GROUP BY level"
        )
        levels = self._database.execute("SELECT level FROM levels ORDER BY position").fetchall()
        values = self._array(
            f"SELECT position FROM cells LEFT JOIN levels ON level = {text} ORDER BY cells.rowid"
        )
        return RawColumn(self.name, "category", values, [level for (level,) in levels])
