"""The commands that only read: lists, trees, one run, and the leaderboard."""

from typing import Annotated

import typer

from agentctl.agents.errors import did_you_mean, unknown_choice
from agentctl.cli import filter_options, options
from agentctl.cli.options import Text, Texts, option, output_format, row_limit, switch
from agentctl.errors import InputError

Metric = Annotated[
    Text, option("--metric", "KEY[:min]", "Rank by it, as success_rate or info/cost:min.")
]

MAX_RUNS_OF_SCRIPT = 20


def list_runs(
    env: filter_options.Env = None,
    algo: filter_options.Algo = None,
    run_type: filter_options.RunType = None,
    status: filter_options.Status = None,
    tags: filter_options.Tags = None,
    where: filter_options.Where = None,
    outer: filter_options.Outer = None,
    columns: Annotated[
        Texts, option("--columns", "A,B", "Add settings, tags, metrics or size, as gamma,size.")
    ] = None,
    sort: Annotated[
        str, option("--sort", "KEY", "reward, training_reward, steps, size, env or any metric.")
    ] = "created",
    reverse: Annotated[bool, switch("--reverse", "Smallest or oldest first.")] = False,
    limit: options.Limit = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """List runs, newest first.

    agentctl runs list --env CartPole-v1 --where 'reward>400'
    """
    from agentctl.analysis.columns import chosen_columns
    from agentctl.runs import filters
    from agentctl.runs.labels import parse_tags
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read import queries
    from agentctl.store.read.selection import SIZE
    from agentctl.views import documents, formats
    from agentctl.views.runs import listings

    output = output_format(as_json, as_csv)
    with open_workspace(store) as workspace:
        wanted = filters.make_filter(
            workspace.store,
            env=env,
            algo=algo,
            type=run_type,
            status=status,
            tags=parse_tags(tags),
            where=where or (),
            outer=outer,
        )
        order = filters.make_order(workspace.store, sort, reverse)
        columns = [*(columns or ()), *[SIZE] * (order.key == SIZE)]
        shown_anyway = ("created", "reward", "mean_reward", "step_count", SIZE, *filters.TEXT_KEYS)
        keys = dict.fromkeys([order.key, *(condition.key for condition in wanted.conditions)])
        extra_keys = [key for key in keys if key not in shown_anyway]
        max_rows = row_limit(limit, output, for_tables=30)
        runs = queries.list_runs(
            workspace.store,
            wanted,
            order,
            max_rows,
            all_metrics=as_json or bool(extra_keys or columns),
        )
        chosen = chosen_columns(workspace.store, runs, columns)
        if output == "json":
            documents.print_json(listings.run_documents(runs, chosen))
        elif output == "csv":
            documents.print_csv(*listings.run_csv_table(runs, chosen))
        elif runs:
            if SIZE in chosen:
                chosen[SIZE] = [formats.size(size) if size else None for size in chosen[SIZE]]
            listings.print_runs(runs, extra_keys, chosen)
            if len(runs) == max_rows:
                listings.print_rest(queries.count_runs(workspace.store, wanted) - len(runs), "run")
        elif queries.newest_run_id(workspace.store):
            hint = did_you_mean(env, queries.known_values(workspace.store, "env")) if env else ""
            print(f"No run matches.{'' if f' {env}?' in hint else hint}")
        else:
            listings.print_empty(workspace.store.folder)


def show(
    run: options.RunArgument,
    record: Annotated[
        bool, switch("--record", "Print its content-addressed record, as JSON.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show one run: its rewards, parents, settings, versions and checkpoints.

    agentctl runs show last
    """
    from agentctl.analysis.checks.recorded import recorded_findings
    from agentctl.analysis.figures.curves import own_curves
    from agentctl.runs.references import find_run
    from agentctl.runs.specs import group_spec, script_spec
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.lineage import model_chain, resumption, runs_inside
    from agentctl.store.records.bodies import find_record
    from agentctl.views import documents, terminal
    from agentctl.views.charts import layout, plots
    from agentctl.views.reports import check
    from agentctl.views.runs import listings, report

    with open_workspace(store) as workspace:
        found = find_run(workspace.store, run)
        findings = [] if record else recorded_findings(workspace.store, found)
        if record:
            if not found.record_id:
                raise InputError(f"Run {found.short_id} has not ended, so it has no record yet.")
            body = find_record(workspace.store, found.record_id, with_secrets=True)
            documents.print_json({"identifier": found.record_id, "body": body})
        elif as_json and group_spec(found).experiment == "tune":
            from agentctl.analysis.results.experiment import experiment_results
            from agentctl.views.reports.experiment import group_document

            results = experiment_results(workspace.store, found)
            documents.print_json(group_document(found, results, findings))
        elif as_json:
            documents.print_json(documents.run_document(found, findings=findings))
        else:
            curves = own_curves(workspace.store, found, layout.overview_keys(found.metrics))
            chain = model_chain(workspace.store, found.id)
            resumed_as = resumption(workspace.store, found)
            report.print_run(found, chain, plots.sparkline_facts(curves), resumed_as)
            if script_spec(found) and (inside := runs_inside(workspace.store, found.id)):
                print()
                listings.print_runs(inside[:MAX_RUNS_OF_SCRIPT])
                if more := len(inside[MAX_RUNS_OF_SCRIPT:]):
                    print(f"{more:,} more: agentctl runs list --outer {found.short_id}")
            role = group_spec(found)
            if role.experiment is not None or role.variation is not None:
                # These import NumPy, which no other run needs.
                from agentctl.analysis.results.experiment import experiment_results
                from agentctl.views.reports.experiment import print_results

                print_results(found, experiment_results(workspace.store, found))
            check.print_after_training(terminal.stdout(), found, findings)


def tree(
    run: Annotated[
        Text,
        typer.Argument(
            metavar="RUN",
            help="Draw only what hangs beneath this run.",
            autocompletion=options.complete_run,
        ),
    ] = None,
    by: Annotated[
        Text, option("--by", "RELATION", "Follow one relation only: outer (──) or model (─▶).")
    ] = None,
    unfold: Annotated[bool, switch("--all", "Open large groups too.")] = False,
    limit: options.Limit = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Draw each run beneath the one that holds it (──) or that it started from (─▶).

    agentctl runs tree
    """
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.lineage import count_roots, run_forest
    from agentctl.views import documents
    from agentctl.views.runs import listings
    from agentctl.views.runs.tree import print_tree

    if by not in (None, "outer", "model"):
        raise unknown_choice("relation", by or "", ("outer", "model"))
    with open_workspace(store) as workspace:
        max_rows = row_limit(limit, output_format(as_json, False), for_tables=20)
        root_id = None if run is None else find_run(workspace.store, run).id
        roots = run_forest(
            workspace.store, root_id=root_id, by=by, limit=max_rows, all_metrics=as_json
        )
        if as_json:
            documents.print_forest_json(roots)
        elif roots:
            print_tree(roots, by, opened=lambda group: unfold or group.id == root_id)
            if len(roots) == max_rows and run is None:
                listings.print_rest(count_roots(workspace.store, by) - len(roots), "tree")
        else:
            listings.print_empty(workspace.store.folder)


def episodes(
    run: options.RunArgument,
    periodic: Annotated[
        bool, switch("--periodic", "List the episodes of a training's periodic evaluations.")
    ] = False,
    chain: Annotated[
        bool, switch("--chain", "List the episodes of all the training behind it.")
    ] = False,
    limit: options.Limit = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """List a run's episodes. A limit keeps the last ones.

    agentctl runs episodes last --csv
    """
    from agentctl.analysis.figures.curves import joined_episodes
    from agentctl.runs.references import find_run, last_training
    from agentctl.runs.specs import is_scripts_evaluation
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.series import read_episodes
    from agentctl.views import documents
    from agentctl.views.runs import listings

    output = output_format(as_json, as_csv)
    with open_workspace(store) as workspace:
        found = last_training(workspace.store, find_run(workspace.store, run))
        periodic = periodic or is_scripts_evaluation(found)
        max_rows = row_limit(limit, output, for_tables=50)
        if chain:
            played = joined_episodes(workspace.store, found, periodic=periodic, last=max_rows)
        else:
            played = read_episodes(workspace.store, found.id, periodic=periodic, last=max_rows)
    if output == "json":
        documents.print_json([vars(episode) for episode in played])
    elif output == "csv":
        columns = listings.episode_csv_columns(played)
        documents.print_csv(columns, map(listings.episode_csv_row, played))
    elif played:
        listings.print_episodes(played, "eval" if periodic or found.type != "learn" else "training")
        listings.print_rest(played[0].index, "episode")
    else:
        print(f"Run {found.short_id} has no {'periodic evaluation' if periodic else 'episode'}.")


def metrics(
    run: options.RunArgument,
    wanted: Annotated[
        Texts, option("--metric", "KEY", "Only keys that hold this text. Repeatable.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """List a run's metrics, or every point of one of them.

    agentctl runs metrics last --metric train/
    """
    from agentctl.runs.filters import matching_keys
    from agentctl.runs.references import find_run, last_training
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.series import read_series
    from agentctl.views import documents
    from agentctl.views.runs import listings

    output = output_format(as_json, as_csv)
    with open_workspace(store) as workspace:
        found = last_training(workspace.store, find_run(workspace.store, run))
        keys = (
            [key for text in wanted for key in matching_keys(found.metrics, text)]
            if wanted
            else None
        )
        series = read_series(workspace.store, found.id, keys)
    if output == "json":
        documents.print_json(series)
    elif output == "csv":
        rows = ({"key": k, "step": s, "value": v} for k in series for s, v in series[k])
        documents.print_csv(("key", "step", "value"), rows)
    elif wanted and len(series) == 1:
        listings.print_points(*next(iter(series.items())))
    elif series:
        listings.print_metric_overview(series)
    else:
        print(f"Run {found.short_id} has no metrics.")


def leaderboard(
    env: Annotated[Text, typer.Argument(metavar="ENV", help="Only this env.")] = None,
    metric: Metric = None,
    limit: options.Limit = None,
    store: options.Store = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Rank what you have trained on each env, by its evaluations.

    agentctl leaderboard CartPole-v1
    """
    from agentctl.analysis.objectives import read_objective
    from agentctl.analysis.results.leaderboard import rank_settings
    from agentctl.runs.filters import check_env
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read import queries
    from agentctl.views import documents, terminal
    from agentctl.views.reports import leaderboard as view
    from agentctl.views.runs import listings

    output = output_format(as_json, as_csv)
    with open_workspace(store) as workspace:
        objective = read_objective(workspace.store, metric)
        max_rows = row_limit(limit, output, for_tables=10)
        rankings = rank_settings(workspace.store, env, max_rows, objective)
        envs = [] if rankings else queries.known_values(workspace.store, "env")
        if envs:
            check_env(workspace.store, env)
    if output != "table":
        for ranking in rankings:
            for remark in filter(None, [*ranking.notes, view.left_out(ranking)]):
                terminal.say(f"{ranking.board.env}. {remark}")
    if output == "json":
        documents.print_json(view.board_rows(rankings))
    elif output == "csv":
        rows = view.board_rows(rankings)
        documents.print_csv(view.csv_columns(rows), rows)
    elif rankings:
        view.print_boards(rankings)
    elif envs:
        print("No model has been evaluated yet. Try: agentctl eval --from last")
    else:
        listings.print_empty(workspace.store.folder)
