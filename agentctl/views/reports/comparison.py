"""A comparison in the terminal, and the notes that go with it in any format."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len
from rich.text import Text

from agentctl.agents.specs.objectives import MEAN_REWARD
from agentctl.analysis.grouping.trials import is_trial
from agentctl.analysis.objectives import reducer_note
from agentctl.analysis.results.comparison import Comparison, ComparisonTable
from agentctl.errors import InputError
from agentctl.runs.specs import evaluation_spec
from agentctl.store.types import short_id
from agentctl.views.reports import comparison_tables as tables
from agentctl.views.reports.comparison_tables import TextTable
from agentctl.views.tables import GAP, Column, print_table
from agentctl.views.terminal import stdout, visible

MAX_MATRIX_ROWS = 6


def notes(comparison: Comparison) -> list[str]:
    rows = [row for table in comparison.tables for row in table.rows]
    fewest = {min(map(len, row.cells)) for row in rows if not row.is_baseline}
    remarks = []
    if 1 in fewest:
        remarks.append(
            "One seed gives no interval: it cannot show how much training varies. Use --seeds 5."
        )
    if fewest & {2, 3, 4}:
        remarks.append("With fewer than 5 seeds, an interval is usually too narrow.")
    if any(is_trial(row.run) for row in rows):
        remarks.append(
            "These include trials, which stand for a search until its winner has a score. "
            "The best of them owes something to luck."
        )
    remarks += filter(None, [parents_note(comparison)])
    if len(comparison.tables) > 1:
        what = "rewards" if comparison.tables[0].objective.key == MEAN_REWARD else "scores"
        remarks.append(f"The tables differ in env or protocol, so their {what} do not compare.")
        remarks += filter(None, [_scoring_alike(comparison)])
    for table in comparison.tables:
        name = tables.table_name(comparison, table)
        remarks += [
            f"{name and name + ', '}{run.env}: {comparison.code_notes[run.id]}"
            for run in table.examples
            if run.id in comparison.code_notes
        ]
        shown = (score.evaluation for row in table.rows for cell in row.cells for score in cell)
        remarks += filter(None, [reducer_note(shown, table.objective)])
    remarks += comparison.copy_notes
    remarks += comparison.curve_notes
    if comparison.left_out:
        remarks.append(left_out(comparison))
    return remarks


def _scoring_alike(comparison: Comparison) -> str:
    """The command that puts all rows in one table, where a curriculum's calls keep them apart."""
    specs = [evaluation_spec(run) for table in comparison.tables for run in table.examples]
    envs = [spec.environment.as_named for spec in specs if spec]
    is_one_env = len(envs) == len(comparison.tables) and len({env.id for env in envs}) == 1
    if not is_one_env or len({env.calls for env in envs}) == 1:
        return ""
    # Beside a call that overwrites it, an argument would be refused.
    target = min(envs, key=lambda env: (bool(env.calls), len(env.args)))
    flags = [("--env-call", text) for text in target.calls or ["none"]]
    if any(repr(env.args) != repr(target.args) for env in envs):
        pairs = [f"{key}={value!r}" for key, value in target.args.items()]
        flags += [("--env-arg", text) for text in ("none", *pairs)]
    if any(env.wrappers != target.wrappers for env in envs):
        flags += [("--wrapper", text) for text in target.wrappers or ["none"]]
    name = tables.table_name(comparison, comparison.tables[envs.index(target)])
    words = shlex.join(word for flag in flags for word in flag)
    return (
        f"To score the others on the env of {name}, run this for each, and compare the "
        f"evaluations: agentctl eval --from RUN {words}"
    )


def parents_note(comparison: Comparison) -> str:
    labels = {row.label: None for table in comparison.tables for row in table.rows if row.parents}
    if not labels:
        return ""
    whose = "Seeds" if len(labels) > MAX_MATRIX_ROWS else f"The seeds of {'; '.join(labels)}"
    return f"{whose} started from the same weights, so their figures hold for that start alone."


def left_out(comparison: Comparison) -> str:
    parts = []
    for reason, count in Counter(comparison.left_out.values()).items():
        ids = [short_id(run) for run, why in comparison.left_out.items() if why == reason]
        shown = [*ids[:3], "…"] if count > 3 else ids
        parts.append(f"{count:,} {reason} ({', '.join(shown)})")
    return f"Left out: {'; '.join(parts)}." if parts else ""


def require_tables(comparison: Comparison) -> None:
    if not comparison.tables:
        message = f"There is no finished evaluation to compare. {left_out(comparison)}"
        raise InputError(message.strip())


def print_comparison(comparison: Comparison, more_notes: Sequence[str] = ()) -> None:
    console = stdout()
    for index, table in enumerate(comparison.tables):
        if index:
            console.print()
        if name := tables.table_name(comparison, table):
            console.print(Text(name, "bold"))
        for title, detail in tables.headings(table):
            console.print(Text(visible(title), "bold"), Text(visible(detail), "dim"), sep="\n")
        for text in [*tables.text_tables(table), *_details(table)]:
            print_text_table(text)
    if remarks := [*notes(comparison), *more_notes]:
        console.print(Text("\n" + "\n".join(map(visible, remarks)), "dim"))


def print_text_table(text: TextTable) -> None:
    console = stdout()
    console.print(Text(f"\n{visible(text.caption)}", "bold"))
    room = console.width - tables.MIN_LABEL_WIDTH
    for part in in_parts(text, room, GAP, lambda column: column.shrink_to or 0):
        print_table(console, part.columns, part.rows)


def _details(table: ComparisonTable) -> Iterator[TextTable]:
    rows = table.ranked
    # A sweep's labels may have said it all.
    if any(row.settings.keys() - row.variation.keys() for row in rows):
        columns = [tables.LABEL, Column("values", shrink_to=30, fold=True)]
        lines = [[row.label, tables.settings_text(row)] for row in rows]
        yield TextTable("settings", "Settings that differ", columns, lines)
    if 2 < len(rows) <= MAX_MATRIX_ROWS and any(tables.chance(a, b) for a in rows for b in rows):
        columns = [tables.LABEL, *(Column(f"{n + 1}.", right=True) for n in range(len(rows)))]
        lines = [
            [f"{number}. {row.label}", *(tables.chance(row, other) for other in rows)]
            for number, row in enumerate(rows, start=1)
        ]
        caption = "Chance that a seed of the row beats one of the column"
        yield TextTable("chances", caption, columns, lines)


def in_parts(
    text: TextTable, room: float, gap: float, header_width: Callable[[Column], int]
) -> list[TextTable]:
    """Returns the labels with as many columns as fit the room beside them, until all are shown."""
    sets, left = [[0]], room
    for index, column in enumerate(text.columns[1:], start=1):
        width = gap + max(header_width(column), *(cell_len(row[index]) for row in text.rows))
        if column.is_number and width > left and len(sets[-1]) > 1:
            sets, left = [*sets, [0]], room
        sets[-1].append(index)
        left -= width
    return [
        replace(
            text,
            columns=[text.columns[index] for index in indices],
            rows=[[row[index] for index in indices] for row in text.rows],
        )
        for indices in sets
    ]
