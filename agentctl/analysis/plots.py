"""Chooses the curves that `runs plot` and a run's page show."""

import re
from collections.abc import Callable, Sequence

from agentctl.agents.metrics.keys import EVALUATION_RETURN, PERIODIC, TRAINING_RETURN
from agentctl.analysis.curves import Curve, group_curves, joined_curves, own_curves
from agentctl.errors import InputError
from agentctl.runs.filters import matching_keys
from agentctl.store.db.connection import Store
from agentctl.store.measures import is_measure
from agentctl.store.read.lineage import model_chain, runs_inside
from agentctl.store.read.queries import get_runs
from agentctl.store.types import SUMMARY_METRICS, Run

MAX_PLOTS = 8
REWARD_KEYS = (TRAINING_RETURN, EVALUATION_RETURN)


def plotted_curves(
    store: Store,
    named: Sequence[Run],
    wanted: Sequence[str],
    *,
    chain: bool,
    exact: bool,
    note: Callable[[str], None],
) -> list[Curve]:
    """The runs' curves of the metrics that match `wanted`, or else of their rewards.

    `note` is told of each run that has none of them. If no run has any, it raises.
    """
    runs = list({run.id: run for run in named}.values())
    sources = _runs_with_keys(store, runs, chain=chain)
    keys = list(dict.fromkeys(key for text in wanted for key in matching_keys(sources, text)))
    keys = _with_periodic(sources, keys)
    if len(keys) > MAX_PLOTS:
        raise InputError(f"That matches {len(keys)} metrics, such as {keys[0]}. Be more exact.")
    keys = keys or _default_keys(sources, REWARD_KEYS, len(REWARD_KEYS))
    curves = []
    for run in runs:
        if run.type == "group":
            own = group_curves(store, run, keys, chain=chain, exact=exact)
        elif chain:
            own = joined_curves(store, run, keys)
        elif run.type == "evaluate":
            raise InputError(
                f"Run {run.short_id} is an evaluation, and has no curve. "
                "--chain plots the training behind it."
            )
        else:
            own = own_curves(store, run, keys, exact=exact)
        if not own and len(runs) > 1:
            note(f"Run {run.short_id} has no such curve.")
        curves += own
    if not curves:
        raise InputError(
            "There is no such curve yet. `agentctl runs metrics RUN` lists the others."
        )
    return curves


def overview_curves(
    store: Store, run: Run, usual_keys: Sequence[str], max_keys: int, max_settings: int
) -> dict[str, list[Curve]]:
    """The curves that sum a run up, by key. An evaluation has none."""
    if run.type == "evaluate":
        return {}
    keys = _default_keys(_runs_with_keys(store, [run], chain=False), usual_keys, max_keys)
    if run.type == "group":
        curves = group_curves(store, run, keys, chain=False, max_settings=max_settings)
    else:
        curves = own_curves(store, run, keys)
    return {key: [curve for curve in curves if curve.key == key] for key in keys}


def _with_periodic(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    """The keys, and after each measure of the env its curve in periodic evaluation."""
    completed = []
    for key in keys:
        has_both = is_measure(key) and any(PERIODIC + key in run.metrics for run in runs)
        completed += [key, PERIODIC + key] if has_both else [key]
    return list(dict.fromkeys(completed))


def _runs_with_keys(store: Store, runs: Sequence[Run], *, chain: bool) -> list[Run]:
    """The runs, and enough of those behind and inside them to know every key they can plot."""
    behind = [link for run in runs if chain for link in model_chain(store, run.id)]
    inside = [
        member for run in runs if run.type == "group" for member in runs_inside(store, run.id)
    ]
    # Our own runs of one algorithm and with the same measures have the same keys. Another tool's
    # can have any.
    alike = {
        run.id if run.source else (run.algo, *run.metrics): run
        for run in inside
        if run.checkpoints or run.source
    }
    others = get_runs(store, [run.id for run in (*behind, *alike.values())], all_metrics=True)
    return [*runs, *others.values()]


def _default_keys(runs: Sequence[Run], usual: Sequence[str], limit: int) -> list[str]:
    """The usual keys, unless the runs have only keys of their own. Of those, rewards come first."""
    keys = {key for run in runs for key in run.metrics} - set(SUMMARY_METRICS)
    if keys & set(usual) or not any(run.source or run.type == "group" for run in runs):
        return list(usual)
    return sorted(keys, key=lambda key: (not re.search("rew|return", key), key))[:limit]
