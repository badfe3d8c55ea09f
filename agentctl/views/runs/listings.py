"""Tables of runs, of episodes and of metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from agentctl.runs.references import FIRST_COMMAND
from agentctl.store.types import COUNT_METRICS, REWARD_METRICS, Episode, Run, Series
from agentctl.views import formats
from agentctl.views.documents import run_document
from agentctl.views.tables import Cell, Column, print_table
from agentctl.views.terminal import stdout, visible

RUN_CSV_COLUMNS = (
    *("id", "name", "type", "status", "env", "algo", "seed", "engine"),
    *("outer_run", "model_input_run", "created_at", "ended_at"),
    *COUNT_METRICS,
    *REWARD_METRICS,
    *("training_reward", "tags"),
)
EPISODE_CSV_COLUMNS = ("index", "step", "reward", "length", "seed", "ended_by")


def print_runs(runs: Sequence[Run], extra_keys: Sequence[str] = ()) -> None:
    """Prints a table of runs.

    `extra_keys` are metrics that were filtered or sorted by, which the user will want to see.
    """
    columns = [
        Column("id"),
        Column("name", shrink_to=10),
        Column("type"),
        Column("algo", drop_order=1),
        Column("env", shrink_to=11),
        Column("steps", right=True, drop_order=2),
        Column("eval reward", right=True),
        *(Column(key.rpartition("/")[2], right=True) for key in extra_keys),
        Column("status"),
        Column("age", right=True, drop_order=3),
        Column("model input", drop_order=5),
        Column("tags", shrink_to=12, drop_order=4),
    ]
    rows: list[list[Cell]] = [
        [
            Text(run.short_id, "bold"),
            run.name or "",
            run.type,
            run.algo or "",
            run.env or "",
            formats.number(run.metrics.get("step_count")) if run.type == "learn" else "",
            formats.reward(run.reward),
            *(formats.number(_extra_value(run, key)) for key in extra_keys),
            formats.status(run),
            formats.age(run.created_at),
            formats.model_input(run),
            " ".join(f"{key}={value}" for key, value in run.tags.items()),
        ]
        for run in runs
    ]
    print_table(stdout(), columns, rows)


def run_csv_row(run: Run) -> dict[str, Any]:
    """A run under `RUN_CSV_COLUMNS`.

    The reward columns are those of the evaluation, as in every table.
    """
    rewards = run.scored_run.metrics if run.scored_run else {}
    return {
        **run_document(run, brief=True),
        **{key: run.metrics.get(key) for key in COUNT_METRICS},
        **{key: rewards.get(key) for key in REWARD_METRICS},
        "training_reward": _extra_value(run, "training_reward"),
    }


def print_episodes(episodes: Sequence[Episode], kind: str) -> None:
    numeric = ("index", "step", f"{kind} reward", "length", "seed")
    columns = [*(Column(header, right=True) for header in numeric), Column("ended by")]
    rows = [
        [
            str(episode.index),
            f"{episode.step:,}",
            formats.reward(episode.reward),
            f"{episode.length:,}",
            "" if episode.seed is None else str(episode.seed),
            episode.ended_by,
        ]
        for episode in episodes
    ]
    print_table(stdout(), columns, rows)


def print_metric_overview(series: Mapping[str, Series]) -> None:
    columns = [
        Column("metric", shrink_to=30, fold=True),
        Column("last", right=True),
        Column("at step", right=True, drop_order=1),
        Column("points", right=True, drop_order=2),
    ]
    rows = [
        [key, formats.number(points[-1][1]), f"{points[-1][0]:,}", f"{len(points):,}"]
        for key, points in series.items()
    ]
    print_table(stdout(), columns, rows)


def print_points(key: str, points: Series) -> None:
    rows = [[f"{step:,}", formats.number(value)] for step, value in points]
    columns = [Column("step", right=True), Column(key, right=True, shrink_to=20, fold=True)]
    print_table(stdout(), columns, rows)


def print_rest(count: int, noun: str) -> None:
    if count:
        more = formats.counted(count, f"more {noun}")
        stdout().print(Text(f"{more}. --limit 0 shows all.", "dim"))


def print_empty(store_folder: Path) -> None:
    print(visible(f"There are no runs in {store_folder} yet."))
    print(f"Make the first with: {FIRST_COMMAND}")


def _extra_value(run: Run, key: str) -> float | None:
    if key == "training_reward":
        return run.metrics.get("mean_reward") if run.type == "learn" else None
    if key in REWARD_METRICS:
        return run.scored_run.metrics.get(key) if run.scored_run else None
    return run.seed if key == "seed" else run.metrics.get(key)
