"""The compare command."""

import math
from typing import Annotated

from agentctl.cli import options
from agentctl.cli.commands.runs import Metric
from agentctl.cli.options import OUTPUT, Texts, option, output_format, switch
from agentctl.errors import InputError


def compare(
    runs: options.RunArguments,
    metric: Metric = None,
    ranges: Annotated[
        Texts, option("--range", "ENV=LOW,HIGH", "The scores that count as 0 and 1 across envs.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    as_markdown: Annotated[bool, switch("--markdown", "Print Markdown tables.", OUTPUT)] = False,
) -> None:
    """Compare groups or runs over their training seeds, with intervals."""
    from agentctl.analysis import comparison
    from agentctl.analysis.objectives import read_objective
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.reports import comparison as view

    output = output_format(as_json, as_csv)
    if as_markdown and output != "table":
        raise InputError(f"Choose one of --markdown and --{output}.")
    with open_workspace(store) as workspace:
        named = [find_run(workspace.store, name) for name in runs]
        objective = read_objective(workspace.store, metric)
        scales = dict(map(_read_range, ranges or ()))
        found = comparison.compare(workspace.store, named, scales, objective)
    if not found.tables:
        raise InputError(
            f"There is no finished evaluation to compare. {view.left_out(found)}".strip()
        )
    if output == "json":
        documents.print_json(view.comparison_document(found))
    elif output == "csv":
        rows = view.row_documents(found)
        documents.print_csv(view.csv_columns(rows), rows)
    else:
        (view.print_markdown if as_markdown else view.print_comparison)(found)
    if output != "table":
        for note in view.notes(found):
            terminal.say(note, "note", "yellow")


def _read_range(text: str) -> tuple[str, tuple[float, float]]:
    env, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(","))
    except ValueError:
        low = high = math.nan
    if not (env and -math.inf < low < high < math.inf):
        raise InputError(f"--range: expected ENV=LOW,HIGH, as in CartPole-v1=0,500, not {text!r}.")
    return env, (low, high)
