"""Ranks finished evaluations, and only against others that played the same episodes."""

from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import RunRow
from agentctl.store.read.rows import among, snapshots
from agentctl.store.types import Board

# A seed counts once, by its newest finished evaluation: the best of several rewards luck.
# SQLite takes the bare columns from the row that has the maximum.
_SEEDS = """
    SELECT number, setting_id, replicate, status, reward, prior_step_count, created_at,
        max((status = 'finished') * 1e10 + created_at)
    FROM run WHERE protocol_id = ? {} GROUP BY setting_id, replicate
"""
# A row for each of the best settings, with the board's totals. One row if none is ranked.
_RANKING = f"""
    WITH setting AS (
        SELECT setting_id, avg(reward) AS reward, min(prior_step_count) AS steps,
            min(created_at) AS created_at, max(replicate) != '' AS is_model, min(number) AS example,
            sum(status != 'finished') AS unfinished,
            sum(status = 'finished' AND reward IS NULL) AS non_finite
        FROM ({_SEEDS.format("")}) GROUP BY setting_id
    ), totals AS (
        SELECT min(example) AS example, count(reward) AS ranked_count,
            sum(is_model AND reward NOT NULL) AS model_count,
            sum(unfinished) AS unfinished_count, sum(non_finite) AS non_finite_count
        FROM setting
    ), best AS (
        SELECT * FROM setting WHERE reward NOT NULL ORDER BY reward DESC, steps, created_at LIMIT ?
    )
    SELECT totals.*, setting_id FROM totals LEFT JOIN best ORDER BY reward DESC, steps, created_at
"""
_BEST_SEED_FIRST = f"""
    SELECT number FROM ({_SEEDS.format("AND setting_id = ?")})
    WHERE reward NOT NULL ORDER BY reward DESC, created_at
"""


def leaderboards(store: Store, env: str | None = None, limit: int | None = None) -> list[Board]:
    """A board for each protocol: by env, then the one with the most entries first."""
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
    ranking = execute(_RANKING, (protocol_id, -1 if limit is None else limit)).all()
    totals = ranking[0]
    entries = [
        execute(_BEST_SEED_FIRST, (protocol_id, ranked.setting_id)).scalars().all()
        for ranked in ranking[: totals.ranked_count]
    ]
    shown = [totals.example, *(number for seeds in entries for number in seeds)]
    rows = session.exec(select(RunRow).where(among(RunRow.number, shown))).all()
    runs = dict(zip([row.number for row in rows], snapshots(store, session, rows), strict=True))
    return Board(
        env=env,
        example=runs[totals.example],
        entries=[[runs[number] for number in seeds] for seeds in entries],
        ranked_count=totals.ranked_count,
        model_count=totals.model_count,
        unfinished_count=totals.unfinished_count,
        non_finite_count=totals.non_finite_count,
    )
