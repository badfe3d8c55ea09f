"""Rows that are not data are skipped with a note, and rows that only look so are kept."""

from pathlib import Path

import pytest

from agentctl.agents.table_summary.loading.columns import Notation, read_columns

HEADER = "firm,town,price,count\n"
ROWS = [f"{'abc'[n % 3]},{'xy'[n % 2]},{n * 1.25},{n % 7 + 1}\n" for n in range(1, 41)]
TOP, BOTTOM = HEADER + "".join(ROWS[:20]), "".join(ROWS[20:])
CLEAN = TOP + BOTTOM


def barred(text):
    return "".join(f"| {line.replace(',', ' | ')} |\n" for line in text.splitlines())


def read(text):
    Path("t.csv").write_text(text, "utf-8")
    columns, notes = read_columns(Path("t.csv"), None, (), Notation())
    return {c.name: (c.values.tolist(), c.levels) for c in columns if "column" not in c.name}, notes


STRAY = {
    "total": (CLEAN + "Total,,1025,160\n", "a row that is not data: 'Total'."),
    "stale total": (CLEAN + "Grand Total:,,999.5,3\n", "'Grand Total:'"),
    "full total": (CLEAN + "all,TOTAL,1025,160\n", "'all'"),
    "total on top": (HEADER + "Total,,1025,160\n" + "".join(ROWS), "'Total'"),
    "total without a label": (CLEAN + ",,1025.0,160\n", "'1025.0'"),
    "german": ((CLEAN + "Summe,,1:025.00,160\n").translate(str.maketrans(",.:", ";,.")), "'Summe'"),
    "subtotals": (
        f"{TOP}a Total,,262.5,83\n{BOTTOM}b Total,,762.5,77\nTotal,,1025,160\n",
        "3 rows that are not data: 'a Total', 'b Total', 'Total'.",
    ),
    "statistics": (CLEAN + "Mean,,25.63,4\nMin,,1.25,1\nMax,,50,7\nCount,,40,40\n", "and 1 more"),
    "footer": (CLEAN + "Total,,1025,160\n\nSource: ours, 2024\n* provisional\n", "3 rows"),
    "row count": (CLEAN + "(40 rows)\n", "'(40 rows)'"),
    "comment": (f"{TOP}# second shift\n{BOTTOM}", "'# second shift'"),
    "joined files": (f"{TOP}\ufeff{HEADER}{BOTTOM}", "firm'"),
    "fence": (f"```csv\n{CLEAN}```\n", "code fence"),
    "fence in a chat": (f'Well, here, it, is:\n~~~\n{CLEAN}~~~\nA, b, c, d, e, 5".', "code fence"),
    "end of a fence": (f"{CLEAN}```\n", "code fence"),
    "markdown table": (barred(HEADER + ":--,---,--:,:-:\n" + "".join(ROWS)), "':--'"),
}


@pytest.mark.parametrize("form", STRAY)
def test_the_table_is_the_clean_one(form):
    text, words = STRAY[form]
    table, (note,) = read(text)
    assert (table, []) == read(CLEAN)
    assert words in note


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (CLEAN + "Total,x,17.5,3\n", 41),
        (f"{TOP}Total,,17.5,3\n{BOTTOM}", 41),
        (f"{TOP}a,,2,1\n{BOTTOM}Total,,17.5,3\n", 42),
        (CLEAN + "Max,x,50,7\n", 41),
        (CLEAN + ",,1000.25,150\n", 41),
        (CLEAN + "d,,,\n", 41),
        (f"{TOP}The Big Firm,x,1,1\n{BOTTOM}The Last Firm,,,\n", 42),
        (f'{TOP}"see\n```\ncode\n```\n",x,1,1\n{BOTTOM}', 41),
        (f"{TOP}# 1,x,1,1\n# 2,,,\n{BOTTOM}", 42),
        ("0,1\n0,1\n0,2\n1,1\n", 3),
    ],
    ids=range(10),
)
def test_data_that_looks_like_something_else_is_kept(text, rows):
    table, notes = read(text)
    assert ({len(values) for values, _ in table.values()}, notes) == ({rows}, [])
