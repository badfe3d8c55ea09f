"""The command that says why a training does not learn."""

from typing import Annotated

import typer

from agentctl.analysis.checks import require_subject
from agentctl.cli import options
from agentctl.cli.commands import experiments
from agentctl.cli.exits import exit_if_stopped
from agentctl.cli.options import Text, run_option, switch
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.settings import Flags, with_flags
from agentctl.config import settings
from agentctl.errors import InputError


@with_flags(*settings.CHECK.values(), *settings.TRY.values())
def check(
    flags: Flags,
    env: Annotated[Text, typer.Argument(metavar="ENV", help=settings.SWEEP["env"].help)] = None,
    from_run: Annotated[
        Text, run_option("--from", "Check this run, its env and its policy.")
    ] = None,
    is_tried: Annotated[
        bool, switch("--try", "Train the suggested flags against the original.")
    ] = False,
    code: options.Code = None,
    trust: options.Trust = False,
    ray: options.Ray = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find out why an env or a run does not learn. The exit status is 1 if there are findings.

    agentctl check CartPole-v1
    agentctl check --from last --try
    """
    of_trial = {key: flags[key] for key in settings.TRY}
    unused = {**of_trial, "ray": ray, "name": name, "tag": tags, "outer": outer}
    if not is_tried and (key := next((key for key in unused if unused[key]), None)):
        raise InputError(f"--{key.replace('_', '-')} is for the runs of --try. Add --try.")
    require_subject(env, from_run)
    from agentctl.analysis.checks.diagnosis import diagnose
    from agentctl.experiments.remedies import judge, plan_trial
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.progress.single import TerminalObserver
    from agentctl.views.reports import check as report

    settings.flag_layer(of_trial, settings.TRY)
    with open_workspace(store, trust=trust) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with prints_sent_to_stderr(as_json):
            own = {key: flags[key] for key in settings.CHECK}
            diagnosis = diagnose(workspace, env, from_run, own, code)
        for text in diagnosis.notes:
            terminal.note(text)
        if not as_json:
            report.print_diagnosis(diagnosis, suggests_trying=not is_tried)
        outcome = verdict = None
        with prints_sent_to_stderr(as_json):
            asked = workspace, diagnosis, of_trial, labels, TerminalObserver(), ray
            if trial := is_tried and plan_trial(*asked):
                terminal.say("")
                outcome = experiments.carry_out(workspace.store, trial.plan)
                verdict = judge(workspace, trial, outcome.run)
            elif is_tried:
                terminal.note("No finding has flags, so there is nothing to try.")
    if as_json:
        documents.print_json(report.document(diagnosis, verdict))
    elif verdict:
        report.print_verdict(verdict)
    if outcome and not outcome.is_out_of_time:
        exit_if_stopped(outcome.signal, is_out_of_time=False)
    raise typer.Exit(int(bool(diagnosis.findings)))
