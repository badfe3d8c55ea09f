"""Loads a CSV, TSV or Parquet file into DuckDB as text, however it was laid out."""

import csv
import io
import re
import shutil
import tempfile
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from agentctl.agents.errors import SpecError, describe, missing_extra

try:
    import duckdb
except ImportError:
    raise missing_extra("Reading tables", "tables") from None

MAX_FILE_BYTES = 1_000_000_000
MAX_COLUMNS_IN_FILE = 1000
DELIMITERS = ",;\t|"
RECORDS_TO_SNIFF = 200
Database = duckdb.DuckDBPyConnection


def connect() -> Database:
    # DuckDB would otherwise download extensions by itself, and spill into the working folder.
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def load_cells(database: Database, file: Path) -> tuple[list[str], str | None]:
    """Makes the table `cells`, with text columns c0, c1 and so on.

    Returns their names, and the delimiter, which Parquet has not.
    """
    try:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise SpecError(f"{file} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}.")
        with file.open("rb") as stream, tempfile.TemporaryDirectory() as folder:
            # A copy under a plain name: DuckDB reads `*` and `[` in a path as a pattern.
            copy, start = Path(folder, "table"), stream.read(4)
            if start == b"PAR1":
                shutil.copyfile(file, copy)
                return _load_parquet(database, copy), None
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf", b"\x1f\x8b")):
                raise SpecError(f"{file} is a workbook or an archive. Save the table as CSV.")
            return _load_text(database, _decoded(file), copy, file)
    except OSError as error:
        raise SpecError(f"Cannot read {file}: {error.strerror}.") from None
    except (duckdb.Error, csv.Error) as error:
        raise SpecError(f"Cannot read {file}: {_cause(error)}") from None


def _decoded(file: Path) -> str:
    encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    match = from_bytes(file.read_bytes(), cp_isolation=encodings, threshold=1).best()
    if match is None or "\0" in (text := str(match)):
        raise SpecError(f"{file} is not text in a known encoding. Save it as CSV in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _load_parquet(database: Database, file: Path) -> list[str]:
    names = database.read_parquet(str(file)).columns
    columns = ", ".join(f"#{index + 1}::VARCHAR AS c{index}" for index in range(len(names)))
    database.execute(f"CREATE TABLE cells AS SELECT {columns} FROM read_parquet(?)", [str(file)])
    return _unique_names(names)


def _load_text(database: Database, text: str, copy: Path, file: Path) -> tuple[list[str], str]:
    start = text[:2_000_000]
    delimiter = max(DELIMITERS, key=lambda mark: _regularity(start, mark))
    header, header_lines = _find_header(start, delimiter, file)
    if len(header) > MAX_COLUMNS_IN_FILE:
        raise SpecError(f"{file} has more than {MAX_COLUMNS_IN_FILE:,} columns, the limit.")
    if text.count('"') % 2:
        _check_quotes(text, delimiter, file)
    body_start = sum(map(len, islice(io.StringIO(start), header_lines)))
    # Blank lines stand in for the header, so that an error has the line number of the file.
    copy.write_text("\n" * header_lines + text[body_start:], "utf-8", newline="")
    # One column more than the header has, to notice a row that is too long.
    width = len(header)
    database.execute(
        "CREATE TABLE cells AS SELECT * FROM read_csv(?, auto_detect = false, header = false,"
        " delim = ?, quote = '\"', escape = '\"', columns = ?, null_padding = true,"
        " parallel = false)",
        [str(copy), delimiter, {f"c{index}": "VARCHAR" for index in range(width + 1)}],
    )
    if long := database.execute(f"SELECT c0 FROM cells WHERE trim(c{width}) != ''").fetchone():
        raise SpecError(
            f"In {file}, the row that starts with {long[0]!r} has more cells than the header. "
            "Put quotes around a cell that holds the delimiter."
        )
    return _unique_names(header), delimiter


def _check_quotes(text: str, delimiter: str, file: Path) -> None:
    """DuckDB would take a quote that never closes, and all rows after it, for one cell."""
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


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many records have the usual number of cells, and that number."""
    try:
        records = list(islice(filter(_filled, _records(text, delimiter)), RECORDS_TO_SNIFF))
    except csv.Error:
        return 0, 0
    widths = Counter(len(record) for record in records if len(record) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(text: str, delimiter: str, file: Path) -> tuple[list[str], int]:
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


def _unique_names(header: list[str]) -> list[str]:
    names: list[str] = []
    for position, cell in enumerate(header, start=1):
        name = " ".join(unicodedata.normalize("NFC", cell).split()) or f"column {position}"
        names.append(f"{name} ({position})" if name in names else name)
    return names


def _cause(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines()]
    problem = next((line for line in lines[1:] if line.startswith(("Expected", "Value with"))), "")
    return f"{describe(error).rpartition('Error: ')[2]}. {problem}".strip()
