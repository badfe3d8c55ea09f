"""What an experiment would do, and what it has come to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from agentctl.analysis.trials import was_pruned
from agentctl.experiments.grids import describe
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run
from agentctl.views import formats
from agentctl.views.documents import run_document
from agentctl.views.runs import report
from agentctl.views.tables import Column, print_facts, print_table
from agentctl.views.terminal import stdout, visible_lines

BEST_TRIALS_SHOWN = 5
MAX_SETTINGS_LISTED = 50


def group_document(store: Store, group: Run) -> dict[str, Any]:
    if group.spec["experiment"] != "tune":
        return run_document(group)
    winner = _winner(runs_inside(store, group.id))
    return run_document(group) | {"winner": winner and run_document(winner)}


def print_experiment(store: Store, group: Run) -> None:
    console = stdout()
    console.print(report.heading(group))
    print_results(store, group)
    console.print()
    command = "runs plot" if group.status == "finished" else "resume"
    print_facts(console, [("next", f"agentctl {command} {group.short_id}")])


def print_results(store: Store, group: Run) -> None:
    from agentctl.analysis.comparison import compare
    from agentctl.views.reports.comparison import print_comparison

    console, inside = stdout(), runs_inside(store, group.id)
    trials = [run for run in inside if run.type == "learn" and "trial" in run.provenance]
    if trials:
        _print_trials(trials)
    if (comparison := compare(store, [group], {})).tables:
        console.print("\nThe winner, on fresh seeds and fresh episodes:" if trials else "")
        print_comparison(comparison)
    if winner := _winner(inside):
        console.print("\nIts settings, for agentctl.toml:\n")
        console.print(Text(visible_lines(winner.spec["config"])), soft_wrap=True)


def shortfall_message(runs: Sequence[Run]) -> str:
    first = runs[0].evaluation or runs[0]
    has_cause = first.status in ("failed", "lost")
    cause = report.failure_message(first) if has_cause else f"Run {first.short_id} was stopped."
    return f"{formats.counted(len(runs), 'run')} did not finish. {cause}"


def print_dry_run(spec: Mapping[str, Any]) -> None:
    console, seeds = stdout(), formats.counted(len(spec["seeds"]), "seed")
    if spec["experiment"] == "tune":
        print_facts(console, [(key, formats.setting(text)) for key, text in spec["space"].items()])
        console.print(f"{formats.counted(spec['trials'], 'trial')}, then the winner on {seeds}.")
    else:
        count = len(spec["settings"])
        for each in spec["settings"][:MAX_SETTINGS_LISTED]:
            console.print(visible_lines(describe(each["variation"])), end="\n" * (count > 1))
        total = formats.counted(count * len(spec["seeds"]), "run")
        console.print(f"{formats.counted(count, 'setting')} with {seeds}: {total}.")
    console.print("\nThis was a dry run. Nothing was recorded.")


def _winner(inside: Sequence[Run]) -> Run | None:
    return next((run for run in inside if "config" in run.spec), None)


def _print_trials(trials: Sequence[Run]) -> None:
    console = stdout()
    states = Counter("pruned" if was_pruned(run) else run.status for run in trials)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    console.print(f"\n{formats.counted(len(trials), 'trial')}: {counts}")
    # NaN is the one reward that differs from itself.
    scored = [run for run in trials if run.reward is not None and run.reward == run.reward]
    rows = [
        [
            str(run.provenance["trial"]),
            run.short_id,
            formats.reward(run.reward),
            describe(run.provenance["variation"]),
        ]
        for run in sorted(scored, key=lambda run: -(run.reward or 0))[:BEST_TRIALS_SHOWN]
    ]
    if rows:
        columns = [Column("trial", right=True), Column("run"), Column("score", right=True)]
        print_table(console, [*columns, Column("settings", shrink_to=30, fold=True)], rows)
