"""The doctor command."""

from typing import Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import switch


def doctor(
    repair: Annotated[
        bool, switch("--repair", "Remove half-written files, and rescue a damaged database.")
    ] = False,
    reclaim: Annotated[
        bool, switch("--reclaim", "Delete what is spare, and compact the database.")
    ] = False,
    delete_unknown: Annotated[
        bool, switch("--delete-unknown", "Delete weights that the database does not know.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check the store's database and files, and what is installed.

    agentctl doctor --reclaim
    """
    from agentctl.analysis.health import check_health
    from agentctl.views import documents
    from agentctl.views.reports import health as view

    health = check_health(store, repair=repair, reclaim=reclaim, delete_unknown=delete_unknown)
    if as_json:
        documents.print_json(view.health_document(health))
    else:
        view.print_health(health)
    if not health.report.is_healthy:
        raise typer.Exit(1)
