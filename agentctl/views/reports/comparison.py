"""A comparison as tables for the terminal, as Markdown, and as documents."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from agentctl.agents.specs.literals import to_json_value
from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD
from agentctl.analysis.comparison import Comparison, ComparisonRow, ComparisonTable
from agentctl.analysis.objectives import reducer_note
from agentctl.runs.specs import group_spec
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.types import short_id
from agentctl.views import formats
from agentctl.views.tables import Column, print_facts, print_table
from agentctl.views.terminal import stdout, visible

CSV_COLUMNS = (
    *("table", "run", "name", "algo", "envs", "n", "mean", "median", "iqm", "ci_low", "ci_high"),
    *("beats_best", "training_step_count", "training_seconds", "settings", "scores"),
)
MAX_MATRIX_ROWS = 6
MAX_LABEL_LENGTH = 24
MAX_MATRIX_LABEL_LENGTH = 9
_COLUMNS = [
    Column("run", shrink_to=8),
    Column("seeds", right=True),
    Column("mean", right=True),
    Column("median", right=True, drop_order=1),
    Column("IQM", right=True),
    Column("95% interval", right=True),
    Column("reward", right=True, drop_order=2),
    Column("success", right=True),
    Column("beats 1st", right=True, drop_order=3),
    Column("steps", right=True, drop_order=4),
    Column("time", right=True, drop_order=5),
]
# The columns that only some tables have.
_OPTIONAL_HEADERS = ("reward", "success")


def csv_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """`CSV_COLUMNS`, and after them those that only some rows have."""
    optional = (SUCCESS_RATE, "metric", MEAN_REWARD)
    return [*CSV_COLUMNS, *(key for key in optional if any(key in row for row in rows))]


def comparison_document(comparison: Comparison) -> dict[str, Any]:
    left_out = [{"run": run, "reason": reason} for run, reason in comparison.left_out.items()]
    return {"rows": row_documents(comparison), "left_out": left_out, "notes": notes(comparison)}


def row_documents(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {
            "table": number,
            "run": row.run.id,
            "name": row.run.name,
            "algo": row.cells[0][0].evaluation.algo,
            "envs": [run.env for run in table.examples],
            "protocol_ids": [run.protocol_id for run in table.examples],
            "ranges": table.ranges,
            "n": len(row.scores),
            "scores": row.scores,
            "evaluations": [score.evaluation.id for cell in row.cells for score in cell],
            "mean": row.mean,
            "median": row.median,
            "iqm": row.iqm,
            "ci_low": row.interval[0] if row.interval else None,
            "ci_high": row.interval[1] if row.interval else None,
            "beats": row.beats,
            "beats_best": row.beats.get(best),
            "settings": to_json_value(dict(row.settings)),
            "training_step_count": row.training_steps,
            "training_seconds": row.training_seconds,
            **_optional_keys(row, table),
        }
        for number, table in enumerate(comparison.tables, start=1)
        for best in [_ranked(table)[0].run.id]
        for row in table.rows
    ]


def _optional_keys(row: ComparisonRow, table: ComparisonTable) -> dict[str, Any]:
    success = {} if row.success_rate is None else {SUCCESS_RATE: row.success_rate}
    if table.objective == BY_REWARD:
        return success
    return success | {
        "metric": table.objective.key,
        "lower_is_better": table.objective.lower_is_better,
        MEAN_REWARD: row.mean_reward,
    }


def notes(comparison: Comparison) -> list[str]:
    rows = [row for table in comparison.tables for row in table.rows]
    fewest = {min(map(len, row.cells)) for row in rows}
    remarks = []
    if 1 in fewest:
        remarks.append(
            "One seed gives no interval: it cannot show how much training varies. Use --seeds 5."
        )
    if fewest & {2, 3, 4}:
        remarks.append("With fewer than 5 seeds, an interval is usually too narrow.")
    if len(comparison.tables) > 1:
        what = "rewards" if comparison.tables[0].objective.key == MEAN_REWARD else "scores"
        remarks.append(f"The tables differ in env or protocol, so their {what} do not compare.")
    for number, table in enumerate(comparison.tables, start=1):
        remarks += [
            f"Table {number}, {run.env}: {comparison.code_notes[run.id]}"
            for run in table.examples
            if run.id in comparison.code_notes
        ]
        shown = (score.evaluation for row in table.rows for cell in row.cells for score in cell)
        remarks += filter(None, [reducer_note(shown, table.objective)])
    remarks += comparison.copy_notes
    if comparison.left_out:
        remarks.append(left_out(comparison))
    return remarks


def left_out(comparison: Comparison) -> str:
    parts = []
    for reason, count in Counter(comparison.left_out.values()).items():
        ids = [short_id(run) for run, why in comparison.left_out.items() if why == reason]
        shown = [*ids[:3], "…"] if count > 3 else ids
        parts.append(f"{count:,} {reason} ({', '.join(shown)})")
    return f"Left out: {'; '.join(parts)}." if parts else ""


def print_comparison(comparison: Comparison) -> None:
    console = stdout()
    for index, table in enumerate(comparison.tables):
        rows = _ranked(table)
        if index:
            console.print()
        for title, detail in _headings(table):
            console.print(Text(visible(title), "bold"), Text(visible(detail), "dim"), sep="\n")
        print_table(console, _COLUMNS, [_cells(row, rows[0], table) for row in rows])
        if any(row.settings for row in rows):
            console.print("\nSettings that differ", style="bold")
            print_facts(console, [(_label(row)[:MAX_LABEL_LENGTH], _settings(row)) for row in rows])
        if 2 < len(rows) <= MAX_MATRIX_ROWS:
            console.print("\nChance that a seed of the row beats one of the column", style="bold")
            columns = [
                Column(""),
                *(
                    Column(visible(_label(row)[:MAX_MATRIX_LABEL_LENGTH]), right=True)
                    for row in rows
                ),
            ]
            matrix = [
                [_label(row)[:MAX_MATRIX_LABEL_LENGTH], *(_chance(row, other) for other in rows)]
                for row in rows
            ]
            print_table(console, columns, matrix)
    if remarks := notes(comparison):
        console.print(Text("\n" + "\n".join(map(visible, remarks)), "dim"))


def print_markdown(comparison: Comparison) -> None:
    columns = [*_COLUMNS, Column("settings that differ")]
    headers = [column.header for column in columns]
    rules = ["---:" if column.right else "---" for column in columns]
    blocks = []
    for table in comparison.tables:
        rows = _ranked(table)
        blocks += [f"**{_escaped(title)}**: {_escaped(more)}" for title, more in _headings(table)]
        body = [list(map(_escaped, [*_cells(row, rows[0], table), _settings(row)])) for row in rows]
        shown = [
            index
            for index, header in enumerate(headers)
            if header not in _OPTIONAL_HEADERS or any(line[index] for line in body)
        ]
        lines = ([line[index] for index in shown] for line in (headers, rules, *body))
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    print("\n\n".join([*blocks, *map(_escaped, notes(comparison))]))


def _ranked(table: ComparisonTable) -> list[ComparisonRow]:
    return sorted(table.rows, key=lambda row: -table.objective.score(row.iqm))


def _headings(table: ComparisonTable) -> Iterator[tuple[str, str]]:
    for run in table.examples:
        scale = ""
        if ends := table.ranges.get(run.env or ""):
            scale = f"; {formats.reward(ends[0])} counts as 0, {formats.reward(ends[1])} as 1"
        order = "" if table.objective == BY_REWARD else f" {formats.ranked_by(table.objective)}"
        yield formats.env_recipe(run) + order, formats.protocol(run) + scale


def _cells(row: ComparisonRow, best: ComparisonRow, table: ComparisonTable) -> list[str]:
    key = table.objective.key

    def figure(value: float) -> str:
        if key == SUCCESS_RATE and len(row.cells) == 1:
            return formats.rate(value)
        return formats.reward(value, like=0.5 if len(row.cells) > 1 else best.iqm or None)

    return [
        _label(row),
        "+".join(str(len(cell)) for cell in row.cells),
        *map(figure, (row.mean, row.median, row.iqm)),
        " to ".join(map(figure, row.interval)) if row.interval else formats.ABSENT,
        "" if key == MEAN_REWARD or row.mean_reward is None else formats.reward(row.mean_reward),
        "" if key == SUCCESS_RATE or row.success_rate is None else formats.rate(row.success_rate),
        _chance(row, best),
        formats.compact(float(f"{row.training_steps:.3g}")),
        formats.duration(row.training_seconds),
    ]


def _label(row: ComparisonRow) -> str:
    """The row's name, or else its id.

    The name of a sweep's group is long, and only repeats its settings.
    """
    is_swept = group_spec(row.run).variation is not None
    return row.run.name if row.run.name and not is_swept else row.run.short_id


def _chance(row: ComparisonRow, other: ComparisonRow) -> str:
    return "" if row is other else f"{row.beats[other.run.id]:.0%}"


def _settings(row: ComparisonRow) -> str:
    return "  ".join(f"{key}={formats.setting(value)}" for key, value in row.settings.items())


def _escaped(text: str) -> str:
    """The text with Markdown's special characters escaped.

    An underscore inside a word has no meaning in Markdown, and is common in settings.
    """
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", visible(text))
