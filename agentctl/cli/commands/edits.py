"""The commands that change the store without running anything: new, tag and rm."""

from typing import Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import option, switch
from agentctl.errors import InputError


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the group.")],
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Make a group, to put runs in with --outer.

    agentctl runs new ablation
    """
    from agentctl.runs.facts import group_facts
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.queries import get_run
    from agentctl.store.write.edits import create_group
    from agentctl.views import documents

    with open_workspace(store) as workspace:
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        run = get_run(workspace.store, create_group(workspace.store, group_facts(labels)))
    if as_json:
        documents.print_json(documents.run_document(run))
    else:
        print(f"Made the group {run.short_id}. Put runs in it with --outer {run.short_id}")


def tag(
    run: options.RunArgument,
    tags: Annotated[list[str] | None, typer.Argument(metavar="K=V", help="Tags to set.")] = None,
    removed: Annotated[
        list[str] | None, option("--remove", "KEY", "Remove this tag. Repeatable.")
    ] = None,
    name: Annotated[str | None, option("--name", "NAME", "Rename the run; '' clears it.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Set or remove a run's tags, or rename it.

    agentctl runs tag last paper=v2 --name baseline
    """
    from agentctl.runs.labels import checked_name, parse_tags, warn_if_taken
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.queries import get_run
    from agentctl.store.write.edits import relabel
    from agentctl.views import documents, terminal

    if not tags and not removed and name is None:
        raise InputError("Say what to change: KEY=VALUE, --remove KEY or --name NAME.")
    with open_workspace(store) as workspace:
        run_id = find_run(workspace.store, run).id
        relabel(
            workspace.store, run_id, parse_tags(tags), removed or (), name and checked_name(name)
        )
        if name:
            warn_if_taken(workspace.store, name, run_id)
        changed = get_run(workspace.store, run_id)
    if as_json:
        documents.print_json(documents.run_document(changed))
    else:
        pairs = [f"{key}={value}" for key, value in changed.tags.items()] or ["no tags"]
        named = [f'"{changed.name}"'] if changed.name else []
        print(terminal.visible("  ".join([changed.short_id, *named, *pairs])))


def remove(
    runs: options.RunArguments,
    cascade: Annotated[
        bool, switch("--cascade", "Also delete the runs inside them or built on them.")
    ] = False,
    dry_run: Annotated[bool, switch("--dry-run", "List what would go; delete nothing.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Delete runs and their checkpoints, for good.

    agentctl runs rm first --cascade --dry-run
    """
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.write.edits import delete_runs
    from agentctl.views import documents, formats
    from agentctl.views.runs import listings

    with open_workspace(store) as workspace:
        run_ids = [find_run(workspace.store, name).id for name in runs]
        gone = delete_runs(workspace.store, run_ids, cascade=cascade, dry_run=dry_run)
    if as_json:
        documents.print_json({"would_delete" if dry_run else "deleted": [run.id for run in gone]})
    else:
        listings.print_runs(gone)
        print(f"\n{'Would delete' if dry_run else 'Deleted'} {formats.counted(len(gone), 'run')}.")
