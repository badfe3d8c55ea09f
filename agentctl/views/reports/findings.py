"""All that `compare` has found, in each of its formats: the grids, and then the usual tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.text import Text

from agentctl.analysis.results.grids.findings import Findings
from agentctl.errors import InputError
from agentctl.views.charts import comparison_figure, grid_figure
from agentctl.views.reports import comparison, comparison_documents, grid_tables
from agentctl.views.reports import comparison_markup as markup
from agentctl.views.terminal import stdout, visible


def grid_notes(found: Findings) -> list[str]:
    """Returns what is to be said of the grids, or of those that are not shown."""
    remarks = grid_tables.notes(found.grids)
    if found.hides_final_scores:
        remarks.append("--by none compares the trainings' final evaluations.")
    own = replace(found.comparison, left_out=found.grids.left_out if found.grids.tables else {})
    return [*remarks, *filter(None, [comparison.left_out(own)])]


def notes(found: Findings) -> list[str]:
    return [*grid_notes(found), *comparison.notes(found.comparison)]


def require_tables(found: Findings) -> None:
    if not found.grids.tables:
        comparison.require_tables(found.comparison)


def print_findings(found: Findings) -> None:
    console = stdout()
    for index, table in enumerate(found.grids.tables):
        if index:
            console.print()
        title, detail = grid_tables.heading(table)
        console.print(Text(visible(title), "bold"), Text(visible(detail), "dim"), sep="\n")
        comparison.print_text_table(grid_tables.text_table(table))
        grid_figure.print_figure(found.grids, table)
    if found.grids.tables and found.comparison.tables:
        console.print()
    comparison.print_comparison(found.comparison, grid_notes(found))


def document(found: Findings) -> dict[str, Any]:
    left_out = {**found.comparison.left_out, **found.grids.left_out}
    usual = comparison_documents.comparison_document(replace(found.comparison, left_out=left_out))
    return usual | {"grid": list(grid_tables.documents(found.grids)), "notes": notes(found)}


def csv_table(found: Findings) -> tuple[list[str], list[dict[str, Any]]]:
    if found.grids.tables:
        _refuse_mixture(found, "CSV")
        return grid_tables.csv_table(found.grids)
    return comparison_documents.csv_table(found.comparison)


def save_figure(found: Findings, file: Path) -> None:
    if found.grids.tables:
        _refuse_mixture(found, "figure")
        grid_figure.save_figure(found.grids, file)
    else:
        comparison_figure.save_comparison(found.comparison, file)


def markdown(found: Findings) -> str:
    blocks = []
    for table in found.grids.tables:
        blocks += [markup.markdown_heading(*grid_tables.heading(table))]
        blocks += markup.markdown_table(grid_tables.text_table(table))
    blocks += [markup.markdown(found.comparison), *map(markup.markdown_text, grid_notes(found))]
    return "\n\n".join(filter(None, blocks))


def latex(found: Findings) -> str:
    floats = []
    for table in found.grids.tables:
        title, detail = grid_tables.heading(table)
        # A page cannot scroll, so the table is turned if it then needs fewer parts.
        ways = (grid_tables.text_table(table, is_turned=turn) for turn in (False, True))
        for part in min(map(markup.split_to_fit, ways), key=len):
            floats.append(markup.latex_table(part, f"{part.caption}. {title}: {detail}."))
    return markup.latex(found.comparison, floats, grid_notes(found))


def _refuse_mixture(found: Findings, what: str) -> None:
    """Raises if some rows have no place in a grid, and so would be dropped unseen."""
    if rows := [row.label for table in found.comparison.tables for row in table.rows]:
        raise InputError(
            f"One {what} holds either a grid or final scores, and {rows[0]} is not scored over "
            "this grid. Name only those that are, or add --by none."
        )
