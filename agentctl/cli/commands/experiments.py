"""The commands that make many runs: sweep and tune, and train with several seeds."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.cli.exits import exit_if_stopped
from agentctl.cli.options import Text, option
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.settings import Training

if TYPE_CHECKING:
    from agentctl.experiments.launcher import ExperimentPlan, Outcome
    from agentctl.store.db.connection import Store

Use = Annotated[Text, option("--use", "NAME", "The table of that name in agentctl.toml.")]


def sweep(given: Training, use: Use = None) -> None:
    """Train every combination of the grid's values, with each seed.

    agentctl sweep {kind} {argument} --grid learning_rate=3e-4,1e-3 --seeds 5
    """
    start_experiment("sweep", given, use)


def tune(given: Training, use: Use = None) -> None:
    """Search with Optuna, then train the winner on fresh --seeds (3 if omitted).

    agentctl tune {kind} {argument} --trials 30
    """
    start_experiment("tune", given, use)


def start_experiment(kind: str, given: Training, table: Text = None) -> None:
    from agentctl.experiments.requests import ExperimentRequest, plan_experiment
    from agentctl.experiments.requeue.experiments import plan_named, run_named
    from agentctl.runs.workspace import open_workspace
    from agentctl.views.progress.single import TerminalObserver

    with open_workspace(given.store, trust=given.trust) as workspace:
        store, deadline = workspace.store, given.deadline(workspace.config)
        request = ExperimentRequest(
            kind, given.request(), given.flags, table, given.ray, deadline, given.only()
        )
        asked = workspace, request, given.labels(store), TerminalObserver()
        with prints_sent_to_stderr(given.as_json):
            if given.dry_run:
                plan = plan_named(*asked) if given.resume else plan_experiment(*asked)
            elif given.resume:
                outcome = run_named(*asked, partial(carry_out, store))
            else:
                outcome = carry_out(store, plan_experiment(*asked))
        if not given.dry_run:
            conclude(store, outcome, given.as_json)
        else:
            print_dry_run(plan, given.as_json)


def print_dry_run(plan: "ExperimentPlan", as_json: bool) -> None:
    from agentctl.views import documents
    from agentctl.views.reports import experiment

    if as_json:
        documents.print_json(experiment.dry_run_document(plan.group))
    else:
        experiment.print_dry_run(plan.group, plan.only)


def carry_out(store: "Store", plan: "ExperimentPlan") -> "Outcome":
    from agentctl.experiments.launcher import run_experiment
    from agentctl.views.progress.pool import following_pool

    with following_pool() as observer:
        return run_experiment(store, plan, observer)


def conclude(store: "Store", outcome: "Outcome", as_json: bool) -> None:
    from agentctl.analysis.checks.recorded import recorded_findings
    from agentctl.analysis.results.experiment import experiment_results
    from agentctl.runs.specs import group_spec
    from agentctl.store.read.lineage import model_chain
    from agentctl.store.read.queries import get_run
    from agentctl.views import documents, terminal
    from agentctl.views.reports import check, experiment

    group, member = outcome.run, outcome.member and get_run(store, outcome.member.id)
    findings = recorded_findings(store, member or group)
    if as_json:
        is_search = group_spec(group).experiment == "tune"
        document = experiment.group_document(
            group, experiment_results(store, group) if is_search else None, findings
        )
        documents.print_json(
            document | ({"member": documents.run_document(member)} if member else {})
        )
    elif member:
        terminal.say("")
        experiment.print_member(group, member, model_chain(store, member.id))
    else:
        terminal.say("")
        experiment.print_experiment(group, experiment_results(store, group))
    if not as_json:
        check.print_after_training(terminal.stdout(), member or group, findings)
    exit_if_stopped(outcome.signal, is_out_of_time=outcome.is_out_of_time)
    if outcome.shortfalls:
        terminal.say(experiment.shortfall_message(outcome.shortfalls), "error", "bold red")
        raise typer.Exit(1)
