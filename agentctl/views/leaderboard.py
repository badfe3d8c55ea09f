"""Evaluations ranked per env and protocol, with what each model cost to train."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from agentctl.store.ranking import Board
from agentctl.store.records import REWARD_METRICS, Run
from agentctl.views import formats
from agentctl.views.tables import Column, print_table
from agentctl.views.terminal import stdout, visible

CSV_COLUMNS = (
    *("env", "protocol_id", "rank", "run", "model_input_run", "checkpoint", "name", "algo"),
    *REWARD_METRICS,
    *("episode_count", "training_step_count", "training_episode_count"),
    *("environment", "protocol"),
)
_COLUMNS = [
    Column("#", right=True),
    Column("model"),
    Column("name", shrink_to=8),
    Column("algo"),
    Column("eval reward", right=True),
    Column("train steps", right=True),
    Column("train episodes", right=True, drop_order=2),
    Column("started from", drop_order=1),
    Column("evaluation", drop_order=3),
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
            "name": models.get(run.model_input_run or "", run).name,
            "algo": run.algo,
            **run.metrics,
            "environment": run.spec["environment"],
            "protocol": run.spec["protocol"],
        }
        for board in boards
        for rank, run in enumerate(board.evaluations, start=1)
    ]


def print_boards(boards: Sequence[Board], models: Mapping[str, Run]) -> None:
    console = stdout()
    for index, board in enumerate(boards):
        if index:
            console.print()
        console.print(Text(visible(formats.env_recipe(board.example)), "bold"))
        console.print(Text(formats.protocol(board.example), "dim"))
        rows = []
        for rank, run in enumerate(board.evaluations, start=1):
            model = models.get(run.model_input_run or "")
            rows.append(
                [
                    str(rank),
                    formats.model_input(run) or "baseline",
                    (model or run).name or "",
                    run.algo or "",
                    formats.mean_and_deviation(run.metrics),
                    formats.number(run.metrics.get("training_step_count")),
                    formats.number(run.metrics.get("training_episode_count")),
                    formats.model_input(model) if model else "",
                    run.short_id,
                ]
            )
        if rows:
            print_table(console, _COLUMNS, rows)
        if omissions := left_out(board):
            console.print(Text(omissions, "dim"))


def left_out(board: Board) -> str:
    counts = {
        "ranked lower (--limit 0 shows all)": board.ranked_count - len(board.evaluations),
        "unfinished": board.unfinished_count,
        "with a reward that is NaN or infinite": board.non_finite_count,
    }
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    return f"Left out: {', '.join(parts)}." if parts else ""
