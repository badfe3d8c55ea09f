"""Drops the rows that are no data: rules, comments, repeats of the header, footers and totals."""

import re
from collections.abc import Sequence

from agentctl.agents.errors import listed
from agentctl.agents.table_summary.loading.files import Cells, Database
from agentctl.agents.table_summary.loading.rows import Row, Rows
from agentctl.agents.table_summary.loading.totals import find_leading_total, find_totals

ROWS_NAMED = 3
# For DuckDB's regular expressions.
_RULE = r"[-=_+:|*~─━═┼ ]{3,}"
_COMMENT = r"(#|//) .*"
_REMARK = r"(?is)[#*(\[©†].*\pL.*|.*\pL:( .*)?|\d[\d,.]* (row|record).*|end|\pL\S*( \S+){2,}"


def drop_stray_rows(database: Database, cells: Cells) -> list[str]:
    """Drops them from the cleaned table `cells`, and returns a note if there were any."""
    rows = Rows(database, len(cells.names))
    dropped = rows.drop([*_rules(rows), *_comments(rows), *_headers(rows, cells.header)])
    dropped |= rows.drop(_footers(rows))
    dropped |= rows.drop(find_totals(rows))
    dropped |= rows.drop(find_leading_total(rows))
    if not dropped:
        return []
    # Numbers the rows anew, since columns are sampled by position.
    database.execute("CREATE OR REPLACE TABLE cells AS FROM cells")
    named = listed((repr(dropped[position][:40]) for position in sorted(dropped)), ROWS_NAMED)
    if len(dropped) == 1:
        return [f"Skipped a row that is not data: {named}."]
    return [f"Skipped {len(dropped):,} rows that are not data: {named}."]


def _rules(rows: Rows) -> list[Row]:
    found = rows.where(f"regexp_full_match(coalesce({', '.join(rows.ids)}), ?)", _RULE)
    return [row for row in found if not re.search(r"[^\W_]", "".join(row.cells.values()))]


def _comments(rows: Rows) -> list[Row]:
    found = rows.where("regexp_full_match(c0, ?)", _COMMENT)
    # If a full row starts so, that is how the column's values look.
    return found if all(len(row.cells) < len(rows.ids) for row in found) else []


def _headers(rows: Rows, header: Sequence[str]) -> list[Row]:
    """Repeats of the header, as in files that were joined. Each may bring a byte-order mark."""
    names = {f"c{index}": name.strip() for index, name in enumerate(header) if name.strip()}
    if len(names) < 2:
        return []
    matches = [f"{cell} IN (${n}, chr(65279) || ${n})" for n, cell in enumerate(names, start=1)]
    found = rows.where(" AND ".join(matches), *names.values())
    # Columns named 0, 1 and 2 can hold those values too.
    is_only_there = found and rows.count(" OR ".join(matches), *names.values()) == len(found)
    return found if is_only_there else []


def _footers(rows: Rows) -> list[Row]:
    """Last rows of few cells that start with a remark, in a column that holds no such text."""
    found = []
    for row in rows.last():
        if len(row.cells) > max(len(rows.ids) / 2, 1):
            break
        found.append(row)
    if not found:
        return []
    is_remark = f"regexp_full_match(coalesce({', '.join(rows.ids)}), ?)"
    if rows.count(f"rowid < ? AND {is_remark}", found[-1].position, _REMARK):
        return []
    return rows.where(f"rowid >= ? AND {is_remark}", found[-1].position, _REMARK)
