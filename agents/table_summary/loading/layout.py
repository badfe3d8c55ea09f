"""Finds the table in a text: its delimiter and header, and the lines around it that are none."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from agentctl.agents.errors import SpecError

DELIMITERS = ",;\t|"
RECORDS_TO_SNIFF = 200
CHARACTERS_TO_SNIFF = 2_000_000
_FENCE = r"^[ \t]*(?:```+|~~~+)[ \t]*"


def inside_fence(text: str) -> str | None:
    """The text with all blanked that is outside its Markdown code fence, or None if it has none.

    Lines keep their numbers, for errors to name.
    """
    opening = re.search(rf"{_FENCE}[\w-]*[ \t]*$", text[:CHARACTERS_TO_SNIFF], re.MULTILINE)
    # After an odd number of quotes, it is in a cell.
    if not opening or text.count('"', 0, opening.start()) % 2:
        return None
    above, below = text[: opening.end()], text[opening.end() :]
    closings = re.finditer(rf"{_FENCE}$", below, re.MULTILINE)
    end = next((m.start() for m in closings if below.count('"', 0, m.start()) % 2 == 0), None)
    # Only the closing line may have been copied, and then the table is above it.
    parts = "\n" * above.count("\n") + below[:end], text[: opening.start()]
    return max(parts, key=lambda part: len(part.strip()))


def without_padding(text: str, delimiter: str) -> str:
    """The text without spaces around quoted cells, which parsers would take for unquoted ones."""
    blanks = " \xa0\t".replace(delimiter, "")
    if not any(f'{blank}"' in text or f'"{blank}' in text for blank in blanks):
        return text
    inner, space = f"[^{re.escape(delimiter)}\n]", f"[{blanks}]*+"
    return re.sub(rf'(?<!{inner}){space}("(?:[^"]++|"")*+"){space}(?!{inner})', r"\1", text)


def regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many records have the usual number of cells, and that number."""
    try:
        records = list(islice(filter(_filled, _records(text, delimiter)), RECORDS_TO_SNIFF))
    except csv.Error:
        return 0, 0
    widths = Counter(len(record) for record in records if len(record) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def find_header(text: str, delimiter: str, file: Path) -> tuple[list[str], int]:
    """The first record that is about as full as the data, and the line on which it ends."""
    reader = _records(text, delimiter)
    records = [
        (record, reader.line_num) for record in islice(filter(_filled, reader), RECORDS_TO_SNIFF)
    ]
    if not records:
        raise SpecError(f"{file} is empty.")
    usual = Counter(_filled(record) for record, _ in records).most_common(1)[0][0]
    # R and pandas leave the name of their first column empty.
    header, line = next(
        (record, line)
        for record, line in records
        if _filled(record) + (not record[0].strip()) >= usual and _filled(record) >= min(usual, 2)
    )
    if any(re.fullmatch(r"\s*-?\d+[.,]\d+\s*", cell) for cell in header):
        raise SpecError(f"Line {line} of {file} holds data. Put a line of column names above it.")
    return header, line


def check_quotes(text: str, delimiter: str, file: Path) -> None:
    """Raises if a quote never closes. DuckDB would take all rows after it for one cell."""
    reader, last_good_line = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 0
    try:
        for _ in reader:
            last_good_line = reader.line_num
    except csv.Error:
        raise SpecError(
            f"Line {last_good_line + 1} of {file} opens a quote that does not close."
        ) from None


def _records(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter)


def _filled(record: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in record)
