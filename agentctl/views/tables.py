"""Tables that fit the terminal without ever cutting a number or an id."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from agentctl.views.terminal import visible

Cell = str | Text
GAP = 2
# Where a line may end, from the best place to the worst.
_BREAKS = (r"(?<=  )(?! )", r"(?<= )(?! )", r"(?<=/)", r"(?<=[_.,=:-])")


@dataclass(frozen=True)
class Column:
    header: str
    right: bool = False
    # When the table is too wide, text is first cut down to this width ...
    shrink_to: int | None = None
    # ... and then columns go, the highest of these numbers first.
    drop_order: int = 0
    # Text that would be cut goes on in the next line instead.
    fold: bool = False
    # Then only the header may shrink.
    is_number: bool = False


def print_table(
    console: Console, columns: Sequence[Column], rows: Iterable[Sequence[Cell]]
) -> None:
    """Prints a table that fits the console. Columns with nothing in them are left out."""
    cells = [[_as_text(cell) for cell in row] for row in rows]
    natural = {
        index: max(cell_len(visible(column.header)), *(row[index].cell_len for row in cells))
        for index, column in enumerate(columns)
        if any(row[index].plain for row in cells)
    }
    least = {
        index: max(column.shrink_to, *(row[index].cell_len for row in cells if column.is_number), 0)
        for index, column in enumerate(columns)
        if column.shrink_to
    }
    widths = _fit(columns, natural, least, console.width)
    columns = list(columns)
    for index in (i for i, width in widths.items() if width < natural[i] and not columns[i].fold):
        if short := _shortened({row[index].plain for row in cells}, widths[index]):
            for row in cells:
                row[index] = Text(short[row[index].plain], row[index].style)
        else:
            columns[index] = replace(columns[index], fold=True)
    headers = [Text(visible(column.header), "bold") for column in columns]
    width = sum(widths.values()) + GAP * (len(widths) - 1)
    rule = [Segment(("-" if console.options.ascii_only else "─") * width), Segment.line()]
    head, *body = (_lines(console, columns, widths, row) for row in (headers, *cells))
    console.print(Segments(chain(head, rule, *body)), end="", crop=False)


def _lines(
    console: Console, columns: Sequence[Column], widths: dict[int, int], row: Sequence[Text]
) -> Iterator[Segment]:
    """One row's lines, laid out by hand. Rich's own tables take two seconds for a thousand rows."""
    cell_lines = {index: [row[index]] for index in widths}
    for index, width in widths.items():
        if row[index].cell_len > width and columns[index].fold:
            cell_lines[index] = list(row[index].divide(_breaks(row[index].plain, width)))
            for line in cell_lines[index]:
                line.rstrip()
        elif row[index].cell_len > width:
            cell_lines[index] = [row[index].copy()]
            cell_lines[index][0].truncate(width, overflow="ellipsis")
    for level in range(max(map(len, cell_lines.values()), default=0)):
        # Spaces are written only once text follows them.
        padding = 0
        for index, width in widths.items():
            text = cell_lines[index][level] if level < len(cell_lines[index]) else Text()
            spare = width - text.cell_len
            before = spare if columns[index].right else 0
            if text.plain:
                yield Segment(" " * (padding + before))
                if text.spans:
                    yield from text.render(console)
                else:
                    yield Segment(text.plain, console.get_style(text.style) if text.style else None)
                padding = -before
            padding += spare + GAP
        yield Segment.line()


def print_facts(console: Console, facts: Iterable[tuple[str, Cell]]) -> None:
    print_trimmed(console, facts_grid(facts))


def facts_grid(facts: Iterable[tuple[str, Cell]]) -> Table:
    """Labels and their values. Facts with no value are left out."""
    grid = Table.grid(padding=(0, GAP))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in facts:
        if value:
            grid.add_row(_as_text(label), _as_text(value))
    return grid


def print_trimmed(console: Console, table: RenderableType) -> None:
    """Prints a table without spaces at the ends of its lines.

    Rich pads each line to the table's width, which would end up in files and clipboards.
    """
    segments = []
    for line in console.render_lines(table, pad=False):
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
        segments += [*line, Segment.line()]
    console.print(Segments(segments), end="")


def _as_text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text(visible(cell))


def folded(text: str, width: int) -> list[str]:
    edges = [0, *_breaks(text, width), len(text)]
    return [text[start:end].rstrip() for start, end in pairwise(edges)]


def _breaks(text: str, width: int) -> list[int]:
    """Where each further line begins: after a space or a slash, and only else within a name."""
    breaks, line, position = [], "", 0
    for piece in _pieces(text, width, _BREAKS):
        if line and cell_len((line + piece).rstrip()) > width:
            breaks.append(position)
            line = ""
        line, position = line + piece, position + len(piece)
    return breaks


def _pieces(text: str, width: int, breaks: Sequence[str]) -> Iterator[str]:
    for piece in filter(None, re.split(breaks[0], text)) if breaks else text:
        fits = not breaks or cell_len(piece.rstrip()) <= width
        yield from [piece] if fits else _pieces(piece, width, breaks[1:])


def _shortened(texts: set[str], width: int) -> dict[str, str] | None:
    """The texts without their ends, or else their middles or starts, if they then still differ."""
    for tail in (0, (width - 1) // 2, width - 1):
        short = {text: _cut(text, width, tail) for text in texts}
        if len(set(short.values())) == len(texts):
            return short
    return None


def _cut(text: str, width: int, tail: int) -> str:
    if cell_len(text) <= width:
        return text
    start, end = set_cell_size(text, width - 1 - tail), set_cell_size(text[::-1], tail)[::-1]
    return f"{start.rstrip()}…{end.lstrip()}"


def _fit(
    columns: Sequence[Column], natural: dict[int, int], least: dict[int, int], available: int
) -> dict[int, int]:
    def spare(widths: dict[int, int]) -> int:
        return available - sum(widths.values()) - GAP * (len(widths) - 1)

    widths = {i: min(width, least.get(i, width)) for i, width in natural.items()}
    for index in sorted(widths, key=lambda i: -columns[i].drop_order):
        if spare(widths) < 0 and columns[index].drop_order:
            del widths[index]
    # What is left goes to the shrunk columns in turn, so that one long name cannot take it all.
    while spare(widths) > 0 and (cut := [i for i in widths if widths[i] < natural[i]]):
        widths[min(cut, key=widths.__getitem__)] += 1
    return widths
