"""Loads a CSV, TSV or Parquet file into DuckDB as text, however it was laid out."""

import csv
import io
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from agentctl.agents.errors import SpecError, describe, missing_extra
from agentctl.agents.table_summary.loading import layout
from agentctl.agents.text import decode_text

try:
    import duckdb
except ImportError:
    raise missing_extra("Reading tables", "tables") from None

MAX_FILE_BYTES = 1_000_000_000
MAX_COLUMNS_IN_FILE = 1000
Database = duckdb.DuckDBPyConnection


@dataclass(frozen=True)
class Cells:
    """What is known of the table `cells`, whose text columns are c0, c1 and so on."""

    names: list[str]
    # Parquet has neither of these.
    header: Sequence[str] = ()
    delimiter: str | None = None
    notes: tuple[str, ...] = ()


def connect(*, legacy: bool) -> Database:
    # DuckDB would otherwise download extensions by itself, and spill into the working folder.
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    if not legacy:
        # It takes both from the machine: a Thai locale has the Buddhist calendar.
        database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    return database


def load_cells(database: Database, file: Path, *, legacy: bool) -> Cells:
    """Makes the table `cells`."""
    try:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise SpecError(f"{file} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}.")
        with file.open("rb") as stream, tempfile.TemporaryDirectory() as folder:
            # A copy under a plain name: DuckDB reads `*` and `[` in a path as a pattern.
            copy, start = Path(folder, "table"), stream.read(4)
            if start == b"PAR1":
                shutil.copyfile(file, copy)
                return _load_parquet(database, copy)
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf", b"\x1f\x8b")):
                raise SpecError(f"{file} is a workbook or an archive. Save the table as CSV.")
            text = _decoded(file, _legacy_text if legacy else decode_text)
            if legacy or (inside := layout.inside_fence(text)) is None:
                return _load_text(database, text, copy, file, legacy=legacy)
            cells = _load_text(database, inside, copy, file, legacy=False)
            return replace(cells, notes=("Only what is inside the code fence was read.",))
    except OSError as error:
        raise SpecError(f"Cannot read {file}: {error.strerror}.") from None
    except (duckdb.Error, csv.Error) as error:
        raise SpecError(f"Cannot read {file}: {_cause(error)}") from None


def _decoded(file: Path, decode: Callable[[bytes], str | None]) -> str:
    try:
        text = decode(file.read_bytes())
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SpecError(f"{file} is not text in a known encoding. Save it as CSV in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _legacy_text(content: bytes) -> str | None:
    """The text as earlier runs saw it, which for some UTF-8 is garbled."""
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    match = from_bytes(content, cp_isolation=encodings, threshold=1).best()
    return None if match is None else str(match)


def _load_parquet(database: Database, file: Path) -> Cells:
    names = database.read_parquet(str(file)).columns
    columns = ", ".join(f"#{index + 1}::VARCHAR AS c{index}" for index in range(len(names)))
    database.execute(f"CREATE TABLE cells AS SELECT {columns} FROM read_parquet(?)", [str(file)])
    return Cells(_unique_names(names))


def _load_text(database: Database, text: str, copy: Path, file: Path, *, legacy: bool) -> Cells:
    def tidied(part: str, mark: str) -> str:
        return part if legacy else layout.without_padding(part, mark)

    start = text[: layout.CHARACTERS_TO_SNIFF]
    delimiter = max(
        layout.DELIMITERS, key=lambda mark: layout.regularity(tidied(start, mark), mark)
    )
    text = tidied(text, delimiter)
    start = text[: layout.CHARACTERS_TO_SNIFF]
    header, header_lines = layout.find_header(start, delimiter, file)
    if len(header) > MAX_COLUMNS_IN_FILE:
        raise SpecError(f"{file} has more than {MAX_COLUMNS_IN_FILE:,} columns, the limit.")
    if text.count('"') % 2:
        layout.check_quotes(text, delimiter, file)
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
    return Cells(_unique_names(header), header, delimiter)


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
