"""The summarize command."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.agents.specs.recipes import TABLE_SUMMARY
from agentctl.cli import options
from agentctl.cli.commands.train import exit_unless_finished
from agentctl.cli.options import OUTPUT, Text, Texts, option, run_option
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.errors import InputError

TABLE = "Table"
DEFAULT_STEPS = 10
Number = int | None


def summarize(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or Parquet file.")],
    from_run: Annotated[Text, run_option("--from", "Let this trained run pick the moves.")] = None,
    checkpoint: options.Checkpoint = None,
    trust: options.Trust = False,
    steps: Annotated[
        Number, option("--steps", "N", f"Moves to make; {DEFAULT_STEPS}, or as in training.")
    ] = None,
    weights: Annotated[
        Text,
        option("--weights", "NAME", "balanced, low_novelty, high_novelty, decreasing, increasing."),
    ] = None,
    operators: Annotated[
        Text, option("--operators", "NAME", "Which moves are allowed: all or traditional.")
    ] = None,
    start: Annotated[
        str, option("--start", "NAME", "The first summary: swap, random or whole.")
    ] = "swap",
    seed: Annotated[Text, option("--seed", "N", "The seed of a random start.")] = None,
    columns: Annotated[
        Texts, option("--column", "NAME", "Use only this column. Repeatable.", TABLE)
    ] = None,
    ignore: Annotated[
        Texts, option("--ignore", "NAME", "Leave this column out. Repeatable.", TABLE)
    ] = None,
    label: Annotated[Text, option("--label", "NAME", "A column to check groups by.", TABLE)] = None,
    bins: Annotated[Number, option("--bins", "N", "Ranges per column.", TABLE)] = None,
    min_rows: Annotated[Number, option("--min-rows", "N", "The smallest group.", TABLE)] = None,
    decimal: Annotated[
        Text, option("--decimal", "MARK", "Either . or , if unclear.", TABLE)
    ] = None,
    dates: Annotated[Text, option("--dates", "ORDER", "dmy or mdy, if unclear.", TABLE)] = None,
    missing: Annotated[
        Texts,
        option("--missing", "TEXT", "Text that also means a missing value. Repeatable.", TABLE),
    ] = None,
    trace: Annotated[
        Path | None, option("--trace", "FILE", "Write every step as JSON Lines.", OUTPUT)
    ] = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show what a table holds, as a walk through telling groups of its rows.

    agentctl summarize penguins.csv --label species
    """
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.plans.evaluations import plan_evaluation
    from agentctl.runs.references import find_model
    from agentctl.runs.workspace import open_workspace

    given = {
        "table": str(table),
        "steps": DEFAULT_STEPS if steps is None and from_run is None else steps,
        "weights": weights,
        "operators": operators,
        "start": start,
        "columns": columns,
        "ignore": ignore,
        "label": label,
        "bins": bins,
        "min_rows": min_rows,
        "decimal": decimal,
        "dates": dates,
        "missing": missing,
    }
    env_args = {key: value for key, value in given.items() if value is not None}
    flags = {"env_args": env_args, "episodes": 1, "seed": seed}
    with open_workspace(store, trust=trust) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        if from_run and (run := find_model(workspace.store, from_run).run).env != TABLE_SUMMARY:
            raise InputError(f"Run {run.short_id} was trained on {run.env}, not on a table.")
        with prints_sent_to_stderr(as_json):
            baseline = None if from_run else "greedy"
            plan = plan_evaluation(workspace, flags, from_run, checkpoint, baseline, TABLE_SUMMARY)
            from agentctl.agents.table_summary.narrator import Narrator
            from agentctl.runs.execution import execute
            from agentctl.views import documents
            from agentctl.views.progress.single import TerminalObserver
            from agentctl.views.reports import table_summary

            narrator = Narrator()
            result = execute(
                workspace.store, plan, labels, TerminalObserver(), trace=trace, watchers=[narrator]
            )
    document = table_summary.summary_document(result.run, narrator.start, narrator.steps)
    if as_json:
        documents.print_json(document)
    elif narrator.steps:
        table_summary.print_summary(document)
    exit_unless_finished(result)
