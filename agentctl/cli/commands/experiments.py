"""The commands that make many runs: sweep and tune, and train with several seeds."""

import signal
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentctl.cli.options import Text, Texts, option
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.training_options import Training, with_training_options
from agentctl.config import settings
from agentctl.errors import InputError

if TYPE_CHECKING:
    from agentctl.experiments.executors.messages import Pool
    from agentctl.runs.plans import Request
    from agentctl.runs.workspace import Workspace
    from agentctl.store.db.connection import Store
    from agentctl.store.types import Run, RunFacts

WINNER_SEEDS = (0, 1, 2)
Use = Annotated[Text, option("--use", "NAME", "The table of that name in agentctl.toml.")]


@with_training_options
def sweep_sb3(
    given: Training,
    grid: Annotated[Texts, option("--grid", "KEY=A,B", "Values to try. Repeatable.")] = None,
    use: Use = None,
) -> None:
    """Train every combination of the grid's values, with each seed."""
    from agentctl.experiments.grids import flag_pairs

    run_sweep(given, {"grid": flag_pairs("--grid", grid)} if grid else {}, ("sweep", use))


@with_training_options
def tune_sb3(
    given: Training,
    trials: Annotated[Text, option("--trials", "N", "How many settings to try.")] = None,
    space: Annotated[
        Texts, option("--space", "KEY=RANGE", "As 'gamma=uniform(0.9,1)' or gamma=0.9,1.")
    ] = None,
    use: Use = None,
) -> None:
    """Search with Optuna, then train the winner on fresh --seeds (3 if omitted)."""
    from agentctl.experiments.grids import flag_pairs, keyed
    from agentctl.runs.workspace import open_workspace

    own = dict(settings.flag_layer({"trials": trials}, settings.TUNE).values)
    own |= {"space": flag_pairs("--space", space)} if space else {}
    with open_workspace(given.store, trust=given.trust) as opened:
        workspace, request, values = _with_table(opened, given, own, ("tune", use))
        if "trials" not in values:
            raise InputError("Say how many settings to try, as in --trials 30.")
        labels, pool = given.labels(workspace.store), read_pool(values.get("jobs"), given.ray)
        with prints_sent_to_stderr(given.as_json):
            from agentctl.experiments.groups import experiment_facts
            from agentctl.experiments.search import plan_search
            from agentctl.views.progress.single import TerminalObserver

            search = plan_search(
                workspace,
                request,
                keyed(values.get("space", ())),
                values["trials"],
                values.get("seeds", WINNER_SEEDS),
                TerminalObserver(),
                is_remote=pool.ray is not None,
            )
        facts = experiment_facts(labels, [search.base], search.to_json())
        _start(workspace.store, facts, pool, given)


def run_sweep(given: Training, own: Mapping[str, Any], table: tuple[str, Text] | None) -> None:
    """`table` is the kind and name of the table in agentctl.toml. Without one there is no grid."""
    from agentctl.experiments.grids import read_grid
    from agentctl.runs.workspace import open_workspace

    if given.seed is not None and given.seeds is not None:
        raise InputError("Choose one of --seed and --seeds.")
    with open_workspace(given.store, trust=given.trust) as opened:
        workspace, request, values = _with_table(opened, given, own, table)
        grid = read_grid(values.get("grid", ()))
        if table and not grid:
            raise InputError("Say what to vary, as in --grid learning_rate=3e-4,1e-3.")
        labels, pool = given.labels(workspace.store), read_pool(values.get("jobs"), given.ray)
        flagged = settings.flag_layer({"seed": given.seed}, settings.TRAIN).values.values()
        seeds = [*flagged] or values.get("seeds") or [values.get("seed", 0)]
        with prints_sent_to_stderr(given.as_json):
            from agentctl.experiments.designs import design_sweep
            from agentctl.experiments.groups import design_facts
            from agentctl.views.progress.single import TerminalObserver

            design = design_sweep(
                workspace, request, grid, seeds, TerminalObserver(), is_remote=pool.ray is not None
            )
        _start(workspace.store, design_facts(design, labels), pool, given)


def read_pool(jobs: str | int | None, ray: Text) -> "Pool":
    from agentctl.experiments.executors.messages import Pool

    return Pool(settings.flag_layer({"jobs": jobs}, settings.POOL).values.get("jobs"), ray)


def carry_out(store: "Store", facts: "RunFacts | Run", pool: "Pool", as_json: bool) -> None:
    from agentctl.experiments.launcher import run_experiment
    from agentctl.views import documents, terminal
    from agentctl.views.progress.pool import following_pool
    from agentctl.views.reports import experiment

    with prints_sent_to_stderr(as_json), following_pool() as observer:
        outcome = run_experiment(store, facts, pool, observer)
    if as_json:
        documents.print_json(experiment.group_document(store, outcome.run))
    else:
        terminal.say("")
        experiment.print_experiment(store, outcome.run)
    if outcome.signal or outcome.run.status == "interrupted":
        raise typer.Exit(128 + (outcome.signal or signal.SIGINT))
    if outcome.shortfalls:
        terminal.say(experiment.shortfall_message(outcome.shortfalls), "error", "bold red")
        raise typer.Exit(1)


def _with_table(
    workspace: "Workspace", given: Training, own: Mapping[str, Any], table: tuple[str, Text] | None
) -> "tuple[Workspace, Request, dict[str, Any]]":
    """Puts the table's training settings above the rest of the file, and the flags above all."""
    layer = workspace.config.experiment(*table) if table else settings.Layer("", {})
    flags = settings.flag_layer({"seeds": given.seeds, "jobs": given.jobs}, settings.POOL)
    values = {**layer.values, **flags.values, **own}
    training = {key: value for key, value in layer.values.items() if key in settings.TRAIN}
    config = replace(workspace.config, topmost=(replace(layer, values=training),))
    request = replace(given.request(), env=given.env or values.get("env"))
    return replace(workspace, config=config), request, values


def _start(store: "Store", facts: "RunFacts", pool: "Pool", given: Training) -> None:
    from agentctl.views import documents
    from agentctl.views.reports import experiment

    if not given.dry_run:
        carry_out(store, facts, pool, given.as_json)
    elif given.as_json:
        documents.print_json({"spec": facts.spec})
    else:
        experiment.print_dry_run(facts.spec)
