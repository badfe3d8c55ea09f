"""Comparisons, leaderboards and data frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentctl.api.calls import PathName, workspace_at
from agentctl.errors import InputError
from agentctl.runs import filters
from agentctl.runs.labels import checked_tags
from agentctl.runs.references import RunName, find_run, find_runs
from agentctl.runs.specs import group_spec
from agentctl.store.db.connection import Store
from agentctl.store.read import queries, selection
from agentctl.store.types import Run

if TYPE_CHECKING:
    from pandas import DataFrame


def compare(
    *runs: RunName,
    metric: str | None = None,
    by: str | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    threshold: float | Mapping[str, float] | None = None,
    curve: str = "training",
    store: PathName | None = None,
) -> dict[str, Any]:
    """What `agentctl compare --json` prints."""
    from agentctl.analysis.results.comparison_options import read_options
    from agentctl.analysis.results.grids.findings import compare_runs
    from agentctl.views.reports.findings import document, require_tables

    scales = [f"{env}={low},{high}" for env, (low, high) in (ranges or {}).items()]
    by_env = threshold if isinstance(threshold, Mapping) else {"": threshold}
    bounds = [
        f"{env}={score}".removeprefix("=") for env, score in by_env.items() if score is not None
    ]
    with workspace_at(store) as workspace:
        options = read_options(workspace.store, metric, scales, bounds, curve)
        named = _named(workspace.store, runs)
        found = compare_runs(workspace.store, named, options, by, with_final_scores=True)
    require_tables(found)
    return document(found)


def importance(search: RunName, *, store: PathName | None = None) -> dict[str, float]:
    """Each setting's share of the differences between a search's trials, the largest first.

    Raises InputError if the trials cannot tell.
    """
    from agentctl.analysis.results.experiment import experiment_results
    from agentctl.experiments.importance import importance_of

    with workspace_at(store) as workspace:
        group = find_run(workspace.store, search)
        if group_spec(group).experiment != "tune":
            raise InputError(f"Run {group.short_id} is no search.")
        shares, note = importance_of(group, experiment_results(workspace.store, group))
    if shares is None:
        raise InputError(note)
    return dict(shares)


def leaderboard(
    env: str | None = None,
    *,
    metric: str | None = None,
    limit: int | None = None,
    store: PathName | None = None,
) -> list[dict[str, Any]]:
    """What `agentctl leaderboard --json` prints."""
    from agentctl.analysis.objectives import read_objective
    from agentctl.analysis.results.leaderboard import rank_settings
    from agentctl.views.reports.leaderboard import board_rows

    with workspace_at(store) as workspace:
        objective = read_objective(workspace.store, metric)
        rankings = rank_settings(workspace.store, env, checked_limit(limit), objective)
        if not rankings:
            filters.check_env(workspace.store, env)
    return board_rows(rankings)


def play_episode(
    *runs: RunName,
    episode: int = 0,
    each_seed: bool = False,
    code: str | None = None,
    trust: bool = False,
    store: PathName | None = None,
) -> dict[str, Any]:
    """Plays an episode again, and returns what `agentctl runs plot --episode N --json` prints."""
    from agentctl.analysis.episode_plots import episode_plot
    from agentctl.views.charts.episode import episode_document

    with workspace_at(store, trust) as workspace:
        named = _named(workspace.store, runs)
        found = episode_plot(workspace, named, episode, each_seed=each_seed, code=code)
    return episode_document(found, with_all=True)


def runs_frame(
    outer: RunName | None = None,
    *,
    env: str | None = None,
    algo: str | None = None,
    type: str | None = "learn",
    status: str | None = None,
    tags: Mapping[str, object] | None = None,
    where: str | None = None,
    store: PathName | None = None,
) -> "DataFrame":
    """A row for each run, oldest first, with its settings, tags, rewards and other metrics."""
    with workspace_at(store) as workspace:
        from agentctl.analysis.figures import frames

        chosen = _filter(workspace.store, outer, env, algo, type, status, tags, where)
        runs = queries.list_runs(workspace.store, chosen, selection.OLDEST, all_metrics=True)
        return frames.runs_frame(workspace.store, runs)


def curves_frame(
    outer: RunName | None = None,
    *,
    metrics: str | Sequence[str] = (),
    chain: bool = False,
    env: str | None = None,
    algo: str | None = None,
    status: str | None = None,
    tags: Mapping[str, object] | None = None,
    where: str | None = None,
    store: PathName | None = None,
) -> "DataFrame":
    """A row for each point of each learn run's curves, with the run's settings and tags."""
    with workspace_at(store) as workspace:
        from agentctl.analysis.figures import frames

        chosen = _filter(workspace.store, outer, env, algo, "learn", status, tags, where)
        runs = queries.list_runs(workspace.store, chosen, selection.OLDEST)
        wanted = [metrics] if isinstance(metrics, str) else metrics
        return frames.curves_frame(workspace.store, runs, wanted, chain=chain)


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and limit < 0:
        raise InputError(f"limit must be 0 or more, not {limit}.")
    return limit or None


def _named(store: Store, runs: Sequence[RunName]) -> list[Run]:
    if not runs or any(isinstance(run, list | tuple) for run in runs):
        raise InputError("Name each run or group as an argument, as in compare('ppo', 'dqn').")
    return find_runs(store, runs)


def _filter(
    store: Store,
    outer: RunName | None,
    env: str | None,
    algo: str | None,
    type: str | None,
    status: str | None,
    tags: Mapping[str, object] | None,
    where: str | None,
) -> selection.RunFilter:
    """A sweep's tags are on its group, so here they count for the runs inside too."""
    tests = [where] if where else []
    chosen = filters.make_filter(store, env=env, algo=algo, type=type, status=status, where=tests)
    within = find_run(store, outer).id if outer else None
    return replace(chosen, group_tags=checked_tags(tags or {}), within=within)
