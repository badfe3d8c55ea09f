"""Settings ranked per env and protocol, over their seeds, with what each cost to train."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text

from agentctl.agents.specs.literals import to_json_value
from agentctl.analysis.leaderboard import Entry, Ranking
from agentctl.runs.specs import evaluation_spec
from agentctl.store.types import REWARD_METRICS, Board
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


def board_rows(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """A row of JSON or CSV for each entry."""
    return [
        _entry_document(ranking.board.env, rank, entry)
        for ranking in rankings
        for rank, entry in enumerate(ranking.entries, start=1)
    ]


def board_cells(ranking: Ranking) -> list[list[str]]:
    """A row of text for each entry, under `COLUMNS`."""
    rows = []
    has_pools = any(len(entry.seeds) > 1 for entry in ranking.entries)
    for rank, entry in enumerate(ranking.entries, start=1):
        best, seeds = entry.best, entry.seeds
        spread = f"{formats.reward(seeds[-1].reward)} to {formats.reward(best.reward)}"
        rows.append(
            [
                str(rank),
                formats.model_input(best) or "baseline",
                entry.name or "",
                best.algo or "",
                str(len(seeds)) if has_pools else "",
                formats.mean_and_deviation(entry.metrics),
                spread if len(seeds) > 1 else "",
                formats.number(entry.metrics.get("training_step_count")),
                formats.number(entry.metrics.get("training_episode_count")),
                formats.model_input(entry.model) if entry.model else "",
                best.short_id,
            ]
        )
    return rows


def print_boards(rankings: Sequence[Ranking]) -> None:
    console = stdout()
    for index, ranking in enumerate(rankings):
        board = ranking.board
        if index:
            console.print()
        console.print(Text(visible(formats.env_recipe(board.example)), "bold"))
        console.print(Text(formats.protocol(board.example), "dim"))
        if ranking.code_note:
            console.print(Text(ranking.code_note, "yellow"))
        if ranking.entries:
            print_table(console, COLUMNS, board_cells(ranking))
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


def _entry_document(env: str, rank: int, entry: Entry) -> dict[str, Any]:
    best, spec = entry.best, evaluation_spec(entry.best)
    assert spec, "Only an evaluation with a spec has a protocol to be ranked under."
    return {
        "env": env,
        "protocol_id": best.protocol_id,
        "rank": rank,
        "run": best.id,
        "model_input_run": best.model_input_run,
        "checkpoint": best.input_checkpoint,
        "name": entry.name,
        "algo": best.algo,
        "n": len(entry.seeds),
        "runs": [run.id for run in entry.seeds],
        "scores": [run.reward for run in entry.seeds],
        **entry.metrics,
        "environment": to_json_value(spec.environment.as_dict()),
        "protocol": spec.protocol.as_dict(),
    }
