"""Derives a run's summary metrics from its stored episodes."""

import math
import statistics
from collections.abc import Mapping, Sequence

from sqlmodel import Session

from agentctl.store.db.tables import RunRow
from agentctl.store.measures import decode_info, measure_statistics, result_rates
from agentctl.store.records.bodies import seal_closing
from agentctl.store.types import REWARD_METRICS, stored_number

ON_KNOWN_SERIES = (
    " ON CONFLICT (run, key) DO UPDATE SET step = excluded.step, value = excluded.value"
)
UPSERT_SERIES = f"INSERT INTO series (run, key, step, value) VALUES (?, ?, ?, ?){ON_KNOWN_SERIES}"


def reward_statistics(rewards: Sequence[float]) -> dict[str, float]:
    """The mean, deviation, median, minimum and maximum, by their metrics' keys.

    No episodes give no figures. One NaN makes them all NaN, rather than hiding it.
    """
    if not rewards:
        return {}
    if any(map(math.isnan, rewards)):
        return dict.fromkeys(REWARD_METRICS, math.nan)
    is_finite = all(map(math.isfinite, rewards))
    return {
        "mean_reward": statistics.mean(rewards) if is_finite else sum(rewards),
        "std_reward": statistics.pstdev(rewards) if is_finite else math.nan,
        "median_reward": statistics.median(rewards),
        "min_reward": min(rewards),
        "max_reward": max(rewards),
    }


def write_counts(session: Session, row: RunRow, episode_count: int) -> None:
    trained_steps, trained_episodes = row.prior_step_count, row.prior_episode_count
    if row.type == "learn":
        trained_steps += row.step_count
        trained_episodes += episode_count
    counts = {
        "step_count": row.step_count,
        "episode_count": episode_count,
        "training_step_count": trained_steps,
        "training_episode_count": trained_episodes,
    }
    _write(session, row, counts)


def end_run(session: Session, row: RunRow, status: str, ended_at: float) -> None:
    """Gives a run its last status, and the summary of whatever it had stored by then."""
    row.status, row.ended_at = status, ended_at
    if row.type != "group":
        stored = session.connection().exec_driver_sql(
            "SELECT reward FROM episode WHERE run = ? AND periodic = 0", (row.number,)
        )
        # The driver's own rows, which cost half as much.
        rewards = [stored_number(reward) for (reward,) in stored.cursor.fetchall()]
        stored.close()
        infos = session.connection().exec_driver_sql(
            "SELECT info FROM episode WHERE run = ? AND periodic = 0 AND info NOT NULL",
            (row.number,),
        )
        measures = measure_statistics(map(decode_info, infos.scalars()), len(rewards))
        games = session.connection().exec_driver_sql(
            "SELECT seat, agents FROM episode WHERE run = ? AND periodic = 0 AND seat NOT NULL",
            (row.number,),
        )
        results = result_rates((seat, decode_info(agents)) for seat, agents in games)
        summary = reward_statistics(rewards) | measures | results
        write_counts(session, row, len(rewards))
        _write(session, row, summary)
        rank_by(row, summary.get("mean_reward"))
    seal_closing(session, row)


def rank_by(row: RunRow, mean_reward: float | None) -> None:
    is_scored = row.type == "evaluate" and row.status == "finished"
    row.reward = mean_reward if is_scored and math.isfinite(stored_number(mean_reward)) else None


def _write(session: Session, row: RunRow, values: Mapping[str, float]) -> None:
    if values:
        session.connection().exec_driver_sql(
            UPSERT_SERIES,
            [(row.number, key, row.step_count, float(value)) for key, value in values.items()],
        )
