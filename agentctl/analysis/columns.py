"""All that a table of runs can show of a run, under names that mean one thing each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agentctl.agents.errors import did_you_mean
from agentctl.analysis.grouping.settings import flat_settings
from agentctl.errors import InputError
from agentctl.store.db.connection import Store
from agentctl.store.measures import is_measure
from agentctl.store.read.lineage import outer_runs
from agentctl.store.read.queries import run_sizes
from agentctl.store.read.selection import SIZE
from agentctl.store.types import REWARD_METRICS, Run

TAG_PREFIX = "tags."
_SIDES = ("evaluation", "training")


def enclosing(run: Run, outers: Mapping[str, Run]) -> Iterator[Run]:
    """The runs that this one is nested in, from the nearest outwards."""
    seen = {run.id}
    while (outer := outers.get(run.outer_run or "")) and outer.id not in seen:
        seen.add(outer.id)
        yield (run := outer)


def identity_columns(run: Run, outers: Mapping[str, Run]) -> dict[str, Any]:
    """Which run it is. `group` is the name of the outermost group around it that has one."""
    names = [outer.name for outer in enclosing(run, outers) if outer.name and outer.type == "group"]
    plain = {name: getattr(run, name) for name in ("type", "status", "env", "algo", "seed")}
    return {"id": run.id, "name": run.name, "group": names[-1] if names else None, **plain}


def tag_columns(run: Run, outers: Mapping[str, Run]) -> dict[str, str]:
    """Its own tags, over those of the runs that it is nested in."""
    nested = reversed([run, *enclosing(run, outers)])
    return {TAG_PREFIX + key: value for owner in nested for key, value in owner.tags.items()}


def score_columns(run: Run) -> dict[str, float]:
    """Rewards and the env's measures, each as `evaluation_KEY` and as `training_KEY`."""
    scored = (run.scored_run, run if run.type == "learn" else None)
    return {
        f"{side}_{'reward' if key == 'mean_reward' else key}": value
        for side, own in zip(_SIDES, scored, strict=True)
        for key, value in (own.metrics.items() if own else ())
        if _is_score(key)
    }


def metric_columns(run: Run) -> dict[str, float]:
    """The last value of each other metric."""
    is_group = run.type == "group"
    return {key: value for key, value in run.metrics.items() if is_group or not _is_score(key)}


def chosen_columns(
    store: Store, runs: Sequence[Run], texts: Sequence[str], *, is_page: bool = False
) -> dict[str, list[Any]]:
    """A value for each run, under each name in these lists with commas.

    A name that no run has is refused, unless these are one page of several.
    """
    names = [name for text in texts for part in text.split(",") if (name := part.strip())]
    if not names:
        return {}
    outers = outer_runs(store, runs)
    rows = [
        metric_columns(run)
        | score_columns(run)
        | flat_settings(run)
        | tag_columns(run, outers)
        | identity_columns(run, outers)
        for run in runs
    ]
    if SIZE in names:
        for row, size in zip(rows, run_sizes(store, runs), strict=True):
            row[SIZE] = size
    known = {key for row in rows for key in row}
    columns = {}
    for name in names:
        # As in `--where`, a bare reward or measure is that of the evaluation.
        bare = "reward" if name == "mean_reward" else name
        keys = [key for key in (name, f"evaluation_{bare}", TAG_PREFIX + name) if key in known]
        if rows and not (keys or is_page):
            hint = did_you_mean(name, known, "It takes settings, tags and metrics.")
            raise InputError(f"--columns: none of these runs has {name!r}.{hint}")
        columns[name] = [row.get(keys[0] if keys else name) for row in rows]
    return columns


def _is_score(key: str) -> bool:
    return key in REWARD_METRICS or is_measure(key)
