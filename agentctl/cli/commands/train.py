"""The commands that make runs: train, eval, resume and rerun."""

import signal
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.agents.specs.evaluation import for_dataset
from agentctl.agents.specs.options import ENVIRONMENT
from agentctl.cli import options
from agentctl.cli.commands import experiments
from agentctl.cli.exits import exit_if_stopped
from agentctl.cli.options import OUTPUT, Text, option, run_option, switch
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.settings import Flags, Training, with_flags
from agentctl.config import settings
from agentctl.errors import InputError

if TYPE_CHECKING:
    from agentctl.agents.specs.training import TrainSpec
    from agentctl.experiments.executors.messages import Pool
    from agentctl.runs.execution import Result
    from agentctl.runs.labels import Labels
    from agentctl.runs.plans.plan import Plan
    from agentctl.runs.workspace import Workspace
    from agentctl.store.db.connection import Store


def train(given: Training) -> None:
    """Train {title}, then evaluate it.

    agentctl train {kind} {argument}
    agentctl train {kind} {argument} --steps 20k --seeds 5 --name first
    """
    from agentctl.experiments.executors.messages import Pool
    from agentctl.experiments.requeue.runs import planned_training
    from agentctl.runs.workspace import open_workspace
    from agentctl.views.progress.single import TerminalObserver

    if given.flags["seeds"] is not None:
        experiments.start_experiment("seeds", given)
        return
    if given.only() is not None:
        raise InputError("--only picks one of several runs. Add --seeds, or drop it.")
    with open_workspace(given.store, trust=given.trust) as workspace:
        labels = given.labels(workspace.store)
        pool = Pool.from_flags(given.flags["jobs"], given.ray, given.deadline(workspace.config))
        if given.dry_run:
            _dry_run(workspace, given, labels)
            return
        planning = planned_training(
            workspace,
            given.request(),
            labels,
            pool.deadline,
            TerminalObserver(),
            resume=given.resume,
        )
        with prints_sent_to_stderr(given.as_json), planning as (plan, labels):
            result = _train(workspace.store, plan, labels, pool)
        _conclude(workspace.store, result, given.as_json)


@with_flags(
    *settings.EVAL.values(),
    replace(settings.SWEEP["grid"], help="Score at each value, as env_args.g=5,10."),
    settings.POOL["jobs"],
    *settings.TIME_LIMIT.values(),
)
def evaluate(
    flags: Flags,
    from_run: Annotated[
        Text, run_option("--from", "The run, group or plain SB3 zip to score.")
    ] = None,
    checkpoint: Annotated[
        Text, option("--checkpoint", "WHICH", "With --from: final, best, latest, a step or all.")
    ] = None,
    code: options.Code = None,
    trust: options.Trust = False,
    dry_run: Annotated[
        bool, switch("--dry-run", "Check and count the evaluations; record nothing.")
    ] = False,
    ray: options.Ray = None,
    baseline: Annotated[
        Text,
        option("--baseline", "NAME", "Score random, greedy or your own module.function instead."),
    ] = None,
    video: Annotated[
        Path | None,
        option("--video", "FILE", "Save a video of the first episode: .gif or .mp4.", OUTPUT),
    ] = None,
    trace: Annotated[
        Path | None, option("--trace", "FILE", "Write every step as JSON Lines.", OUTPUT)
    ] = None,
    dataset: Annotated[
        Path | None,
        option("--dataset", "FOLDER", "Write the episodes as a Minari dataset.", OUTPUT),
    ] = None,
    env: Annotated[
        Text,
        option(
            "--env", "ENV", "For a baseline or a zip, or to try a model elsewhere.", ENVIRONMENT
        ),
    ] = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Score trained models, or a baseline, on fixed episodes.

    agentctl eval --from last --episodes 100
    agentctl eval --from first --grid max_steps=100,200
    agentctl eval --baseline random --env CartPole-v1
    """
    started_at = time.monotonic()
    from agentctl.exchange.model_files import imported_if_a_path
    from agentctl.experiments.evaluations.planning import plan_evaluations
    from agentctl.experiments.evaluations.requests import EvaluationRequest, refuse_outputs
    from agentctl.experiments.executors.messages import Pool
    from agentctl.runs.execution import execute
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.workspace import open_workspace
    from agentctl.views.progress.single import TerminalObserver

    with open_workspace(store, trust=trust) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        deadline = workspace.config.deadline(flags["max_time"], started_at)
        pool = Pool.from_flags(flags["jobs"], ray, deadline)
        own = {key: flags[key] for key in settings.EVAL}
        own = for_dataset(own) if dataset else own
        files = {"video": video, "trace": trace, "dataset": dataset}
        with prints_sent_to_stderr(as_json):
            run, remarks = imported_if_a_path(workspace, from_run, env, own, may_import=not dry_run)
        request = EvaluationRequest(
            own, run, checkpoint, baseline, env, code, flags["grid"], remarks
        )
        if is_group := ray or request.makes_many(workspace.store):
            refuse_outputs(workspace.output_files(**files))
        if is_group or dry_run:
            with prints_sent_to_stderr(as_json):
                many = plan_evaluations(workspace, request, labels, pool, TerminalObserver())
                outcome = None if dry_run else experiments.carry_out(workspace.store, many)
            if outcome:
                experiments.conclude(workspace.store, outcome, as_json)
            else:
                experiments.print_dry_run(many, as_json)
            return
        with prints_sent_to_stderr(as_json):
            plan = request.plan_one(workspace)
            outputs = workspace.output_files(**files)
            result = execute(workspace.store, plan, labels, TerminalObserver(), **outputs)
        _conclude(workspace.store, result, as_json)


@with_flags(
    *(settings.TRAIN[key] for key in settings.RESUME),
    settings.POOL["jobs"],
    replace(settings.TUNE["trials"], help="Extend a search to so many trials in all."),
    *settings.TIME_LIMIT.values(),
)
def resume(
    flags: Flags,
    run: options.RunArgument,
    code: options.Code = None,
    trust: options.Trust = False,
    ray: options.Ray = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Finish a run or an experiment that was interrupted, failed or lost.

    agentctl resume last
    """
    started_at = time.monotonic()
    from agentctl.experiments.executors.messages import Pool
    from agentctl.experiments.requests import plan_resumed_experiment, refuse_trials
    from agentctl.experiments.requeue.runs import planned_resume
    from agentctl.runs.labels import labels_for_resume, parse_tags
    from agentctl.runs.references import find_run
    from agentctl.runs.specs import group_spec
    from agentctl.runs.workspace import open_workspace
    from agentctl.views.progress.single import TerminalObserver

    changes = {key: flags[key] for key in settings.RESUME}
    with open_workspace(store, trust=trust) as workspace:
        stopped = find_run(workspace.store, run, last_of_type="learn")
        deadline = workspace.config.deadline(flags["max_time"], started_at)
        pool = Pool.from_flags(flags["jobs"], ray, deadline)
        if group_spec(stopped).experiment:
            changes |= {"name": name, "tag": tags, "outer": outer}
            with prints_sent_to_stderr(as_json):
                plan = plan_resumed_experiment(
                    workspace, stopped, changes, pool, code, TerminalObserver(), flags["trials"]
                )
                outcome = experiments.carry_out(workspace.store, plan)
            experiments.conclude(workspace.store, outcome, as_json)
            return
        refuse_trials(flags["trials"])
        labels = labels_for_resume(workspace.store, stopped, name, parse_tags(tags), outer)
        planning = planned_resume(workspace, stopped, changes, code, labels)
        with prints_sent_to_stderr(as_json), planning as (rest, labels):
            result = _train(workspace.store, rest, labels, pool)
        _conclude(workspace.store, result, as_json)


@with_flags(settings.TRAIN["device"])
def rerun(
    flags: Flags,
    run: options.RunArgument,
    code: options.Code = None,
    trust: options.Trust = False,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Repeat a run or a script with its settings and seed, and say whether it came out the same.

    agentctl rerun first
    """
    from agentctl.analysis.grouping.slots import holds_evaluations
    from agentctl.analysis.reproduction import compare_evaluations, compare_runs, compare_scripts
    from agentctl.experiments.evaluations.repeats import plan_again
    from agentctl.runs.execution import Result, execute
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.plans.repeats import plan_rerun
    from agentctl.runs.references import find_run
    from agentctl.runs.scripts.repeat import repeat_script
    from agentctl.runs.specs import script_spec
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, terminal
    from agentctl.views.progress.single import TerminalObserver
    from agentctl.views.runs import reproduction

    with open_workspace(store, trust=trust) as workspace:
        original = find_run(workspace.store, run)
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with prints_sent_to_stderr(as_json):
            if script := script_spec(original):
                if flags["device"]:
                    raise InputError("A script chooses its own device. Drop --device.")
                remark = TerminalObserver().remark
                result = Result(repeat_script(workspace, original, script, labels, code, remark))
                judge = compare_scripts
            elif holds_evaluations(original):
                device, observer = flags["device"], TerminalObserver()
                again = plan_again(workspace, original, labels, device, code, observer)
                outcome = experiments.carry_out(workspace.store, again)
                result, judge = Result(outcome.run, outcome.signal), compare_evaluations
            else:
                judge = compare_runs
                plan = plan_rerun(workspace, original, flags["device"], code)
                result = execute(workspace.store, plan, labels, TerminalObserver())
        verdict = judge(workspace.store, original, result.run)
    if as_json:
        documents.print_json(documents.run_document(result.run) | {"rerun": asdict(verdict)})
    else:
        terminal.say("")
        reproduction.print_verdict(result.run, verdict)
    exit_unless_finished(result)


def _dry_run(workspace: "Workspace", given: Training, labels: "Labels") -> None:
    from agentctl.agents.envs.probes.compiling import expected_env_engine
    from agentctl.experiments.requeue.runs import plan_named
    from agentctl.runs.execution import check_plan
    from agentctl.views import documents
    from agentctl.views.progress.single import TerminalObserver
    from agentctl.views.runs import plans

    request = given.request()
    with prints_sent_to_stderr(given.as_json):
        plan = (
            plan_named(workspace, request, labels)[0] if given.resume else request.plan(workspace)
        )
        placement = check_plan(workspace.store, plan, TerminalObserver())
        env_facts = expected_env_engine(plan.spec)
    if given.as_json:
        documents.print_json(plans.plan_document(plan.spec, plan.sources, placement) | env_facts)
    else:
        plans.print_plan(plan.spec, plan.sources, placement, env_facts)


def _train(store: "Store", plan: "Plan[TrainSpec]", labels: "Labels", pool: "Pool") -> "Result":
    from agentctl.runs.execution import execute
    from agentctl.views.progress.single import TerminalObserver

    if pool.ray is None:
        return execute(store, plan, labels, TerminalObserver(), pool.deadline)
    if plan.spec.env_runners:
        from agentctl.experiments.executors.ray_cluster import RayRunners

        with closing(RayRunners(pool.ray)) as host:
            return execute(store, plan, labels, TerminalObserver(), pool.deadline, host)
    from agentctl.experiments.launcher import run_remotely
    from agentctl.views.progress.pool import following_pool

    with following_pool() as observer:
        return run_remotely(store, plan, labels, pool, observer)


def _conclude(store: "Store", result: "Result", as_json: bool) -> None:
    from agentctl.analysis.checks.recorded import recorded_findings
    from agentctl.store.read.lineage import model_chain
    from agentctl.views import documents, terminal
    from agentctl.views.reports import check
    from agentctl.views.runs import report

    run = result.run
    findings = recorded_findings(store, run)
    if as_json:
        documents.print_json(documents.run_document(run, findings=findings))
    else:
        terminal.say("")
        report.print_result(run, model_chain(store, run.id))
        check.print_after_training(terminal.stdout(), run, findings)
    exit_unless_finished(result)


def exit_unless_finished(result: "Result") -> None:
    from agentctl.views import terminal
    from agentctl.views.runs import report

    if failed := result.failed_run:
        terminal.say(report.failure_message(failed), "error", "bold red")
        raise typer.Exit(1)
    exit_if_stopped(result.signal, is_out_of_time=result.is_out_of_time)
    if result.run.status == "interrupted":
        raise typer.Exit(128 + signal.SIGINT)
