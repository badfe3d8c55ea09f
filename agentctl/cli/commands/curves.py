"""The commands that look inside a run: profile, plot and watch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import option, output_format, switch
from agentctl.errors import InputError

if TYPE_CHECKING:
    from agentctl.runs.workspace import Workspace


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
        documents.print_json(view.profile_document(root, root.seconds) | dict(found.stepping))
    elif output == "csv":
        documents.print_csv(view.CSV_COLUMNS, view.profile_rows(root, root.seconds))
    else:
        terminal.stdout().print(report.heading(found), end="\n\n")
        view.print_profile(root)
        if text := report.env_engine_of(found):
            terminal.stdout().print("\n" + terminal.visible(f"Env engine {text}."))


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
    episode: Annotated[
        int | None,
        option("--episode", "N", "Play this episode of an evaluation again, and draw its steps."),
    ] = None,
    code: options.Code = None,
    trust: options.Trust = False,
    image: options.Image = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Plot the curves of runs or groups, or the steps of one episode.

    agentctl runs plot last
    agentctl runs plot first second -o curves.pdf
    agentctl runs plot last --episode 0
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
    if episode is not None:
        if asked != PlotOptions(each_seed=each_seed, exact=asked.exact):
            raise InputError("--episode takes no --chain, --x, --smooth, --statistic or --band.")
        with open_workspace(store, trust=trust) as workspace:
            _plot_episode(workspace, runs, episode, wanted or (), each_seed, code, image, output)
        return
    if code or trust:
        raise InputError("--code and --trust are for playing an episode. Add --episode N.")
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


def _plot_episode(
    workspace: "Workspace",
    runs: Sequence[str],
    index: int,
    wanted: Sequence[str],
    each_seed: bool,
    code: str | None,
    image: Path | None,
    output: str,
) -> None:
    """Draws one episode, and exits with 1 if it has not come out as it was recorded."""
    from agentctl.analysis.episode_plots import episode_plot
    from agentctl.cli.output import prints_sent_to_stderr
    from agentctl.runs.references import find_runs
    from agentctl.views import documents, terminal
    from agentctl.views.charts import episode as view

    named = find_runs(workspace.store, runs)
    with prints_sent_to_stderr(output != "table"):
        found = episode_plot(workspace, named, index, wanted=wanted, each_seed=each_seed, code=code)
    if image:
        view.save_episode(found, image)
        terminal.say(f"Wrote {image}.")
    document = view.episode_document(found, with_all=not wanted)
    if output == "json":
        documents.print_json(document)
    elif output == "csv":
        documents.print_csv(view.CSV_COLUMNS, view.csv_rows(document))
    elif not image:
        view.print_episode(found)
    for text in document["notes"]:
        terminal.note(text)
    if not all(played.matches for _, played in found.played):
        raise typer.Exit(1)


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
