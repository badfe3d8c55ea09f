"""A table gives the same columns however it was saved, or a message that names the cause."""

import datetime
import os
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import duckdb
import numpy as np
import pytest
from sample_tables import write_csv

from agentctl.agents.errors import SpecError
from agentctl.agents.table_summary.loading import files
from agentctl.agents.table_summary.loading.columns import Notation, read_columns

ROWS = 60
DAYS = [datetime.date(2023, 1, 1) + datetime.timedelta(5 * index) for index in range(ROWS)]
PRICES = [None if index % 7 == 3 else index * 131.25 - 900 for index in range(ROWS)]
TOWNS = [("Köln", 'a "b", c', "Besançon;x")[index % 3] for index in range(ROWS)]


def columns(price="{}", day="%Y-%m-%d", missing="", marks=".,"):
    swap = str.maketrans(".,", marks)
    return {
        "price €": [
            missing if each is None else price.format(each).translate(swap) for each in PRICES
        ],
        "town": TOWNS,
        "day": [each.strftime(day) for each in DAYS],
    }


def edited(change, **dialect):
    def write(file):
        write_csv(file, columns(), **dialect)
        file.write_bytes(change(file.read_bytes().decode()).encode())

    return write


def as_parquet(file):
    clean = write_csv(Path("clean.csv"), columns())
    duckdb.read_csv(str(clean)).write_parquet("clean.parquet")
    Path("clean.parquet").rename(file)


FORMS = {
    "clean": lambda file: write_csv(file, columns()),
    "tabs": lambda file: write_csv(file, columns(), delimiter="\t"),
    "german": lambda file: write_csv(
        file, columns("{:,.2f}", "%d.%m.%Y", marks=",."), "cp1252", delimiter=";"
    ),
    "quoted decimal commas": lambda file: write_csv(file, columns(marks=",.")),
    "american": lambda file: write_csv(file, columns("${:,.2f}", "%m/%d/%y", "N/A"), "utf-8-sig"),
    "month names": lambda file: write_csv(file, columns(day="%d %b %Y", missing=" NULL ")),
    "utf-16": lambda file: write_csv(file, columns(missing="#DIV/0!"), "utf-16", delimiter="\t"),
    "title": edited(lambda text: f"Prices, by town\r\nas of May\r\n\r\n{text}"),
    "padded title": edited(lambda text: f"Prices;;\r\n;;\r\n{text};;\r\n", delimiter=";"),
    "sep line": edited(lambda text: f"sep=;\r\n{text}", delimiter=";"),
    "empty rows": edited(lambda text: text.replace("\r\n", "\r\n\r\n,,\n")),
    "trailing minus": edited(lambda text: re.sub(r"(?m)^-([\d.]+)", r"\1-", text)),
    "brackets": edited(lambda text: re.sub(r"(?m)^-([\d.]+)", r"(\1)", text)),
    "old mac": edited(lambda text: text.replace("\r\n", "\r")),
    "decomposed accents": edited(lambda text: unicodedata.normalize("NFD", text)),
    "parquet": as_parquet,
    "spaces around quotes": lambda file: file.write_text(
        "\n".join(
            " ,  ".join('"{}"'.format(cell.replace('"', '""')) for cell in row)
            for row in [columns(), *zip(*columns().values(), strict=True)]
        ),
        "utf-8",
    ),
}


def read(file, **notation):
    return read_columns(file, None, (), Notation(**notation))[0]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_true_values(form):
    FORMS[form](file := Path("it's [a]*.data"))
    price, town, day = read(file)
    assert [(c.name, c.kind) for c in (price, town, day)] == [
        ("price €", "number"),
        ("town", "category"),
        ("day", "date"),
    ]
    np.testing.assert_array_equal(price.values, np.array(PRICES, float))
    assert [town.levels[int(code)] for code in town.values] == TOWNS
    assert day.values.tolist() == [(each - datetime.date(1970, 1, 1)).days * 86400 for each in DAYS]


def test_what_can_be_read_two_ways_is_asked_and_not_guessed():
    file = write_csv(Path("a.csv"), {"mass": ["3,750", "4,100"], "n": [1, 2]}, delimiter=";")
    with pytest.raises(SpecError, match=r"mass, '3,750'.*--decimal"):
        read(file)
    assert [read(file, decimal=mark)[0].values[0] for mark in ",."] == [3.75, 3750]

    file = write_csv(Path("b.csv"), {"day": ["01/02/1970", "03/02/1970"], "n": [1, 2]})
    with pytest.raises(SpecError, match=r"day.*01/02/1970.*--dates"):
        read(file)
    assert [read(file, dates=order)[0].values[0] / 86400 for order in ("dmy", "mdy")] == [31, 1]

    file = write_csv(Path("c.csv"), {"age": [*range(40), "unknown"], "n": range(41)})
    with pytest.raises(SpecError, match=r"age holds numbers, but also 'unknown'"):
        read(file)
    assert np.isnan(read(file, missing=("Unknown",))[0].values[-1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n", "20 rows or more, and table.csv has 0"),
        (b"a,b\n1,2\n3,4\n", "table.csv has 2."),
        (b"a,b\n" + b"1,x\n" * 50, "a is constant"),
        (b"1.5,2\n" * 50, "column names"),
        (b"a,b\n" + b"1,2\n" * 50 + b"7,2,3\n", "more cells than the header"),
        (b'a,b\n1,"2\n3,4\n', "Line 2 of table.csv opens a quote"),
        (b"PK\x03\x04....", "Save the table as CSV"),
        (b"PAR1 cut short", "Cannot read"),
        (bytes(range(256)) * 9, "not text"),
        (
            b",".join(b"c%d" % i for i in range(41))
            + (b"\n1" + b",1" * 40 + b"\n2" + b",2" * 40) * 15,
            "at most 40",
        ),
        (None, "No such file"),
        ("a,b\n1,2".encode("utf-16")[:-1], "not text"),
    ],
    ids=range(13),
)
def test_a_useless_table_is_refused(cli, content, message):
    if content is not None:
        Path("table.csv").write_bytes(content)
    assert message in cli.refusal("summarize", "table.csv")


def test_a_file_past_the_limit_is_refused_unread(cli):
    with Path("huge.csv").open("wb") as stream:
        stream.truncate(files.MAX_FILE_BYTES + 1)
    assert "the limit is" in cli.refusal("summarize", "huge.csv")


def test_a_space_before_a_quote_shifts_no_column():
    Path("t.csv").write_text('"a", "b, c", "d"\n1, "x, "" y", 5\n2,\t" z ,"" ", 6\n')
    a, b, d = read(Path("t.csv"))
    assert (a.name, b.name, d.name) == ("a", "b, c", "d")
    assert (b.levels, d.values.tolist()) == (['x, " y', 'z ,"'], [5, 6])


@pytest.mark.parametrize("levels", [["✓", "✗"], ["20°C", "5°C"], ["é", "ü"], ["가", "한"]])
def test_valid_utf_8_is_never_taken_for_another_encoding(levels):
    file = write_csv(Path("t.csv"), {"n": range(60), "mark": levels * 30})
    assert read(file)[1].levels == levels


def test_a_time_with_an_offset_is_the_moment_that_it_names():
    times = ["1970-01-01 02:00:00+02", "1970-01-01T00:00:01Z", "1969-12-31 19:00:02 -0500"]
    times += ["1970-01-01 00:00:03", "1970-01-01 01:00:04 Europe/Berlin"]
    file = write_csv(Path("t.csv"), {"at": times, "n": range(5)})
    assert read(file)[0].values.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.process
def test_the_machines_time_zone_and_locale_change_nothing():
    # The second is in the hour that New York has twice.
    moments = [1_700_000_000, 1_699_164_000, 1_690_000_000]
    rows = f"SELECT to_timestamp(n) AS at, 'é' || n AS name FROM unnest({moments}) AS t(n)"
    duckdb.sql(rows).write_parquet("t.parquet")
    script = (
        "import pathlib; from agentctl.agents.table_summary.loading.columns import *;"
        "(at, _), _ = read_columns(pathlib.Path('t.parquet'), None, (), Notation());"
        "print(at.values.astype(int).tolist())"
    )
    elsewhere = os.environ | {"TZ": "America/New_York", "LC_ALL": "th_TH.UTF-8"}
    done = subprocess.run([sys.executable, "-c", script], env=elsewhere, capture_output=True)
    assert done.stdout.decode().strip() == str(moments), done.stderr
