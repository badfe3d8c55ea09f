"""Settings ranked per env and protocol, over their seeds, with what each cost to train."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from agentctl.agents.specs.literals import to_json_value
from agentctl.agents.specs.objectives import BY_REWARD, MEAN_REWARD, Objective
from agentctl.analysis.objectives import mean_over
from agentctl.analysis.results.leaderboard import Entry, Ranking
from agentctl.runs.specs import evaluation_spec
from agentctl.store.measures import SUCCESS_RATE, measure_keys
from agentctl.store.types import REWARD_METRICS
from agentctl.views import formats
from agentctl.views.tables import Column, print_table
from agentctl.views.terminal import stdout, visible

CSV_COLUMNS = (
    *("env", "protocol_id", "rank", "run", "model_input_run", "checkpoint", "name", "algo", "n"),
    *REWARD_METRICS,
    *("episode_count", "training_step_count", "training_episode_count"),
    *("environment", "protocol"),
)
MIN_METRIC_WIDTH = 12


def board_columns(ranking: Ranking) -> list[Column]:
    key = ranking.objective.key
    is_wide = ranking.objective != BY_REWARD or any(
        SUCCESS_RATE in entry.metrics for entry in ranking.entries
    )
    return [
        Column("#", right=True),
        Column("model"),
        Column("name", shrink_to=8, fold=True),
        Column("algo"),
        Column("seeds", right=True),
        Column(formats.metric_header(key), right=True, shrink_to=MIN_METRIC_WIDTH, fold=True),
        Column("eval reward", right=True),
        Column("success", right=True, drop_order=0 if key == MEAN_REWARD else 2),
        Column("worst to best seed", right=True, drop_order=5),
        Column("train steps", right=True, drop_order=1 if is_wide else 0),
        Column("train episodes", right=True, drop_order=4),
        Column("trained on", shrink_to=12, fold=True),
        Column("started from", drop_order=3),
        Column("evaluation", drop_order=6),
    ]


def csv_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """`CSV_COLUMNS`, and after them those that only some boards have."""
    ranked_by = ["metric", "value"] if rows and "metric" in rows[0] else []
    trained_on = ["trained_on"] if any(row["trained_on"] for row in rows) else []
    return [*CSV_COLUMNS, *measure_keys(rows), *ranked_by, "std_over_seeds", *trained_on]


def board_rows(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """A row of JSON or CSV for each entry."""
    return [
        _entry_document(ranking.board.env, rank, entry)
        | _objective_document(ranking.objective, entry)
        for ranking in rankings
        for rank, entry in enumerate(ranking.entries, start=1)
    ]


def board_cells(ranking: Ranking) -> list[list[str]]:
    """A row of text for each entry, under `board_columns`."""
    rows, key = [], ranking.objective.key
    has_pools = _has_pools(ranking)
    for rank, entry in enumerate(ranking.entries, start=1):
        best, seeds = entry.best, entry.seeds
        spread = " to ".join(formats.metric(key, run.metrics[key]) for run in (seeds[-1], best))
        success = entry.metrics.get(SUCCESS_RATE) if key != SUCCESS_RATE else None
        rows.append(
            [
                str(rank),
                formats.model_input(best) or "baseline",
                entry.name or "",
                best.algo or "",
                str(len(seeds)) if has_pools else "",
                "" if key == MEAN_REWARD else formats.metric(key, mean_over(seeds, key)),
                formats.plus_minus(entry.metrics.get(MEAN_REWARD), entry.deviation_over_seeds)
                if has_pools
                else formats.mean_and_deviation(entry.metrics),
                "" if success is None else formats.rate(success),
                spread if len(seeds) > 1 else "",
                formats.number(entry.metrics.get("training_step_count")),
                formats.number(entry.metrics.get("training_episode_count")),
                formats.trained_on(entry.model, best),
                formats.model_input(entry.first_part) if entry.first_part else "",
                best.short_id,
            ]
        )
    return rows


def deviation_note(ranking: Ranking) -> str:
    over = "training seeds" if _has_pools(ranking) else "the episodes of one seed"
    shared = [
        f" The seeds of row {rank} are {formats.of_parents(entry.parents)}."
        for rank, entry in enumerate(ranking.entries, start=1)
        if entry.parents
    ]
    return f"± is the standard deviation over {over}.{''.join(shared)}"


def _has_pools(ranking: Ranking) -> bool:
    return any(len(entry.seeds) > 1 for entry in ranking.entries)


def print_boards(rankings: Sequence[Ranking]) -> None:
    console = stdout()
    for index, ranking in enumerate(rankings):
        board = ranking.board
        if index:
            console.print()
        console.print(Text(visible(formats.env_recipe(board.example)), "bold"))
        console.print(Text(formats.protocol(board.example), "dim"))
        if ranking.objective != BY_REWARD and ranking.entries:
            console.print(Text(visible(f"Ranked {formats.ranked_by(ranking.objective)}"), "dim"))
        for note in ranking.notes:
            console.print(Text(visible(note), "yellow"))
        if ranking.entries:
            print_table(console, board_columns(ranking), board_cells(ranking))
            console.print(Text(deviation_note(ranking), "dim"))
        if omissions := left_out(ranking):
            console.print(Text(visible(omissions), "dim"))


def unranked(ranking: Ranking) -> dict[str, int]:
    """How many seeds have no place on the board, by the reason."""
    board, key = ranking.board, ranking.objective.key
    name = "a reward" if key == MEAN_REWARD else key
    return {
        "unfinished": board.unfinished_count,
        f"with {name} that is NaN or infinite": board.non_finite_count,
        f"without {key}": board.unmeasured_count,
    }


def left_out(ranking: Ranking) -> str:
    lower = ranking.board.ranked_count - len(ranking.entries)
    counts = {"ranked lower (--limit 0 shows all)": lower} | unranked(ranking)
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    return f"Left out: {', '.join(parts)}." if parts else ""


def _objective_document(objective: Objective, entry: Entry) -> dict[str, Any]:
    """What an entry was ranked by, if not by reward. Its `scores` stay rewards."""
    if objective == BY_REWARD:
        return {}
    return {
        "metric": objective.key,
        "lower_is_better": objective.lower_is_better,
        "value": mean_over(entry.seeds, objective.key),
        "values": [run.metrics[objective.key] for run in entry.seeds],
    }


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
        "std_over_seeds": entry.deviation_over_seeds,
        "parents": entry.parents,
        "environment": to_json_value(spec.environment.as_dict()),
        "protocol": spec.protocol.as_dict(),
        "trained_on": formats.trained_on(entry.model, best) or None,
    }
