"""Reads the monitor.csv and progress.csv of SB3, also once a spreadsheet has saved them again."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agentctl.errors import InputError
from agentctl.store.types import Series
from agentctl.system.files import read_text

MAX_LOG_BYTES = 512 * 10**6
STEP_KEY = "time/total_timesteps"
_MONITOR_COLUMNS = ("r", "l", "t")
_DELIMITERS = ",;\t|"
# A title, or the line of JSON in a monitor file, may stand above the header.
_MAX_LINES_ABOVE = 10
_HEAD_BYTES = 2**16
_KEYS_OF_NUMBERS = ("time/", "rollout/", "eval/", "train/")


@dataclass(frozen=True)
class _Table:
    file: Path
    above: str
    columns: list[str]
    delimiter: str
    # The lines below the header that hold anything.
    lines: list[str]

    @classmethod
    def read(cls, file: Path, needed: tuple[str, ...], writer: str) -> "_Table":
        lines = [
            line
            for line in read_text(file, MAX_LOG_BYTES).splitlines(keepends=True)
            if _holds_data(line)
        ]
        if found := _find_header(lines, needed):
            index, columns, delimiter = found
            return cls(file, "".join(lines[:index]), columns, delimiter, lines[index + 1 :])
        # A training that has only just begun has written no more.
        if not lines or (len(lines) == 1 and re.fullmatch(r"#\{.*\}\s*", lines[0])):
            return cls(file, "".join(lines), list(needed), ",", [])
        raise InputError(f"{file} lacks the columns {','.join(needed)} of SB3's {writer}.")

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return self.delimiter != "," and any(re.search(r"\d,\d", line) for line in self.lines)

    def cells(self, line: str) -> list[str]:
        return _cells(line, self.delimiter)

    def number(self, cell: str) -> float:
        """Parses a cell. Beside decimal commas, a dot could mean either, and is an error."""
        if self._has_decimal_commas:
            cell = cell.replace(".", "?").replace(",", ".")
        return float(cell.replace("\N{MINUS SIGN}", "-"))

    def whole_number(self, cell: str) -> int:
        if not (value := self.number(cell)).is_integer():
            raise ValueError(cell)
        return int(value)

    def refusal(self, line: str) -> InputError:
        if line is self.lines[-1] and not line.endswith(("\n", "\r")):
            return InputError(f"{self.file} is cut short. Delete its last line: {line[:80]!r}")
        return InputError(f"{self.file} has a row that is not SB3's: {line.strip()[:200]!r}")


class Monitor:
    """One file of SB3's Monitor. With `notes`, a torn last line is noted there, and no error."""

    def __init__(self, file: Path, notes: list[str] | None = None) -> None:
        self.file, self._notes = file, notes
        # A spreadsheet splits this line of JSON into cells, and doubles its quotes.
        above = self._table().above
        started = re.search(r"t_start\W+(\d+(?:\.\d+)?)", above)
        env = re.search(r'env_id"+: *"+([^"]+)', above)
        self.started = float(started[1]) if started else None
        self.env = env[1] if env and env[1] != "None" else None

    def rows(self) -> Iterator[tuple[float, int, float]]:
        """Yields each episode's reward, its length, and the seconds from the start to its end."""
        table = self._table()
        places = [[*map(str.lower, table.columns)].index(name) for name in _MONITOR_COLUMNS]
        for line in table.lines:
            try:
                cells = table.cells(line)
                reward, length, seconds = (cells[place] for place in places)
                yield table.number(reward), table.whole_number(length), table.number(seconds)
            except (ValueError, IndexError):
                if self._notes is None or line is not table.lines[-1]:
                    raise table.refusal(line) from None
                self._notes.append(f"The last line of {self.file.name} was torn, and is left out.")

    @cached_property
    def seconds(self) -> float:
        return max((seconds for _, _, seconds in self.rows()), default=0)

    def _table(self) -> _Table:
        return _Table.read(self.file, _MONITOR_COLUMNS, "Monitor")


def read_progress(file: Path) -> dict[str, Series]:
    """The numbers in a progress.csv, by SB3's keys."""
    table, series = _Table.read(file, (STEP_KEY,), "logger"), defaultdict(list)
    keys, step = [_key(column) for column in table.columns], 0
    for line in table.lines:
        cells = table.cells(line)
        is_cut = len(cells) < len(keys) and not line.endswith(("\n", "\r"))
        if is_cut or not cells or any(cells[len(keys) :]):
            raise table.refusal(line)
        row = {key: cell for key, cell in zip(keys, cells, strict=False) if key and cell}
        try:
            # A callback's own dump has no step.
            step = table.whole_number(row[STEP_KEY]) if STEP_KEY in row else step
            for key, cell in row.items():
                # A callback can log text, but not in a column of numbers.
                is_of_numbers = key in series or key.startswith(_KEYS_OF_NUMBERS)
                with suppress(*() if is_of_numbers else (ValueError,)):
                    value = table.number(cell)
                    series[key].append((step, value))
        except ValueError:
            raise table.refusal(line) from None
    return dict(series)


def is_monitor(file: Path) -> bool:
    return bool(_find_header(_head(file), _MONITOR_COLUMNS))


def is_progress(file: Path) -> bool:
    return bool(_find_header(_head(file), (STEP_KEY,)))


def _head(file: Path) -> list[str]:
    """The ASCII in a file's first lines, which is spelt alike in every encoding that we read."""
    with file.open("rb") as stream:
        text = stream.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    return [line for line in text.splitlines() if _holds_data(line)]


def _holds_data(line: str) -> bool:
    """Whether a line is neither an empty row nor the fence of a table pasted from Markdown."""
    return bool(line.strip(f'{_DELIMITERS}" \r\n')) and not line.startswith("```")


def _find_header(lines: list[str], needed: tuple[str, ...]) -> tuple[int, list[str], str] | None:
    for index, line in enumerate(lines[: _MAX_LINES_ABOVE + 1]):
        for delimiter in _DELIMITERS:
            columns = _cells(line, delimiter)
            if {_key(column).lower() for column in columns}.issuperset(needed):
                return index, columns, delimiter
    return None


def _key(column: str) -> str:
    """A column's key. SB3's own may be in another case by now, and an old one had a space."""
    is_sb3s = column.lower().startswith(_KEYS_OF_NUMBERS)
    return column.lower().replace(" ", "_") if is_sb3s else column


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]
