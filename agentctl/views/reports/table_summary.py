"""A walk through a table, for someone who has never heard of RL."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agentctl.runs.specs import spec_of
from agentctl.store.types import Run, short_id
from agentctl.views import formats
from agentctl.views.tables import print_trimmed
from agentctl.views.terminal import stdout, visible

Step = Mapping[str, Any]
_SCORES = {"uniformity": "alike within", "diversity": "different between", "novelty": "new"}


def summary_document(run: Run, start: Step, steps: Sequence[Step]) -> dict[str, Any]:
    spec = spec_of(run)
    assert spec
    recipe = spec.environment
    data, derived = recipe.facts["data"], recipe.facts["derived"]
    return {
        "run": run.id,
        "table": recipe.args["table"],
        "rows": data["rows"],
        "columns": [key.removeprefix("bins of ") for key in data if key.startswith("bins of ")],
        "dropped": derived["dropped"],
        "notes": derived.get("notes", []),
        "start": start,
        "steps": steps,
        "best_step": max(range(len(steps)), key=lambda i: steps[i]["utility"], default=None),
    }


def print_summary(summary: Mapping[str, Any]) -> None:
    console, steps, rows = stdout(), summary["steps"], summary["rows"]

    def say(text: str, style: str = "") -> None:
        print_trimmed(console, Text(visible(text), style))

    say(f"{summary['table']}: {rows:,} rows", "bold")
    say(f"Columns: {', '.join(summary['columns'])}")
    if summary["dropped"]:
        dropped = ", ".join(f"{name} ({why})" for name, why in summary["dropped"].items())
        say(f"Left out: {dropped}")
    say(
        "Each step shows a few groups of rows. It scores from 0 to 1 for groups that are alike "
        "within, different from each other, and not shown before.",
        "dim",
    )
    console.print()
    say("Start", "bold")
    _print_sets(console, summary["start"], rows)
    for number, step in enumerate(steps, start=1):
        say(f"Step {number}. {step['words']}", "bold")
        say(_score(step), "dim")
        _print_sets(console, step, rows)
    best, last = steps[summary["best_step"]], steps[-1]
    say(f"Best summary found: step {summary['best_step'] + 1}", "bold")
    say(_score(best), "dim")
    _print_sets(console, best, rows)
    groups = formats.counted(last["sets_seen"], "group")
    say(f"Shown in all: {groups}, with {last['coverage']:.0%} of the rows.")
    if purity := last.get("best_purity"):
        say(f"Purest group per label: {', '.join(f'{k} {v:.0%}' for k, v in purity.items())}.")
    say(f"Recorded as run {short_id(summary['run'])}.", "dim")


def _score(step: Step) -> str:
    parts = [f"{_SCORES[name]} {value:.2f}" for name, value in step.get("scores", {}).items()]
    return f"score {step['utility']:.2f}" + (f": {', '.join(parts)}" if parts else "")


def _print_sets(console: Console, step: Step, rows: int) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for shown in step["sets"]:
        text = Text(visible(shown["description"]))
        for trait in shown["stands_out"]:
            text.append(f"\n  · {visible(trait)}", "dim")
        grid.add_row(formats.counted(shown["size"], "row").rjust(len(f"{rows:,} rows")), text)
    print_trimmed(console, Padding(grid, (0, 0, 0, 2), expand=False))
    console.print()
