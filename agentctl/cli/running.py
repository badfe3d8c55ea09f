"""The commands that make runs: train, eval and resume."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.agents.algorithms import ALGORITHMS
from agentctl.cli import options
from agentctl.cli.options import ENVIRONMENT, OUTPUT, option, run_option, switch

if TYPE_CHECKING:
    from agentctl.jobs import Result
    from agentctl.store.database import Store

AGENT = "Agent"
EVALUATION = "Evaluation and checkpoints"
Text = str | None
Texts = list[str] | None


def train_sb3(
    env: Annotated[
        Text, typer.Argument(metavar="ENV", help="A registered id, module:Id or module:Class.")
    ] = None,
    algo: Annotated[Text, option("--algo", "NAME", f"{', '.join(ALGORITHMS)}.", AGENT)] = None,
    steps: Annotated[Text, option("--steps", "N", "How long to train, as 100000 or 100k.")] = None,
    seed: Annotated[Text, option("--seed", "N", "Drawn and stored if omitted.")] = None,
    from_run: Annotated[
        Text, run_option("--from", "Start from this run's weights and settings.")
    ] = None,
    checkpoint: options.Checkpoint = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "Show each setting and its source; record nothing.")
    ] = False,
    hyperparameters: Annotated[
        Texts, option("--set", "K=V", "A hyperparameter, as gamma=0.98. Repeatable.", AGENT)
    ] = None,
    preset: Annotated[
        Text, option("--preset", "NAME", "auto, or none for SB3's defaults.", AGENT)
    ] = None,
    zoo_config: Annotated[
        Path | None, option("--zoo-config", "FILE", "Take settings from an RL Zoo file.", AGENT)
    ] = None,
    policy: Annotated[
        Text, option("--policy", "NAME", "Chosen from the observations if omitted.", AGENT)
    ] = None,
    connectors: Annotated[
        Texts, option("--connector", "CALL", "As normalize or 'frame_stack(4)'. Repeatable.", AGENT)
    ] = None,
    env_args: options.EnvArgs = None,
    wrappers: options.Wrappers = None,
    n_envs: Annotated[Text, option("--n-envs", "N", "Envs to sample from.", ENVIRONMENT)] = None,
    subprocess: Annotated[
        bool, switch("--subprocess", "Step each env in a process of its own.", ENVIRONMENT)
    ] = False,
    eval_every: Annotated[
        Text, option("--eval-every", "N", "Steps between evaluations; 0 for none.", EVALUATION)
    ] = None,
    eval_episodes: Annotated[
        Text, option("--eval-episodes", "N", "Episodes in each; 0 for no evaluation.", EVALUATION)
    ] = None,
    eval_max_steps: Annotated[
        Text, option("--eval-max-steps", "N", "Cut their episodes off here.", EVALUATION)
    ] = None,
    eval_n_envs: Annotated[
        Text, option("--eval-n-envs", "N", "Episodes played side by side.", EVALUATION)
    ] = None,
    checkpoint_every: Annotated[
        Text, option("--checkpoint-every", "N", "Steps between saves of latest.", EVALUATION)
    ] = None,
    engine: options.Engine = None,
    device: options.Device = None,
    threads: options.Threads = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Train a Stable-Baselines3 agent, then evaluate it."""
    from agentctl.labels import make_labels, parse_tags
    from agentctl.planning import plan_training
    from agentctl.workspace import open_workspace

    flags = {
        "algo": algo,
        "steps": steps,
        "seed": seed,
        "set": hyperparameters,
        "preset": preset,
        "policy": policy,
        "connectors": connectors,
        "env_args": env_args,
        "wrappers": wrappers,
        "n_envs": n_envs,
        "subprocess": subprocess or None,
        "eval_every": eval_every,
        "eval_episodes": eval_episodes,
        "eval_max_steps": eval_max_steps,
        "eval_n_envs": eval_n_envs,
        "checkpoint_every": checkpoint_every,
        "engine": engine,
        "device": device,
        "threads": threads,
    }
    with open_workspace(store) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with _prints_sent_to_stderr(as_json):
            plan = plan_training(workspace, env, flags, from_run, checkpoint, zoo_config)
            from agentctl import jobs
            from agentctl.views import documents, plans, progress

            observer = progress.TerminalObserver()
            if dry_run:
                placement = jobs.check_training(plan, observer)
            else:
                result = jobs.run_training(workspace.store, plan, labels, observer)
        if not dry_run:
            _conclude(workspace.store, result, as_json)
        elif as_json:
            documents.print_json(plans.plan_document(plan.spec, plan.sources, placement))
        else:
            plans.print_plan(plan.spec, plan.sources, placement)


def evaluate(
    from_run: Annotated[Text, run_option("--from", "The run whose model to score.")] = None,
    checkpoint: options.Checkpoint = None,
    baseline: Annotated[Text, option("--baseline", "NAME", "Score random instead.")] = None,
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
    from agentctl.labels import make_labels, parse_tags
    from agentctl.planning import plan_evaluation
    from agentctl.workspace import open_workspace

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
    with open_workspace(store) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with _prints_sent_to_stderr(as_json):
            plan = plan_evaluation(workspace, flags, from_run, checkpoint, baseline, env)
            from agentctl.jobs import run_evaluation
            from agentctl.views.progress import TerminalObserver

            result = run_evaluation(workspace.store, plan, labels, TerminalObserver(), video, trace)
        _conclude(workspace.store, result, as_json)


def resume(
    run: options.RunArgument,
    engine: options.Engine = None,
    device: options.Device = None,
    threads: options.Threads = None,
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Finish the plan of a run that was interrupted, failed or lost."""
    from agentctl.labels import make_labels, parse_tags
    from agentctl.planning import plan_resume
    from agentctl.workspace import open_workspace

    with open_workspace(store) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        with _prints_sent_to_stderr(as_json):
            plan = plan_resume(
                workspace, run, {"engine": engine, "device": device, "threads": threads}
            )
            from agentctl.jobs import run_training
            from agentctl.views.progress import TerminalObserver

            result = run_training(workspace.store, plan, labels, TerminalObserver())
        _conclude(workspace.store, result, as_json)


def _conclude(store: "Store", result: "Result", as_json: bool) -> None:
    from agentctl.store.lineage import model_chain
    from agentctl.views import documents, report, terminal

    run = result.run
    if as_json:
        documents.print_json(documents.run_document(run))
    else:
        terminal.say("")
        report.print_result(run, model_chain(store, run.id))
    if failed := result.failed_run:
        terminal.say(report.failure_message(failed), "error", "bold red")
        raise typer.Exit(1)
    if result.signal or run.status == "interrupted":
        raise typer.Exit(128 + (result.signal or signal.SIGINT))


@contextmanager
def _prints_sent_to_stderr(wanted: bool) -> Iterator[None]:
    """Keeps stdout for the JSON document, even from C libraries and worker processes."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
