"""Ranks finished evaluations, and only against others that played the same episodes."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlmodel import Session, col, select

from agentctl.store.database import Store
from agentctl.store.snapshots import among, snapshots
from agentctl.store.tables import RunRow
from agentctl.store.values import Run

# A seed counts once, by its newest finished evaluation: the best of several rewards luck.
# SQLite takes the bare columns from the row that has the maximum.
_SEEDS = """
    SELECT number, setting_id, replicate, status, reward, prior_step_count, created_at,
        max((status = 'finished') * 1e10 + created_at)
    FROM run WHERE protocol_id = ? {} GROUP BY setting_id, replicate
"""
_SETTINGS = f"""
    SELECT setting_id, avg(reward), min(prior_step_count), min(created_at), count(*),
        count(reward), sum(status != 'finished'), max(replicate) != '', min(number)
    FROM ({_SEEDS.format("")}) GROUP BY setting_id
"""


@dataclass(frozen=True)
class Board:
    """One env under one protocol."""

    env: str
    # Any evaluation under the protocol, to describe it by.
    example: Run
    # The best settings in order, each as one evaluation per training seed, the best first.
    entries: list[list[Run]]
    ranked_count: int
    # Of those, the ones that are no baseline.
    model_count: int
    unfinished_count: int
    non_finite_count: int


class _Setting(NamedTuple):
    id: str
    reward: float
    training_steps: int
    created_at: float
    seeds: int
    scored: int
    unfinished: int
    is_model: bool
    example: int


def leaderboards(store: Store, env: str | None = None, limit: int | None = None) -> list[Board]:
    """By env, then the protocol with the most entries first."""
    protocols = select(RunRow.env, RunRow.protocol_id).where(col(RunRow.protocol_id) > "")
    if env is not None:
        protocols = protocols.where(RunRow.env == env)
    with store.reading() as session:
        boards = [
            _board(store, session, board_env or "", protocol_id, limit)
            for board_env, protocol_id in session.exec(protocols.distinct()).all()
        ]
    return sorted(boards, key=lambda board: (board.env, -board.ranked_count))


def _board(
    store: Store, session: Session, env: str, protocol_id: str | None, limit: int | None
) -> Board:
    execute = session.connection().exec_driver_sql
    settings = list(map(_Setting._make, execute(_SETTINGS, (protocol_id,)).all()))
    ranked = [each for each in settings if each.scored]
    ranked.sort(key=lambda each: (-each.reward, each.training_steps, each.created_at))
    best_first = "SELECT number FROM ({}) WHERE reward NOT NULL ORDER BY reward DESC, created_at"
    query = best_first.format(_SEEDS.format("AND setting_id = ?"))
    entries = [execute(query, (protocol_id, each.id)).scalars().all() for each in ranked[:limit]]
    shown = [settings[0].example, *(number for seeds in entries for number in seeds)]
    rows = session.exec(select(RunRow).where(among(RunRow.number, shown))).all()
    runs = dict(zip([row.number for row in rows], snapshots(store, session, rows), strict=True))
    return Board(
        env=env,
        example=runs[shown[0]],
        entries=[[runs[number] for number in seeds] for seeds in entries],
        ranked_count=len(ranked),
        model_count=sum(each.is_model for each in ranked),
        unfinished_count=sum(each.unfinished for each in settings),
        non_finite_count=sum(each.seeds - each.scored - each.unfinished for each in settings),
    )
