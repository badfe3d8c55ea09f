"""Ranks finished evaluations, and only against others that played the same episodes."""

import json

from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import RunRow
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.read.rows import among, snapshots
from agentctl.store.read.successes import failed_throughout
from agentctl.store.types import MAX_DRAWN_VALUE, Board

_IS_ZERO = "run.number IN (SELECT value FROM json_each(:zeros))"
# A seed counts once, by its newest finished evaluation: the best of several rewards luck.
# SQLite takes the bare columns from the row that has the maximum.
_SEEDS_BY_REWARD = """
    SELECT number, setting_id, replicate, status, reward AS score, 1 AS is_measured,
        prior_step_count, created_at, max((status = 'finished') * 1e10 + created_at)
    FROM run WHERE protocol_id = :protocol {} GROUP BY setting_id, replicate
"""
# The same by any metric, which no index ranks. The newest of those that have the metric counts.
# It is 0 for the runs that are listed in `zeros`.
_SEEDS_BY_METRIC = f"""
    SELECT number, setting_id, replicate, status,
        iif(status = 'finished' AND abs(value) < {MAX_DRAWN_VALUE}, :sign * value, NULL) AS score,
        is_measured, prior_step_count, created_at,
        max((status = 'finished') * 2e10 + is_measured * 1e10 + created_at)
    FROM (
        SELECT run.number AS number, setting_id, replicate, status, prior_step_count, created_at,
            iif(key IS NULL AND {_IS_ZERO}, 0, value) AS value,
            key NOT NULL OR {_IS_ZERO} AS is_measured
        FROM run LEFT JOIN series ON series.run = run.number AND key = :metric
        WHERE protocol_id = :protocol {{}}
    ) GROUP BY setting_id, replicate
"""
# A row for each of the best settings, with the board's totals. One row if none is ranked.
_RANKING = """
    WITH setting AS (
        SELECT setting_id, avg(score) AS score, min(prior_step_count) AS steps,
            min(created_at) AS created_at, max(replicate) != '' AS is_model, min(number) AS example,
            sum(status != 'finished') AS unfinished,
            sum(status = 'finished' AND is_measured AND score IS NULL) AS non_finite,
            sum(status = 'finished' AND NOT is_measured) AS unmeasured
        FROM ({}) GROUP BY setting_id
    ), totals AS (
        SELECT min(example) AS example, count(score) AS ranked_count,
            sum(is_model AND score NOT NULL) AS model_count,
            sum(unfinished) AS unfinished_count, sum(non_finite) AS non_finite_count,
            sum(unmeasured) AS unmeasured_count
        FROM setting
    ), best AS (
        SELECT * FROM setting WHERE score NOT NULL ORDER BY score DESC, steps, created_at
        LIMIT :limit
    )
    SELECT totals.*, setting_id FROM totals LEFT JOIN best ORDER BY score DESC, steps, created_at
"""
_BEST_SEED_FIRST = "SELECT number FROM ({}) WHERE score NOT NULL ORDER BY score DESC, created_at"


def leaderboards(
    store: Store,
    env: str | None = None,
    limit: int | None = None,
    *,
    metric: str = "mean_reward",
    lower_is_better: bool = False,
) -> list[Board]:
    """A board for each protocol: by env, then the one with the most entries first."""
    protocols = select(RunRow.env, RunRow.protocol_id).where(col(RunRow.protocol_id) > "")
    if env is not None:
        protocols = protocols.where(RunRow.env == env)
    with store.reading() as session:
        boards = [
            _board(store, session, board_env or "", protocol_id, limit, metric, lower_is_better)
            for board_env, protocol_id in session.exec(protocols.distinct()).all()
        ]
    return sorted(boards, key=lambda board: (board.env, -board.ranked_count))


def _board(
    store: Store,
    session: Session,
    env: str,
    protocol_id: str | None,
    limit: int | None,
    metric: str,
    lower_is_better: bool,
) -> Board:
    execute = session.connection().exec_driver_sql
    is_indexed = metric == "mean_reward" and not lower_is_better
    seeds_query = _SEEDS_BY_REWARD if is_indexed else _SEEDS_BY_METRIC
    zeros: set[int] = set()
    if metric == SUCCESS_RATE:
        zeros = failed_throughout(session, col(RunRow.protocol_id) == protocol_id, [env])
    values = {
        "zeros": json.dumps(list(zeros)),
        "protocol": protocol_id,
        "limit": -1 if limit is None else limit,
        "metric": metric,
        "sign": -1 if lower_is_better else 1,
    }
    ranking = execute(_RANKING.format(seeds_query.format("")), values).all()
    of_setting = _BEST_SEED_FIRST.format(seeds_query.format("AND setting_id = :setting"))
    totals = ranking[0]
    entries = [
        execute(of_setting, values | {"setting": ranked.setting_id}).scalars().all()
        for ranked in ranking[: totals.ranked_count]
    ]
    shown = [totals.example, *(number for seeds in entries for number in seeds)]
    rows = session.exec(select(RunRow).where(among(RunRow.number, shown))).all()
    found = snapshots(store, session, rows, more_metrics=[metric])
    runs = dict(zip([row.number for row in rows], found, strict=True))
    return Board(
        env=env,
        example=runs[totals.example],
        entries=[[runs[number] for number in seeds] for seeds in entries],
        ranked_count=totals.ranked_count,
        model_count=totals.model_count,
        unfinished_count=totals.unfinished_count,
        non_finite_count=totals.non_finite_count,
        unmeasured_count=totals.unmeasured_count,
    )
