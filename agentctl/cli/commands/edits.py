"""The commands that change the store without running anything: new, tag and rm."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from agentctl.cli import filter_options, options
from agentctl.cli.options import option, switch
from agentctl.errors import InputError

if TYPE_CHECKING:
    from agentctl.store.types import Run

MAX_RUNS_SHOWN = 200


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
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="The runs to delete, unless filters pick them.",
            autocompletion=options.complete_run,
        ),
    ] = None,
    env: filter_options.Env = None,
    algo: filter_options.Algo = None,
    run_type: filter_options.RunType = None,
    status: filter_options.Status = None,
    tags: filter_options.Tags = None,
    where: filter_options.Where = None,
    outer: filter_options.Outer = None,
    cascade: Annotated[
        bool, switch("--cascade", "Also delete the runs inside them or built on them.")
    ] = False,
    dry_run: Annotated[bool, switch("--dry-run", "List what would go; delete nothing.")] = False,
    is_confirmed: Annotated[
        bool, switch("--yes", "Delete what the filters pick, without asking.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Delete runs with their final evaluations and checkpoints, for good.

    agentctl runs rm first --cascade --dry-run
    agentctl runs rm --status failed
    """
    from agentctl.runs.filters import make_filter
    from agentctl.runs.labels import parse_tags
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read import queries
    from agentctl.store.write.edits import delete_runs
    from agentctl.views import documents

    filters = {"env": env, "algo": algo, "type": run_type, "status": status, "outer": outer}
    # An unset variable of the shell must not make a filter that lets every run pass.
    if "" in filters.values():
        raise InputError("A filter is empty. Nothing was deleted.")
    if bool(runs) == bool(tags or where or any(filters.values())):
        raise InputError("Either name runs, or pick them with filters such as --status or --outer.")
    with open_workspace(store) as workspace:
        opened = workspace.store
        if runs:
            run_ids = [find_run(opened, name).id for name in runs]
        else:
            wanted = make_filter(opened, tags=parse_tags(tags), where=where or (), **filters)
            run_ids = queries.ids_passing(opened, wanted)
        picked = delete_runs(opened, run_ids, cascade=cascade, dry_run=True)
        ids = [run.id for run in picked]
        known = set(ids)
        size = sum(queries.run_sizes(opened, [r for r in picked if r.outer_run not in known]))
        is_preview = dry_run or not (runs or is_confirmed)
        if ids and not is_preview:
            delete_runs(opened, ids, cascade=False)
        if as_json:
            documents.print_json({"would_delete" if is_preview else "deleted": ids})
        else:
            _print_deletion(picked, size, "Would delete" if is_preview else "Deleted")
        if is_preview and picked and not dry_run:
            if as_json or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
                raise InputError("Nothing was deleted. Add --yes to delete these runs.")
            if typer.confirm("Delete them for good?"):
                # Just those that were shown, whatever has passed the filters since.
                delete_runs(opened, ids, cascade=False)
                print("Deleted.")


def _print_deletion(runs: Sequence["Run"], size: int, verb: str) -> None:
    from agentctl.views import formats
    from agentctl.views.runs import listings

    if not runs:
        print("No run matches.")
        return
    listings.print_runs(runs[:MAX_RUNS_SHOWN])
    if more := len(runs[MAX_RUNS_SHOWN:]):
        print(f"and {more:,} more, which --json lists")
    files = f", with {formats.size(size)} of checkpoints" if size else ""
    print(f"\n{verb} {formats.counted(len(runs), 'run')}{files}.")
