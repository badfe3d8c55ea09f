"""The commands that look at the code that a run has stored: diff and checkout."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli import options


def diff(
    run: options.RunArgument,
    other: Annotated[
        str | None,
        typer.Argument(
            metavar="OTHER",
            help="A second run. Without it, the working folder.",
            autocompletion=options.complete_run,
        ),
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show what differs in settings, versions and code.

    agentctl runs diff first second
    """
    from agentctl.agents.specs.literals import to_json_value
    from agentctl.analysis.differences import differences
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents
    from agentctl.views.runs.differences import print_differences

    with open_workspace(store) as workspace:
        first = find_run(workspace.store, run)
        second = None if other is None else find_run(workspace.store, other)
        found = differences(workspace, first, second)
    if as_json:
        settings = {key: to_json_value(list(pair)) for key, pair in found.settings.items()}
        documents.print_json(asdict(found) | {"settings": settings})
    else:
        print_differences(found)


def checkout(
    run: options.RunArgument,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the files.")
    ],
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's stored code into a folder. It overwrites nothing.

    agentctl runs checkout first -o old
    """
    from agentctl.runs.code import check_out
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.views import documents, formats, terminal

    with open_workspace(store) as workspace:
        paths = check_out(workspace.store, find_run(workspace.store, run), folder.expanduser())
    if as_json:
        documents.print_json({"path": str(folder), "files": paths})
    else:
        count = formats.counted(len(paths), "file")
        print(terminal.visible(f"Checked out {count} into {folder}: {', '.join(paths)}"))
