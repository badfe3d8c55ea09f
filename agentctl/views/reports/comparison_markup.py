"""A comparison as Markdown and as LaTeX."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentctl.analysis.results.comparison import Comparison
from agentctl.views.reports.comparison import in_parts, notes
from agentctl.views.reports.comparison_tables import (
    TextTable,
    headings,
    settings_text,
    table_name,
    text_tables,
)
from agentctl.views.tables import Column
from agentctl.views.terminal import visible

# Columns that a narrow terminal drops sooner than these are left out of a paper's table.
MAX_DROP_ORDER_IN_LATEX = 2
# In characters of half an em: the line of a plain article, and the space between two columns.
LINE_LENGTH, GAP, MIN_LABEL_LENGTH = 66, 2.4, 14
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # Bare, these would be read as an argument of the `\\` before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "…": r"\ldots{}",
        "–": r"\textendash{}",
    }
)


def markdown(comparison: Comparison) -> str:
    blocks = []
    for table in comparison.tables:
        if name := table_name(comparison, table):
            blocks.append(f"**{name}**")
        blocks += [markdown_heading(title, more) for title, more in headings(table)]
        for text in text_tables(table):
            if text.kind == "aggregate" and any(row.settings for row in table.rows):
                pairs = zip(text.rows, table.ranked, strict=True)
                rows = [[*own, settings_text(row)] for own, row in pairs]
                columns = [*text.columns, Column("settings that differ")]
                text = replace(text, columns=columns, rows=rows)
            blocks += markdown_table(text)
    return "\n\n".join([*blocks, *map(markdown_text, notes(comparison))])


def markdown_heading(title: str, detail: str) -> str:
    return f"**{markdown_text(title)}**: {markdown_text(detail)}"


def markdown_table(text: TextTable) -> list[str]:
    """Returns two blocks: the caption, and the table."""
    headers = [column.header for column in text.columns]
    rules = ["---:" if column.right else "---" for column in text.columns]
    head, *body = (list(map(markdown_text, line)) for line in (headers, *text.rows))
    lines = (f"| {' | '.join(line)} |" for line in (head, rules, *body))
    return [f"{markdown_text(text.caption)}:", "\n".join(lines)]


def latex(comparison: Comparison, first: Sequence[str] = (), remarks: Sequence[str] = ()) -> str:
    """Returns a float for each table, after any that come `first`, and the notes as comments."""
    floats = list(first)
    for table in comparison.tables:
        name = table_name(comparison, table)
        for text in text_tables(table):
            caption = f"{text.caption}."
            if text.kind == "aggregate" or name:
                caption += "".join(f" {title}: {more}." for title, more in headings(table))
            floats.append(f"% {name}\n" * bool(name) + latex_table(text, caption))
    said = [*remarks, *notes(comparison)]
    comments = [r"These tables need \usepackage{booktabs}.", *map(visible, said)]
    return "\n\n".join(["\n".join(f"% {text}" for text in comments), *floats])


def split_to_fit(text: TextTable) -> list[TextTable]:
    """Returns the table in parts that fit a page's width."""
    label = min(max(len(text.columns[0].header), *(len(r[0]) for r in text.rows)), MIN_LABEL_LENGTH)
    return in_parts(text, LINE_LENGTH - label, GAP, lambda column: len(column.header))


def latex_table(text: TextTable, caption: str) -> str:
    return "\n".join(_latex_lines(text, caption))


def _latex_lines(text: TextTable, caption: str) -> Iterator[str]:
    kept = [i for i, c in enumerate(text.columns) if c.drop_order <= MAX_DROP_ORDER_IN_LATEX]
    columns = [text.columns[index] for index in kept]
    yield r"\begin{table}"
    yield r"  \centering"
    yield rf"  \caption{{{_latex(caption)}}}"
    yield r"  \smallskip"
    yield rf"  \begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}"
    yield r"    \toprule"
    # An env's remark goes beneath its name, or three envs would be wider than a page.
    names, _, remarks = zip(*(column.header.partition(" (") for column in columns), strict=True)
    for line in (names, [remark and f"({remark}" for remark in remarks]):
        if any(line):
            yield rf"    {' & '.join(map(_latex, line))} \\"
    yield r"    \midrule"
    widths = (
        max(len(n), len(r), *(len(row[i]) for row in text.rows))
        for i, n, r in zip(kept, names, remarks, strict=True)
    )
    room = max(LINE_LENGTH - sum(width + GAP for width in list(widths)[1:]), MIN_LABEL_LENGTH)
    room = max(room, *(len(word) + 1 for row in text.rows for word in row[0].split()))
    for row in text.rows:
        label, *figures = (_latex(row[index]) for index in kept)
        if len(row[0]) > room:
            label = rf"\parbox[t]{{{room / 2:g}em}}{{\raggedright {label}\strut}}"
        yield rf"    {' & '.join([label, *figures])} \\"
    yield r"    \bottomrule"
    yield r"  \end{tabular}"
    yield r"\end{table}"


def _latex(text: str) -> str:
    """The text as LaTeX prints it, with true minus signs and no ligature of hyphens."""
    escaped = re.sub(r"-(?=-)", "-{}", visible(text).translate(_LATEX))
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", escaped)


def markdown_text(text: str) -> str:
    """The text with Markdown's special characters escaped.

    An underscore inside a word has no meaning in Markdown, and is common in settings.
    """
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", visible(text))
