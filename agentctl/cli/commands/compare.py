"""The compare command."""

from typing import Annotated

from agentctl.cli import options
from agentctl.cli.commands.runs import Metric
from agentctl.cli.options import OUTPUT, Text, Texts, option, output_format, switch
from agentctl.errors import InputError


def compare(
    runs: options.RunArguments,
    metric: Metric = None,
    by: Annotated[
        Text, option("--by", "KEY", "A key of an eval's grid, step, or none for final scores.")
    ] = None,
    ranges: Annotated[
        Texts, option("--range", "ENV=LOW,HIGH", "The scores that count as 0 and 1 across envs.")
    ] = None,
    thresholds: Annotated[
        Texts,
        option(
            "--threshold", "ENV=SCORE", "Count the steps to this score. Without ENV=, on every env."
        ),
    ] = None,
    curve: Annotated[
        str, option("--curve", "WHICH", "For areas and thresholds: training or evaluation.")
    ] = "training",
    image: options.Image = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    as_markdown: Annotated[bool, switch("--markdown", "Print Markdown tables.", OUTPUT)] = False,
    as_latex: Annotated[bool, switch("--latex", "Print LaTeX tables.", OUTPUT)] = False,
) -> None:
    """Compare groups or runs over their training seeds, with intervals.

    agentctl compare first second
    agentctl compare first second --latex
    """
    from agentctl.analysis.results.comparison_options import read_options
    from agentctl.analysis.results.grids.findings import compare_runs
    from agentctl.runs.references import find_runs
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.charts import images
    from agentctl.views.reports import findings as view

    output = output_format(as_json, as_csv)
    formats = {"markdown": as_markdown, "latex": as_latex, output: output != "table"}
    if len(chosen := [name for name, is_chosen in formats.items() if is_chosen]) > 1:
        raise InputError(f"Choose one of --{chosen[0]} and --{chosen[1]}.")
    if image:
        images.check_image_file(image)
    with open_workspace(store) as workspace:
        named = find_runs(workspace.store, runs)
        asked = read_options(workspace.store, metric, ranges or (), thresholds or (), curve)
        found = compare_runs(
            workspace.store, named, asked, by, with_final_scores=as_json and not image
        )
    view.require_tables(found)
    if image:
        view.save_figure(found, image)
    if output == "json":
        documents.print_json(view.document(found))
    elif output == "csv":
        documents.print_csv(*view.csv_table(found))
    elif chosen:
        print((view.latex if as_latex else view.markdown)(found))
    else:
        view.print_findings(found)
    if output != "table" or as_latex:
        for text in view.notes(found):
            terminal.note(text)
    if image:
        terminal.say(f"Wrote {image}.")
