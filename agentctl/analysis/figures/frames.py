"""Runs and their curves as tidy pandas frames."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agentctl.agents.errors import missing_extra
from agentctl.analysis import columns
from agentctl.analysis.figures import curves
from agentctl.analysis.figures.lines import Line, labels_by_run
from agentctl.analysis.figures.plots import chosen_keys, curve_keys
from agentctl.analysis.grouping.settings import flat_settings
from agentctl.runs.specs import is_resume
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import outer_runs
from agentctl.store.types import Run

try:
    import pandas as pd
except ImportError:
    raise missing_extra("A data frame", "frames") from None

_FIRST_COLUMNS = ["id", "name", "group", "label", "type", "status", "env", "algo", "seed"]
_SCORE_COLUMNS = ["evaluation_reward", "training_reward"]


def runs_frame(store: Store, runs: Sequence[Run]) -> pd.DataFrame:
    identities, settings = _described(store, runs)
    facts = [
        {"outer_run": run.outer_run, "model_input_run": run.model_input_run}
        | {"created_at": run.created_at, "ended_at": run.ended_at}
        for run in runs
    ]
    frame = _side_by_side(
        identities,
        _frame([columns.score_columns(run) for run in runs], _SCORE_COLUMNS),
        settings,
        _frame(facts, ["created_at", "ended_at"]),
        _frame([columns.metric_columns(run) for run in runs]),
    )
    for name in ("created_at", "ended_at"):
        frame[name] = pd.to_datetime(frame[name].astype(float), unit="s", utc=True)
    return frame


def curves_frame(
    store: Store, runs: Sequence[Run], wanted: Sequence[str], *, chain: bool
) -> pd.DataFrame:
    if chain:
        # Its points are part of those of the run that resumed it.
        resumed = {run.model_input_run for run in runs if is_resume(run)}
        runs = [run for run in runs if run.id not in resumed]
    chains = [curves.training_links(store, r) if chain else [curves.own_link(r)] for r in runs]
    known = curve_keys(store, [link.run for links in chains for link in links])
    keys = chosen_keys(known, wanted if runs else (), [Line(run, [run], run) for run in runs])
    found = [
        (index, keys.index(key), points)
        for index, series in enumerate(curves.read_joined(store, chains, keys, exact=True))
        for key, points in series.items()
    ]
    lengths = [len(points) for *_, points in found]
    of_run, of_key = (np.repeat([curve[i] for curve in found], lengths).astype(int) for i in (0, 1))
    everything = itertools.chain.from_iterable(points for *_, points in found)
    table = np.fromiter(everything, [("step", np.int64), ("value", float)], sum(lengths))
    metrics = pd.Categorical.from_codes(of_key, pd.Index(keys))
    points = {"metric": metrics, "step": table["step"], "value": table["value"]}
    identities, settings = _described(store, runs)
    described = _side_by_side(identities, settings)
    # Half a million rows would otherwise hold each text half a million times.
    texts = described.select_dtypes(exclude=["number", "bool"]).columns
    repeated = described.astype(dict.fromkeys(texts, "category")).take(of_run)
    repeated = repeated.reset_index(drop=True)
    return _side_by_side(repeated[_FIRST_COLUMNS], pd.DataFrame(points), repeated)


def _described(store: Store, runs: Sequence[Run]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Which run each is, and its settings and tags."""
    outers = outer_runs(store, runs)
    labels = labels_by_run(runs, outers)
    identities = [
        columns.identity_columns(run, outers) | {"label": labels.get(run.id)} for run in runs
    ]
    settings = [{key: _cell(value) for key, value in flat_settings(run).items()} for run in runs]
    tags = [columns.tag_columns(run, outers) for run in runs]
    first = _frame(identities, _FIRST_COLUMNS).astype({"seed": "Int64"})
    return first, _side_by_side(_frame(settings), _frame(tags))


def _cell(value: Any) -> Any:
    """A list as the text that one would type, since pandas cannot group by lists."""
    return value if isinstance(value, str | int | float | None) else repr(value)


def _frame(rows: Sequence[Mapping[str, Any]], first: Sequence[str] = ()) -> pd.DataFrame:
    names = dict.fromkeys([*first, *(key for row in rows for key in row)])
    return pd.DataFrame(rows, index=pd.RangeIndex(len(rows)), columns=list(names))


def _side_by_side(*frames: pd.DataFrame) -> pd.DataFrame:
    """Of two columns with one name, the first is kept."""
    seen, parts = set[str](), []
    for frame in frames:
        parts.append(frame[[name for name in frame.columns if name not in seen]])
        seen.update(frame.columns)
    return pd.concat(parts, axis=1)
