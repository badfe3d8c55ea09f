"""A comparison as tables of text, which the terminal, Markdown, LaTeX and the pages all show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD, Objective
from agentctl.analysis import estimates
from agentctl.analysis.results.comparison import Comparison, ComparisonRow, ComparisonTable, Pairing
from agentctl.analysis.results.learning_speed import LearningSpeed
from agentctl.store.measures import SUCCESS_RATE, is_rate
from agentctl.views import formats
from agentctl.views.tables import Column

# A longer label goes on in the next line, if the table is too wide.
MIN_LABEL_WIDTH = 22
LABEL = Column("setting", shrink_to=MIN_LABEL_WIDTH, fold=True)
_AGGREGATE_COLUMNS = [
    LABEL,
    Column("seeds", right=True),
    Column("mean", right=True),
    Column("median", right=True, drop_order=1),
    Column("IQM", right=True),
    Column("95% interval", right=True),
    Column("reward", right=True, drop_order=2),
    Column("success", right=True),
    Column("beats 1st", right=True, drop_order=3),
    Column("trained on", shrink_to=12, fold=True),
    Column("steps", right=True, drop_order=4),
    Column("time", right=True, drop_order=5),
    Column("run", drop_order=6),
]


@dataclass(frozen=True)
class TextTable:
    """It has a row for each of `ComparisonTable.ranked`, which starts with that row's label."""

    # `aggregate` or `paired`, or with a column per env: `scores`, `area` or `threshold`.
    kind: str
    caption: str
    columns: Sequence[Column]
    rows: list[list[str]]
    # Those of the ranked rows that it has, if it lacks any.
    only: Sequence[ComparisonRow] = ()


def text_tables(table: ComparisonTable) -> list[TextTable]:
    paired = (_paired(table, pairing) for pairing in table.pairings)
    tables = [_scores(table), _aggregate(table), *paired, _areas(table), _thresholds(table)]
    return [_without_empty_columns(found) for found in tables if found]


def headings(table: ComparisonTable) -> Iterator[tuple[str, str]]:
    """Each env, and how it was played and scaled."""
    for run in table.examples:
        scale = ""
        if ends := table.ranges.get(run.env or ""):
            scale = f"; {formats.reward(ends[0])} counts as 0, {formats.reward(ends[1])} as 1"
            if ends[0] == ends[1]:
                scale = "; all scores are equal, and count as 0.5"
        order = "" if table.objective == BY_REWARD else f" {formats.ranked_by(table.objective)}"
        yield formats.env_recipe(run) + order, formats.protocol(run) + scale


def table_name(comparison: Comparison, table: ComparisonTable) -> str:
    """What notes call a table, if there are several."""
    number = next(n for n, own in enumerate(comparison.tables, start=1) if own is table)
    return f"Table {number}" if len(comparison.tables) > 1 else ""


def score_name(objective: Objective) -> str:
    return {MEAN_REWARD: "reward", SUCCESS_RATE: "success rate"}.get(objective.key, objective.key)


def chance(row: ComparisonRow, other: ComparisonRow) -> str:
    found = row.chance_against(other)
    return "" if found is None else f"{found:.0%}"


def trained_on(row: ComparisonRow) -> str:
    """How the envs that a row's models learnt in differ from those of its scores."""
    texts = (formats.trained_on(cell[0].model, cell[0].evaluation) for cell in row.cells)
    return "; ".join(dict.fromkeys(filter(None, texts)))


def settings_text(row: ComparisonRow) -> str:
    return "  ".join(f"{key}={formats.setting(value)}" for key, value in row.settings.items())


def _scores(table: ComparisonTable) -> TextTable | None:
    counts = {len(cell) for row in table.rows for cell in row.cells}
    if counts == {1} and not table.ranges:
        # It would only repeat the aggregate.
        return None

    def values(row: ComparisonRow, index: int) -> list[float]:
        return [score.value for score in row.cells[index]]

    caption = f"Evaluation {score_name(table.objective)}{over_seeds(counts)}"
    return _by_env(table, "scores", caption, _means_and_deviations(table, values))


def _areas(table: ComparisonTable) -> TextTable | None:
    speeds = [speed for row in table.rows for speed in row.speeds if speed.areas]
    if not speeds:
        return None

    def header(index: int) -> str:
        span = next(filter(None, (row.speeds[index].span for row in table.rows)), None)
        return f" (steps {' to '.join(map(_steps, span))})" if span else ""

    name = score_name(table.objective)
    over = over_seeds({len(speed.areas or ()) for speed in speeds})
    caption = f"Area under the {table.curve} {name} curve, per step{over}"
    cell = _means_and_deviations(table, lambda row, index: row.speeds[index].areas or [])
    return _by_env(table, "area", caption, cell, header)


def _thresholds(table: ComparisonTable) -> TextTable | None:
    if not any(speed.steps for row in table.rows for speed in row.speeds):
        return None

    def header(index: int) -> str:
        bounds = [row.speeds[index].threshold for row in table.rows if row.speeds[index].steps]
        return f" (to {formats.number(bounds[0])})" if bounds else ""

    name = score_name(table.objective)
    caption = f"Steps until the {table.curve} {name} reaches a threshold: median over seeds"
    return _by_env(table, "threshold", caption, lambda row, i: _reach(row.speeds[i]), header)


def _reach(speed: LearningSpeed) -> str:
    if not speed.steps:
        return ""
    count = sum(step is not None for step in speed.steps)
    steps = formats.ABSENT if speed.median_steps is None else _steps(speed.median_steps)
    return f"{steps} ({count} of {len(speed.steps)} do)"


def _steps(count: float) -> str:
    return formats.compact(float(f"{count:.3g}"))


def over_seeds(counts: set[int]) -> str:
    """What follows the name of a figure, for cells of so many seeds."""
    if counts == {1}:
        return ", of one seed"
    number = min(counts) if len(counts) == 1 else f"{min(counts)} to {max(counts)}"
    return f": mean ± std over {number} seeds"


def _means_and_deviations(
    table: ComparisonTable, values: Callable[[ComparisonRow, int], list[float]]
) -> Callable[[ComparisonRow, int], str]:
    """Cells whose column has the decimals that its largest mean needs."""
    sizes = [
        max(abs(fmean(values(row, index) or [0])) for row in table.rows)
        for index in range(len(table.examples))
    ]

    def cell(row: ComparisonRow, index: int) -> str:
        own = values(row, index)
        figures = [fmean(own), estimates.deviation(own)] if own else []
        return " ± ".join(_raw(table, f, sizes[index]) for f in figures if f is not None)

    return cell


def _raw(table: ComparisonTable, value: float, like: float) -> str:
    if is_rate(table.objective.key):
        return formats.rate(value)
    return formats.reward(value, like=like if abs(like) >= 0.01 else None)


def _by_env(
    table: ComparisonTable,
    kind: str,
    caption: str,
    cell: Callable[[ComparisonRow, int], str],
    remark: Callable[[int], str] = lambda _: "",
) -> TextTable:
    envs = [run.env or "" for run in table.examples]
    columns = [
        Column(env + remark(index), right=True, shrink_to=len(env), fold=True, is_number=True)
        for index, env in enumerate(envs)
    ]
    rows = [[row.label, *(cell(row, index) for index in range(len(envs)))] for row in table.ranked]
    # A baseline has no curve, and so nothing to say in a table of curves.
    return TextTable(kind, caption, [LABEL, *columns], [row for row in rows if any(row[1:])])


def _aggregate(table: ComparisonTable) -> TextTable:
    ranked, key = table.ranked, table.objective.key
    largest = max(abs(row.mean) for row in ranked)

    def figure(value: float) -> str:
        if table.ranges:
            return formats.reward(value, like=0.5)
        return _raw(table, value, largest)

    def interval(row: ComparisonRow) -> str:
        if not row.interval:
            return formats.ABSENT
        remark = f" ({formats.of_parents(row.parents)})" if row.parents else ""
        return " to ".join(map(figure, row.interval)) + remark

    rows = [
        [
            row.label,
            "+".join(str(len(cell)) for cell in row.cells),
            *map(figure, (row.mean, row.median, row.iqm)),
            interval(row),
            ""
            if key == MEAN_REWARD or row.mean_reward is None
            else formats.reward(row.mean_reward),
            ""
            if key == SUCCESS_RATE or row.success_rate is None
            else formats.rate(row.success_rate),
            chance(row, ranked[0]),
            trained_on(row),
            _steps(row.training_steps),
            formats.duration(row.training_seconds),
            row.run.short_id,
        ]
        for row in ranked
    ]
    what = f"{'Scaled evaluation' if table.ranges else 'Evaluation'} {score_name(table.objective)}"
    caption = f"{what} over seeds, with a bootstrap interval of the IQM"
    return TextTable("aggregate", caption, _AGGREGATE_COLUMNS, rows)


def _paired(table: ComparisonTable, pairing: Pairing) -> TextTable:
    found = pairing.by_row.values()
    largest = max(abs(end) for each in found for end in (each.difference, *(each.interval or ())))

    def figure(value: float) -> str:
        return "+" * (value > 0) + _raw(table, value, largest)

    def cells(row: ComparisonRow) -> list[str]:
        own = pairing.by_row[row.run.id]
        interval = " to ".join(map(figure, own.interval or ())) or formats.ABSENT
        over = "episodes and seeds" if own.seeds > 1 else "episodes"
        return [figure(own.difference), interval, over if own.interval else "", f"{own.wins:.0%}"]

    columns = [
        LABEL,
        Column("difference", right=True),
        Column("95% interval", right=True),
        Column("over"),
        Column("better in", right=True),
    ]
    episodes = formats.counted(next(iter(found)).episodes, "episode")
    where = f" of {pairing.env}" if table.ranges else ""
    name = score_name(table.objective)
    caption = f"Mean {name} less that of {pairing.baseline.label}, on the same {episodes}{where}"
    only = [row for row in table.ranked if row.run.id in pairing.by_row]
    return TextTable("paired", caption, columns, [[row.label, *cells(row)] for row in only], only)


def _without_empty_columns(table: TextTable) -> TextTable:
    kept = [index for index in range(len(table.columns)) if any(row[index] for row in table.rows)]
    rows = [[row[index] for index in kept] for row in table.rows]
    return replace(table, columns=[table.columns[index] for index in kept], rows=rows)
