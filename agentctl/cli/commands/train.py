"""The commands that make runs: train, eval, resume and rerun."""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.cli import options
from agentctl.cli.commands import experiments
from agentctl.cli.options import ENVIRONMENT, OUTPUT, Text, option, run_option, switch
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.training_options import Training, with_training_options
from agentctl.errors import InputError

if TYPE_CHECKING:
    from agentctl.agents.specs.training import TrainSpec
    from agentctl.experiments.executors.messages import Pool
    from agentctl.runs.execution import Result
    from agentctl.runs.labels import Labels
    from agentctl.runs.plans import Plan
    from agentctl.store.db.connection import Store


@with_training_options
def train_sb3(given: Training) -> None:
    """Train a Stable-Baselines3 agent, then evaluate it."""
    from agentctl.runs.workspace import open_workspace

    if given.seeds is not None:
        return experiments.run_sweep(given, {}, None)
    with open_workspace(given.store, trust=given.trust) as workspace:
        labels, pool = given.labels(workspace.store), experiments.read_pool(given.jobs, given.ray)
        with prints_sent_to_stderr(given.as_json):
            plan = given.request().plan(workspace)
            from agentctl.runs import execution
            from agentctl.views import documents
            from agentctl.views.progress import single
            from agentctl.views.runs import plans

            if given.dry_run:
                placement = execution.check_training(plan, single.TerminalObserver())
            else:
                result = _train(workspace.store, plan, labels, pool)
        if not given.dry_run:
            _conclude(workspace.store, result, given.as_json)
        elif given.as_json:
            documents.print_json(plans.plan_document(plan.spec, plan.sources, placement))
        else:
            plans.print_plan(plan.spec, plan.sources, placement)
    return None


def evaluate(
    from_run: Annotated[Text, run_option("--from", "The run whose model to score.")] = None,
    checkpoint: options.Checkpoint = None,
    trust: options.Trust = False,
    baseline: Annotated[
        Text, option("--baseline", "NAME", "Score random or greedy instead.")
    ] = None,
    episodes: Annotated[Text, option("--episodes", "N", "How many to play; 20 if omitted.")] = None,
    seed: Annotated[Text, option("--seed", "BASE", "Episode i gets seed BASE + i.")] = None,
    stochastic: Annotated[
        bool | None,
        switch("--stochastic/--deterministic", "Sample actions, or take the likeliest."),
    ] = None,
    max_steps: Annotated[Text, option("--max-steps", "N", "Cut episodes off here.")] = None,
    video: Annotated[
        Path | None, option("--video", "FILE", "Film the first episode: .gif or .mp4.", OUTPUT)
    ] = None,
    trace: Annotated[
        Path | None, option("--trace", "FILE", "Write every step as JSON Lines.", OUTPUT)
    ] = None,
    env: Annotated[
        Text, option("--env", "ENV", "For a baseline, or to try a model elsewhere.", ENVIRONMENT)
    ] = None,
    env_args: options.EnvArgs = None,
    wrappers: options.Wrappers = None,
    n_envs: Annotated[
        Text, option("--n-envs", "N", "Episodes played side by side.", ENVIRONMENT)
    ] = None,
    engine: options.Engine = None,
    device: options.Device = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Score a trained model, or a baseline, on fixed episodes."""
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.plans import plan_evaluation
    from agentctl.runs.workspace import open_workspace

    flags = {
        "episodes": episodes,
        "seed": seed,
        "stochastic": stochastic,
        "max_steps": max_steps,
        "env_args": env_args,
        "wrappers": wrappers,
        "n_envs": n_envs,
        "engine": engine,
        "device": device,
    }
    with open_workspace(store, trust=trust) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with prints_sent_to_stderr(as_json):
            plan = plan_evaluation(workspace, flags, from_run, checkpoint, baseline, env)
            from agentctl.runs.execution import run_evaluation
            from agentctl.views.progress.single import TerminalObserver

            result = run_evaluation(workspace.store, plan, labels, TerminalObserver(), video, trace)
        _conclude(workspace.store, result, as_json)


def resume(
    run: options.RunArgument,
    trust: options.Trust = False,
    engine: options.Engine = None,
    device: options.Device = None,
    threads: options.Threads = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Finish a run or an experiment that was interrupted, failed or lost."""
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.plans import plan_resume
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace

    flags = {"engine": engine, "device": device, "threads": threads}
    with open_workspace(store, trust=trust) as workspace:
        stopped = find_run(workspace.store, run, last_of_type="learn")
        pool = experiments.read_pool(jobs, ray)
        if "experiment" in stopped.spec:
            changes = flags | {"name": name, "tag": tags, "outer": outer}
            if flag := next((key for key, value in changes.items() if value), None):
                raise InputError(f"An experiment goes on as it was planned. Drop --{flag}.")
            from agentctl.experiments.launcher import names_needing_trust
            from agentctl.runs.trust import require_trust

            require_trust(stopped, is_given=trust, names=names_needing_trust(stopped.spec))
            workspace.make_user_code_importable()
            return experiments.carry_out(workspace.store, stopped, pool, as_json)
        if stopped.type == "group" and "experiment" in stopped.provenance:
            whole = stopped.provenance["experiment"][:8]
            raise InputError(f"That is a part of an experiment. Use: agentctl resume {whole}")
        # One seed of an experiment stays in its group, where it will be counted.
        home = stopped.outer_run if "experiment" in stopped.provenance else None
        labels = make_labels(workspace.store, name, parse_tags(tags), outer or home)
        with prints_sent_to_stderr(as_json):
            result = _train(workspace.store, plan_resume(workspace, stopped, flags), labels, pool)
        return _conclude(workspace.store, result, as_json)


def rerun(
    run: options.RunArgument,
    trust: options.Trust = False,
    device: options.Device = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Repeat a run from its spec and seed, and say whether it came out the same."""
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.plans import plan_rerun
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace

    with open_workspace(store, trust=trust) as workspace:
        original = find_run(workspace.store, run)
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with prints_sent_to_stderr(as_json):
            plan = plan_rerun(workspace, original, device)
            from agentctl.analysis.reproduction import compare_runs
            from agentctl.runs import execution
            from agentctl.views import documents, terminal
            from agentctl.views.progress import single
            from agentctl.views.runs import reproduction

            carry_out = (
                execution.run_training if original.type == "learn" else execution.run_evaluation
            )
            result = carry_out(workspace.store, plan, labels, single.TerminalObserver())
        verdict = compare_runs(workspace.store, original, result.run)
    if as_json:
        documents.print_json(documents.run_document(result.run) | {"rerun": asdict(verdict)})
    else:
        terminal.say("")
        reproduction.print_verdict(result.run, verdict)
    exit_unless_finished(result)


def _train(store: "Store", plan: "Plan[TrainSpec]", labels: "Labels", pool: "Pool") -> "Result":
    from agentctl.runs import execution
    from agentctl.views.progress.single import TerminalObserver

    if pool.ray is None:
        return execution.run_training(store, plan, labels, TerminalObserver())
    from agentctl.experiments.designs import check
    from agentctl.experiments.launcher import run_remotely
    from agentctl.views.progress.pool import following_pool

    check(plan, TerminalObserver(), is_remote=True)
    with following_pool() as observer:
        outcome = run_remotely(store, plan, labels, pool, observer)
    return execution.Result(outcome.run, outcome.signal)


def _conclude(store: "Store", result: "Result", as_json: bool) -> None:
    from agentctl.store.read.lineage import model_chain
    from agentctl.views import documents, terminal
    from agentctl.views.runs import report

    run = result.run
    if as_json:
        documents.print_json(documents.run_document(run))
    else:
        terminal.say("")
        report.print_result(run, model_chain(store, run.id))
    exit_unless_finished(result)


def exit_unless_finished(result: "Result") -> None:
    from agentctl.views import terminal
    from agentctl.views.runs import report

    if failed := result.failed_run:
        terminal.say(report.failure_message(failed), "error", "bold red")
        raise typer.Exit(1)
    if result.signal or result.run.status == "interrupted":
        raise typer.Exit(128 + (result.signal or signal.SIGINT))
