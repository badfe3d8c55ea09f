"""The commands that look inside a run: profile, plot and watch."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import option, output_format, switch
from agentctl.errors import InputError

MAX_PLOTS = 8


def profile(
    run: options.RunArgument,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Show where a run's wall time went."""
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.runs import profile as view
    from agentctl.views.runs import report

    output = output_format(as_json, as_csv)
    with open_workspace(store) as workspace:
        found = find_run(workspace.store, run)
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
    picture: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save a .png or an .svg.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Plot the curves of runs, or the mean over the seeds of groups."""
    from agentctl.agents.metrics.keys import EVALUATION_RETURN, TRAINING_RETURN
    from agentctl.analysis.curves import (
        default_keys,
        group_curves,
        joined_curves,
        own_curves,
        runs_with_keys,
    )
    from agentctl.runs.filters import matching_keys
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.charts import images, plots

    output = output_format(as_json, as_csv)
    if picture:
        images.check_picture(picture)
    with open_workspace(store) as workspace:
        named = [find_run(workspace.store, each) for each in runs]
        found = list({run.id: run for run in named}.values())
        sources = runs_with_keys(workspace.store, found, chain=chain)
        keys = list(
            dict.fromkeys(key for text in wanted or () for key in matching_keys(sources, text))
        )
        if len(keys) > MAX_PLOTS:
            raise InputError(f"That matches {len(keys)} metrics, such as {keys[0]}. Be more exact.")
        keys = keys or default_keys(sources, [TRAINING_RETURN, EVALUATION_RETURN], 2)
        curves = []
        for run in found:
            if run.type == "evaluate" and not chain:
                raise InputError(
                    f"Run {run.short_id} is an evaluation, and has no curve. "
                    "--chain plots the training behind it."
                )
            exact = output != "table"
            gather = joined_curves if chain else partial(own_curves, exact=exact)
            if run.type == "group":
                gather = partial(group_curves, chain=chain, exact=exact)
            own = gather(workspace.store, run, keys)
            if not own and len(found) > 1:
                terminal.say(f"Run {run.short_id} has no such curve.", "note", "yellow")
            curves += own
    if not curves:
        raise InputError(
            "There is no such curve yet. `agentctl runs metrics RUN` lists the others."
        )
    if picture:
        images.save_picture(curves, picture)
        terminal.say(f"Wrote {picture}.")
    if output == "json":
        documents.print_json(list(map(documents.curve_document, curves)))
    elif output == "csv":
        columns = ("run", "key", "step", "value")
        rows = ((curve.run.id, curve.key, *point) for curve in curves for point in curve.points)
        documents.print_csv(columns, (dict(zip(columns, row, strict=True)) for row in rows))
    elif not picture:
        plots.print_plots(curves)


def watch(
    run: Annotated[
        str,
        typer.Argument(metavar="RUN", help=options.RUN_HELP, autocompletion=options.complete_run),
    ] = "last",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Follow a run live until it ends. Ctrl-C leaves the run going."""
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.lineage import model_chain
    from agentctl.views import documents
    from agentctl.views.progress.watch import watch_run
    from agentctl.views.runs import report

    with open_workspace(store) as workspace:
        ended = watch_run(workspace.store, find_run(workspace.store, run))
        if as_json:
            documents.print_json(documents.run_document(ended))
        else:
            report.print_result(ended, model_chain(workspace.store, ended.id))
    if ended.status in ("failed", "lost"):
        raise typer.Exit(1)
