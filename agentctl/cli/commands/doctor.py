"""The doctor command."""

from contextlib import closing
from pathlib import Path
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
    """Check the store's database and files, and what is installed."""
    from agentctl.config.file import find_config
    from agentctl.runs.workspace import find_store
    from agentctl.store.db.connection import Store
    from agentctl.store.maintenance.doctor import database_faults, examine
    from agentctl.store.maintenance.reclaim import compact, remove_spares
    from agentctl.store.maintenance.rescue import rescue
    from agentctl.store.write.liveness import mark_lost_runs
    from agentctl.views import documents, formats
    from agentctl.views.reports import health

    done = []
    # Not as a workspace: opening one would stop at a damaged database.
    with closing(Store(find_store(store, find_config(Path.cwd())))) as opened:
        faults = database_faults(opened)
        if repair and faults:
            done += health.rescue_lines(rescue(opened))
            faults = []
        if not faults and opened.file.exists():
            mark_lost_runs(opened)
            wanted = {"leftover": repair or reclaim, "unlisted": reclaim, "buffer": reclaim}
            wanted["unknown"] = delete_unknown
            if kinds := [kind for kind in wanted if wanted[kind]]:
                gone = remove_spares(opened, kinds)
                freed = sum(each.size for each in gone)
                freed += compact(opened) if reclaim else 0
                done.append(f"Deleted {formats.counted(len(gone), 'item')}: {formats.size(freed)}.")
        found = examine(opened, database_faults(opened) if done else faults)
    if as_json:
        documents.print_json(health.health_document(opened, found, done))
    else:
        health.print_health(opened, found, done)
    if not found.is_healthy:
        raise typer.Exit(1)
