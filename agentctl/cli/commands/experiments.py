"""The commands that make many runs: sweep and tune, and train with several seeds."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.cli.options import Text, option
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.settings import Training

if TYPE_CHECKING:
    from agentctl.experiments.requests import ExperimentPlan
    from agentctl.store.db.connection import Store

Use = Annotated[Text, option("--use", "NAME", "The table of that name in agentctl.toml.")]


def sweep(given: Training, use: Use = None) -> None:
    """Train every combination of the grid's values, with each seed."""
    start_experiment("sweep", given, use)


def tune(given: Training, use: Use = None) -> None:
    """Search with Optuna, then train the winner on fresh --seeds (3 if omitted)."""
    start_experiment("tune", given, use)


def start_experiment(kind: str, given: Training, table: Text = None) -> None:
    from agentctl.experiments.requests import ExperimentRequest, plan_experiment
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents
    from agentctl.views.progress.single import TerminalObserver
    from agentctl.views.reports import experiment

    request = ExperimentRequest(kind, given.request(), given.flags, table, given.ray)
    with open_workspace(given.store, trust=given.trust) as workspace:
        labels = given.labels(workspace.store)
        with prints_sent_to_stderr(given.as_json):
            plan = plan_experiment(workspace, request, labels, TerminalObserver())
        if not given.dry_run:
            run_and_print(workspace.store, plan, given.as_json)
        elif given.as_json:
            documents.print_json({"spec": plan.group.spec})
        else:
            experiment.print_dry_run(plan.group)


def run_and_print(store: "Store", plan: "ExperimentPlan", as_json: bool) -> None:
    from agentctl.analysis.experiment import experiment_results, find_winner
    from agentctl.experiments.launcher import run_experiment
    from agentctl.views import documents, terminal
    from agentctl.views.progress.pool import following_pool
    from agentctl.views.reports import experiment

    with prints_sent_to_stderr(as_json), following_pool() as observer:
        outcome = run_experiment(store, plan.group, plan.pool, observer)
    if as_json:
        documents.print_json(
            experiment.group_document(outcome.run, find_winner(store, outcome.run))
        )
    else:
        terminal.say("")
        experiment.print_experiment(outcome.run, experiment_results(store, outcome.run))
    if outcome.signal or outcome.run.status == "interrupted":
        raise typer.Exit(128 + (outcome.signal or signal.SIGINT))
    if outcome.shortfalls:
        terminal.say(experiment.shortfall_message(outcome.shortfalls), "error", "bold red")
        raise typer.Exit(1)
