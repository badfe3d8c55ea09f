"""The compare command."""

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
    from agentctl.analysis.results import comparison
    from agentctl.analysis.results.comparison_options import read_options
    from agentctl.runs.references import find_runs
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.charts import comparison_figure, images
    from agentctl.views.reports import comparison as view
    from agentctl.views.reports import comparison_documents, comparison_markup

    output = output_format(as_json, as_csv)
    formats = {"markdown": as_markdown, "latex": as_latex, output: output != "table"}
    if len(chosen := [name for name, is_chosen in formats.items() if is_chosen]) > 1:
        raise InputError(f"Choose one of --{chosen[0]} and --{chosen[1]}.")
    if image:
        images.check_image_file(image)
    with open_workspace(store) as workspace:
        named = find_runs(workspace.store, runs)
        asked = read_options(workspace.store, metric, ranges or (), thresholds or (), curve)
        found = comparison.compare(workspace.store, named, asked)
    view.require_tables(found)
    if image:
        comparison_figure.save_comparison(found, image)
    if output == "json":
        documents.print_json(comparison_documents.comparison_document(found))
    elif output == "csv":
        documents.print_csv(*comparison_documents.csv_table(found))
    elif chosen:
        print((comparison_markup.latex if as_latex else comparison_markup.markdown)(found))
    else:
        view.print_comparison(found)
    if output != "table" or as_latex:
        for text in view.notes(found):
            terminal.note(text)
    if image:
        terminal.say(f"Wrote {image}.")
