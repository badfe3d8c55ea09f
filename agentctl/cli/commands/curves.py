"""The commands that look inside a run: profile, plot and watch."""

from typing import Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import option, output_format, switch
from agentctl.errors import InputError


def profile(
    run: options.RunArgument,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Show where a run's wall time went.

    agentctl runs profile last
    """
    from agentctl.runs.references import find_run, last_training
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.runs import profile as view
    from agentctl.views.runs import report

    output = output_format(as_json, as_csv)
    with open_workspace(store) as workspace:
        found = last_training(workspace.store, find_run(workspace.store, run))
    if not found.timers:
        raise InputError(f"Run {found.short_id} ({found.type}, {found.status}) has no timings.")
    root = view.build_profile(found.timers)
    if output == "json":
        documents.print_json(view.profile_document(root, root.seconds))
    elif output == "csv":
        documents.print_csv(view.CSV_COLUMNS, view.profile_rows(root, root.seconds))
    else:
        terminal.stdout().print(report.heading(found), end="\n\n")
        view.print_profile(root)


def plot(
    runs: options.RunArguments,
    wanted: Annotated[
        list[str] | None,
        option("--metric", "KEY", "A key, or a part of one. Repeatable. Default: the rewards."),
    ] = None,
    chain: Annotated[
        bool, switch("--chain", "Join each run to the training that it started from.")
    ] = False,
    x: Annotated[str, option("--x", "AXIS", "steps, or time for wall time.")] = "steps",
    smooth: Annotated[
        float, option("--smooth", "WEIGHT", "A moving average, as TensorBoard's. Try 0.9.")
    ] = 0.0,
    statistic: Annotated[str, option("--statistic", "NAME", "Over seeds: mean or iqm.")] = "mean",
    band: Annotated[
        str, option("--band", "WHICH", "The bootstrap interval, or the seeds' range.")
    ] = "interval",
    each_seed: Annotated[
        bool, switch("--each-seed", "A curve for each of a group's seeds.")
    ] = False,
    image: options.Image = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Plot the curves of runs, or the mean over the seeds of groups.

    agentctl runs plot last
    agentctl runs plot first second -o curves.pdf
    """
    from agentctl.analysis.figures.plots import PlotOptions, plotted_curves
    from agentctl.runs.references import find_runs
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.charts import curve_figure, images, plots
    from agentctl.views.charts.documents import csv_table, curve_document

    output = output_format(as_json, as_csv)
    if image:
        images.check_image_file(image)
    asked = PlotOptions(x, statistic, band, smooth, chain, each_seed, exact=output != "table")
    with open_workspace(store) as workspace:
        named = find_runs(workspace.store, runs)
        curves = plotted_curves(workspace.store, named, wanted or (), asked, terminal.note)
    if image:
        curve_figure.save_curves(curves, asked, image)
        terminal.say(f"Wrote {image}.")
    if output == "json":
        documents.print_json([curve_document(curve, asked) for curve in curves])
    elif output == "csv":
        documents.print_csv(*csv_table(curves, asked))
    elif not image:
        plots.print_plots(curves, asked)


def watch(
    run: Annotated[
        str,
        typer.Argument(metavar="RUN", help=options.RUN_HELP, autocompletion=options.complete_run),
    ] = "last",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Follow a run live until it ends. Ctrl-C leaves the run going.

    agentctl runs watch last
    """
    from agentctl.analysis.watch import watch_run
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.lineage import model_chain
    from agentctl.views import documents
    from agentctl.views.progress import watch as view
    from agentctl.views.runs import report

    with open_workspace(store) as workspace:
        found = find_run(workspace.store, run)
        ended = watch_run(workspace.store, found, view.show_updates, view.curve_keys())
        if as_json:
            documents.print_json(documents.run_document(ended))
        else:
            report.print_result(ended, model_chain(workspace.store, ended.id))
    if ended.status in ("failed", "lost"):
        raise typer.Exit(1)
