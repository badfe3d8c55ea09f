"""Settings ranked per env and protocol, over their seeds, with what each cost to train."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from rich.text import Text

from agentctl.store.db.connection import Store
from agentctl.store.read.queries import get_runs
from agentctl.store.types import REWARD_METRICS, Board, Run
from agentctl.views import formats
from agentctl.views.tables import Column, print_table
from agentctl.views.terminal import stdout, visible

CSV_COLUMNS = (
    *("env", "protocol_id", "rank", "run", "model_input_run", "checkpoint", "name", "algo", "n"),
    *REWARD_METRICS,
    *("episode_count", "training_step_count", "training_episode_count"),
    *("environment", "protocol"),
)
COLUMNS = [
    Column("#", right=True),
    Column("model"),
    Column("name", shrink_to=8, fold=True),
    Column("algo"),
    Column("seeds", right=True),
    Column("eval reward", right=True),
    Column("worst to best seed", right=True, drop_order=3),
    Column("train steps", right=True),
    Column("train episodes", right=True, drop_order=2),
    Column("started from", drop_order=1),
    Column("evaluation", drop_order=4),
]


def board_rows(boards: Sequence[Board], models: Mapping[str, Run]) -> list[dict[str, Any]]:
    return [
        {
            "env": board.env,
            "protocol_id": run.protocol_id,
            "rank": rank,
            "run": run.id,
            "model_input_run": run.model_input_run,
            "checkpoint": run.input_checkpoint,
            "name": _name(run, models),
            "algo": run.algo,
            "n": len(seeds),
            "runs": [each.id for each in seeds],
            "scores": [each.reward for each in seeds],
            **_pooled(seeds),
            "environment": run.spec["environment"],
            "protocol": run.spec["protocol"],
        }
        for board in boards
        for rank, seeds in enumerate(board.entries, start=1)
        for run in seeds[:1]
    ]


def models_behind(store: Store, boards: Sequence[Board]) -> dict[str, Run]:
    """The models that the boards show, the runs that they resume or repeat, and their groups."""
    ids = {run.model_input_run or "" for board in boards for run, *_ in board.entries}
    models: dict[str, Run] = {}
    while ids:
        found = get_runs(store, ids)
        models |= found
        ids = set(map(_origin, found.values())) - models.keys()
    return models | get_runs(store, {run.outer_run or "" for run in models.values()})


def board_cells(board: Board, models: Mapping[str, Run]) -> list[list[str]]:
    """A row of text for each entry, under `COLUMNS`."""
    rows = []
    has_pools = any(len(seeds) > 1 for seeds in board.entries)
    for rank, seeds in enumerate(board.entries, start=1):
        run, pooled = seeds[0], _pooled(seeds)
        spread = " to ".join(formats.reward(each.reward) for each in (seeds[-1], run))
        model = models.get(run.model_input_run or "")
        rows.append(
            [
                str(rank),
                formats.model_input(run) or "baseline",
                _name(run, models) or "",
                run.algo or "",
                str(len(seeds)) * has_pools,
                formats.mean_and_deviation(pooled),
                spread * (len(seeds) > 1),
                formats.number(pooled.get("training_step_count")),
                formats.number(pooled.get("training_episode_count")),
                formats.model_input(model) if model else "",
                run.short_id,
            ]
        )
    return rows


def print_boards(boards: Sequence[Board], models: Mapping[str, Run]) -> None:
    console = stdout()
    for index, board in enumerate(boards):
        if index:
            console.print()
        console.print(Text(visible(formats.env_recipe(board.example)), "bold"))
        console.print(Text(formats.protocol(board.example), "dim"))
        if board.entries:
            print_table(console, COLUMNS, board_cells(board, models))
        if omissions := left_out(board):
            console.print(Text(omissions, "dim"))


def left_out(board: Board) -> str:
    counts = {
        "ranked lower (--limit 0 shows all)": board.ranked_count - len(board.entries),
        "unfinished": board.unfinished_count,
        "with a reward that is NaN or infinite": board.non_finite_count,
    }
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    return f"Left out: {', '.join(parts)}." if parts else ""


def _name(run: Run, models: Mapping[str, Run]) -> str | None:
    """A run without a name goes by that of its origin, or else by its experiment's group."""
    model, seen = models.get(run.model_input_run or "", run), set[str]()
    # Imported runs could name each other.
    while not model.name and (origin := _origin(model)) in models and origin not in seen:
        model = models[origin]
        seen.add(origin)
    is_member = "experiment" in model.provenance and model.outer_run in models
    return model.name or (models[model.outer_run or ""].name if is_member else None)


def _origin(run: Run) -> str:
    """The id of the run that it repeats or resumes, if any."""
    resumed = run.model_input_run if run.spec.get("resume") else None
    return str(run.provenance.get("rerun_of") or resumed or "")


def _pooled(seeds: Sequence[Run]) -> Mapping[str, float]:
    """Every seed played the same number of episodes. Training costs are per seed."""
    if len(seeds) == 1:
        return seeds[0].metrics
    each = {key: [run.metrics[key] for run in seeds] for key in seeds[0].metrics}
    mean = fmean(each["mean_reward"])
    pairs = zip(each["mean_reward"], each["std_reward"], strict=True)
    return {
        "mean_reward": mean,
        "std_reward": math.sqrt(fmean(std**2 + (own - mean) ** 2 for own, std in pairs)),
        "median_reward": median(each["median_reward"]),
        "min_reward": min(each["min_reward"]),
        "max_reward": max(each["max_reward"]),
        **{key: sum(each[key]) for key in ("episode_count", "step_count")},
        **{key: round(fmean(each[key])) for key in each if key.startswith("training_")},
    }
