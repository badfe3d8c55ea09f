"""A run whose table the first reader has read still finds that table unchanged."""

from pathlib import Path

import pytest

from agentctl.agents.specs.stored import identifier
from agentctl.agents.table_summary.env import TableSummary

ROWS = [(n % 7, n * 3 % 11, "✓✗"[n % 2], f"2024-03-{n % 28 + 1:02} 10:00:00+02") for n in range(60)]
# Each table with the hash of the facts that agentctl 0.1 stored for it.
TABLES = {
    "garbled": (
        "a,b,mark\n" + "".join(f"{a},{b},{mark}\n" for a, b, mark, _ in ROWS),
        "25946e993833",
    ),
    "total": (
        "k,a,b\n" + "".join(f"x,{a},{b}\n" for a, b, *_ in ROWS) + "Total,174,298\n",
        "2a355dd9a675",
    ),
    "fence": (
        "```\nk,a\n" + "".join(f"v{b % 3},{a}\n" for a, b, *_ in ROWS) + "```\n",
        "1fc8262057a7",
    ),
    "quotes": (
        '"a", "b, c"\n' + "".join(f"{a}, {b}, {a % 2}\n" for a, b, *_ in ROWS),
        "8b165ee40996",
    ),
    "offsets": ("a,at\n" + "".join(f"{a},{at}\n" for a, *_, at in ROWS), "e02777d17300"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_the_legacy_reader_gives_the_facts_that_were_stored(name):
    text, stored = TABLES[name]
    Path("t.csv").write_text(text, "utf-8")
    assert identifier(TableSummary("t.csv", legacy_reader=True).data_facts())[:12] == stored
