"""Tables of runs, of episodes and of metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from agentctl.agents.specs.literals import to_json_value
from agentctl.runs.references import FIRST_COMMAND
from agentctl.store.measures import INFO_PREFIX, SUCCESS_RATE, is_measure, is_rate, measure_keys
from agentctl.store.types import COUNT_METRICS, REWARD_METRICS, SCRIPT_REWARD, Episode, Run, Series
from agentctl.views import formats
from agentctl.views.documents import plainly_named_scores, run_document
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
# A longer key goes on in the next line of its header.
MIN_INFO_WIDTH = 10
# Beyond so many, JSON and CSV have the agents' rewards.
MAX_AGENTS_SHOWN = 4
_NONE: Mapping[str, Sequence[Any]] = {}


def print_runs(
    runs: Sequence[Run], extra_keys: Sequence[str] = (), chosen: Mapping[str, Sequence[Any]] = _NONE
) -> None:
    """Prints a table of runs.

    `extra_keys` are metrics that were filtered or sorted by, which the user will want to see.
    `chosen` has a value for each run, under each name in `--columns`.
    """
    has_scripts_scores = any(SCRIPT_REWARD in run.metrics for run in runs)
    columns = [
        Column("id"),
        Column("name", shrink_to=10),
        Column("type", drop_order=1 if chosen else 0),
        Column("algo", drop_order=1),
        Column("env", shrink_to=11),
        Column("steps", right=True, drop_order=2),
        Column("eval reward", right=True),
        Column("scored on", shrink_to=10, drop_order=2),
        *([Column("script's eval", right=True)] if has_scripts_scores else []),
        *(
            Column(_extra_header(key), right=True, shrink_to=_width(key), fold=True)
            for key in extra_keys
        ),
        *(
            Column(
                name,
                right=True,
                shrink_to=len(name) // 2 + 3,
                fold=True,
                is_number=_are_numbers(values),
            )
            for name, values in chosen.items()
        ),
        Column("status", drop_order=1 if chosen else 0),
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
            formats.scored_on(run),
            *([formats.reward(run.metrics.get(SCRIPT_REWARD))] if has_scripts_scores else []),
            *(_extra_cell(run, key) for key in extra_keys),
            *(chosen_cell(values[index]) for values in chosen.values()),
            formats.status(run),
            formats.age(run.created_at),
            formats.model_input(run),
            " ".join(f"{key}={value}" for key, value in run.tags.items()),
        ]
        for index, run in enumerate(runs)
    ]
    print_table(stdout(), columns, rows)


def run_documents(runs: Sequence[Run], chosen: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    documents = [run_document(run, brief=True) for run in runs]
    for index, document in enumerate(documents if chosen else ()):
        document["columns"] = {name: to_json_value(own[index]) for name, own in chosen.items()}
    return documents


def run_csv_table(
    runs: Sequence[Run], chosen: Mapping[str, Sequence[Any]]
) -> tuple[list[str], list[dict[str, Any]]]:
    """`RUN_CSV_COLUMNS`, and after them those that only some runs have. Then the rows."""
    rows = [
        {name: to_json_value(values[index]) for name, values in chosen.items()} | _run_csv_row(run)
        for index, run in enumerate(runs)
    ]
    measures = measure_keys(run.scored_run.metrics for run in runs if run.scored_run)
    scores = sorted({key for run in runs for key in plainly_named_scores(run)})
    envs = ["evaluation_env"] if any(map(formats.scored_on, runs)) else []
    names = [*RUN_CSV_COLUMNS, *measures, "evaluation_reward", *scores, *envs, *chosen]
    return list(dict.fromkeys(names)), rows


def _run_csv_row(run: Run) -> dict[str, Any]:
    """The bare rewards and measures are those of the evaluation, as in every table."""
    rewards = run.scored_run.metrics if run.scored_run else {}
    return {
        **run_document(run, brief=True),
        **{key: run.metrics.get(key) for key in COUNT_METRICS},
        **{key: rewards.get(key) for key in (*REWARD_METRICS, *measure_keys([rewards]))},
    }


def info_keys(episodes: Sequence[Episode]) -> list[str]:
    return list(dict.fromkeys(key for episode in episodes for key in episode.info))


def agent_names(episodes: Sequence[Episode]) -> list[str]:
    return list(dict.fromkeys(name for episode in episodes for name in episode.agents))


def episode_csv_columns(episodes: Sequence[Episode]) -> list[str]:
    return [
        *EPISODE_CSV_COLUMNS,
        *(INFO_PREFIX + key for key in info_keys(episodes)),
        *(["seat"] if any(episode.seat for episode in episodes) else []),
        *(f"agents/{name}" for name in agent_names(episodes)),
    ]


def episode_csv_row(episode: Episode) -> dict[str, Any]:
    info = {INFO_PREFIX + key: value for key, value in episode.info.items()}
    return vars(episode) | info | {f"agents/{k}": reward for k, reward in episode.agents.items()}


def print_episodes(episodes: Sequence[Episode], kind: str) -> None:
    names = agent_names(episodes)[:MAX_AGENTS_SHOWN]
    seats = ["seat"] if any(episode.seat for episode in episodes) else []
    keys = [*seats, *names, *info_keys(episodes)]
    columns = [
        Column("index", right=True),
        Column("step", right=True, drop_order=3 if keys else 0),
        Column(f"{kind} reward", right=True),
        Column("length", right=True),
        Column("seed", right=True, drop_order=2 if keys else 0),
        Column("ended by", drop_order=1 if keys else 0),
        *(Column(key, right=True, shrink_to=MIN_INFO_WIDTH, fold=True) for key in keys),
    ]
    rows = [
        [
            str(episode.index),
            f"{episode.step:,}",
            formats.reward(episode.reward),
            f"{episode.length:,}",
            "" if episode.seed is None else str(episode.seed),
            episode.ended_by,
            *(episode.seat or "" for _ in seats),
            *(formats.reward(episode.agents.get(name)) for name in names),
            *(formats.number(episode.info.get(key)) for key in keys[len(seats) + len(names) :]),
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


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float | None) for value in values)


def chosen_cell(value: Any) -> str:
    if isinstance(value, float):
        return formats.number(value)
    return "" if value is None else formats.setting(value)


def _measure_in(key: str) -> str | None:
    """The env's measure that a sort or filter key names, in evaluation or in training."""
    measure = key.removeprefix("training_")
    return measure if is_measure(measure) else None


def _extra_header(key: str) -> str:
    if measure := _measure_in(key):
        name = formats.metric_header(measure).removeprefix(INFO_PREFIX)
        return f"{'eval' if measure == key else 'training'} {name}"
    return key.rpartition("/")[2]


def _width(key: str) -> int | None:
    """The width that a measure's header may be folded to."""
    if (measure := _measure_in(key)) == SUCCESS_RATE:
        return max(map(len, _extra_header(key).split()))
    return MIN_INFO_WIDTH if measure else None


def _extra_cell(run: Run, key: str) -> str:
    value = _extra_value(run, key)
    return formats.rate(value) if is_rate(_measure_in(key) or "") else formats.number(value)


def _extra_value(run: Run, key: str) -> float | None:
    own = "mean_reward" if key == "training_reward" else _measure_in(key)
    if own and own != key:
        return run.metrics.get(own) if run.type == "learn" else None
    if key in REWARD_METRICS or is_measure(key):
        return run.scored_run.metrics.get(key) if run.scored_run else None
    return run.seed if key == "seed" else run.metrics.get(key)
