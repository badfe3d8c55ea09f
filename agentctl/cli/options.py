"""Options that several commands share, defined once."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from agentctl.agents.specs.options import MACHINE
from agentctl.errors import BAD_INPUT, InputError

OUTPUT = "Output"
RECORD = "Record"
RUN_HELP = "An id or its start, a name, last, or best:ENV."
COMPLETIONS = 30
Text = str | None
Texts = list[str] | None


def complete_run(incomplete: str) -> list[tuple[str, str]]:
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.queries import list_runs
    from agentctl.store.read.selection import RunFilter

    try:
        with open_workspace() as workspace:
            runs = list_runs(workspace.store, RunFilter(), limit=COMPLETIONS)
    except BAD_INPUT:
        return []
    choices = [("last", "the newest run")]
    for run in runs:
        # A shell may expand what it is offered, so only plain words are.
        is_plain = run.name and all(
            character.isalnum() or character in "-_." for character in run.name
        )
        words = [run.short_id, run.name] if run.name and is_plain else [run.short_id]
        choices += [(word, f"{run.type}, {run.status}") for word in words]
    return [choice for choice in choices if choice[0].startswith(incomplete)]


def _store_or_global(context: typer.Context, value: str | None) -> str | None:
    """`--store` may also stand before the command."""
    return value or context.find_root().params.get("store")


def option(name: str, metavar: str, help: str, panel: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel)  # type: ignore[no-any-return]


def switch(name: str, help: str, panel: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(name, help=help, rich_help_panel=panel)  # type: ignore[no-any-return]


def run_option(name: str, help: str, panel: str | None = None) -> typer.models.OptionInfo:
    info = option(name, "RUN", help, panel)
    info.autocompletion = complete_run
    return info


RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help=RUN_HELP, autocompletion=complete_run)
]
RunArguments = Annotated[
    list[str], typer.Argument(metavar="RUN", help=RUN_HELP, autocompletion=complete_run)
]
Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="FOLDER",
        help="Use this store instead of the nearest .agentctl.",
        callback=_store_or_global,
    ),
]
Json = Annotated[bool, switch("--json", "Print one JSON document.", OUTPUT)]
Csv = Annotated[bool, switch("--csv", "Print the table as CSV.", OUTPUT)]
Image = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Save a .pdf, .svg or .png.", rich_help_panel=OUTPUT
    ),
]
Limit = Annotated[
    int | None,
    typer.Option(
        "--limit",
        metavar="N",
        min=0,
        help="Show at most N; 0 for all. JSON and CSV default to all.",
    ),
]

Name = Annotated[str | None, option("--name", "NAME", "A name to find the run by.", RECORD)]
Tags = Annotated[list[str] | None, option("--tag", "K=V", "A tag. Repeatable.", RECORD)]
Outer = Annotated[
    str | None, run_option("--outer", "Put the run inside this group or run.", RECORD)
]

Checkpoint = Annotated[
    str | None, option("--checkpoint", "WHICH", "With --from: final, best, latest or a step.")
]
Code = Annotated[
    str | None, option("--code", "WHICH", "The run's stored code, or today's: stored or current.")
]
Trust = Annotated[bool, switch("--trust", "Let an imported run use any code that it names.")]
NoWeights = Annotated[bool, switch("--no-weights", "Leave the checkpoints' files out.")]
NoCode = Annotated[bool, switch("--no-code", "Leave your own source files out.")]
WithState = Annotated[
    bool, switch("--with-state", "Send the envs' attributes too, which an exact resume needs.")
]
WithFlaggedCode = Annotated[
    bool, switch("--with-flagged-code", "Send source files even if they seem to hold a secret.")
]
Ray = Annotated[str | None, option("--ray", "ADDRESS", "Run on this Ray cluster.", MACHINE)]


def output_format(as_json: bool, as_csv: bool) -> Literal["json", "csv", "table"]:
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    return "json" if as_json else "csv" if as_csv else "table"


def row_limit(limit: int | None, output: str, for_tables: int) -> int | None:
    """A table says when it is cut short. A document could not, so it never is unasked."""
    if limit is None:
        return for_tables if output == "table" else None
    return min(limit, 2**62) or None
