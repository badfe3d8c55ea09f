"""The command that writes runs to files."""

from typing import Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import option
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.exchange.formats.table import WRITABLE, one_of


def export(
    runs: options.RunArguments,
    target: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="The file or folder to write.")
    ],
    format_name: Annotated[str, option("--format", "NAME", f"{one_of(WRITABLE)}.")] = "bundle",
    no_weights: options.NoWeights = False,
    no_code: options.NoCode = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write runs, with all that is inside or behind them, for a colleague or another tool."""
    from agentctl.exchange.exports import export_to
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.views.reports import transfers

    with open_workspace(store) as workspace, prints_sent_to_stderr(as_json):
        named = [find_run(workspace.store, name) for name in runs]
        result = export_to(
            workspace.store,
            named,
            format_name.lower(),
            target,
            weights=not no_weights,
            code=not no_code,
            rules=workspace.config.code,
        )
    transfers.print_export(result, as_json)
