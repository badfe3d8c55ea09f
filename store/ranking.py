"""Ranks finished evaluations, and only against others that played the same episodes."""

from dataclasses import dataclass

from sqlalchemy import exists, func
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from agentctl.store.database import Store
from agentctl.store.records import Run
from agentctl.store.snapshots import snapshots
from agentctl.store.tables import RunRow


@dataclass(frozen=True)
class Board:
    """One env under one protocol. `evaluations` are its best, in order."""

    env: str
    # Any evaluation under the protocol, to describe it by.
    example: Run
    evaluations: list[Run]
    ranked_count: int
    unfinished_count: int
    non_finite_count: int


def leaderboards(store: Store, env: str | None = None, limit: int | None = None) -> list[Board]:
    """By env, then the protocol with the most entries first."""
    protocols = select(RunRow.env, RunRow.protocol_id).where(col(RunRow.protocol_id).is_not(None))
    if env is not None:
        protocols = protocols.where(RunRow.env == env)

    # A model counts once, by its newest evaluation: the best of several would reward luck.
    newer = aliased(RunRow)
    is_repeated = exists().where(
        col(newer.model_input_run).is_not_distinct_from(RunRow.model_input_run),
        # Not by hash: `best` and `final` of the same step are two folders with the same weights.
        col(newer.prior_step_count) == RunRow.prior_step_count,
        col(newer.algo) == RunRow.algo,
        # The concatenation keeps SQLite on the model's index rather than the whole protocol's.
        col(newer.protocol_id) + "" == RunRow.protocol_id,
        col(newer.status) + "" == "finished",
        col(newer.number) > RunRow.number,
    )
    is_finished = col(RunRow.status) == "finished"
    has_reward = col(RunRow.reward).is_not(None)

    boards = []
    with store.reading() as session:
        for board_env, protocol_id in session.exec(protocols.distinct()).all():
            entries = (col(RunRow.protocol_id) == protocol_id, ~is_repeated)
            counts = select(
                func.count().filter(has_reward),
                func.count().filter(~is_finished),
                func.count().filter(is_finished & ~has_reward),
            ).where(*entries)
            best = select(RunRow).where(*entries, has_reward)
            best = best.order_by(col(RunRow.reward).desc(), col(RunRow.prior_step_count))
            runs = snapshots(store, session, session.exec(best.limit(limit)).all())
            anyone = select(RunRow).where(entries[0]).limit(1)
            (example,) = runs[:1] or snapshots(store, session, session.exec(anyone).all())
            boards.append(Board(board_env or "", example, runs, *session.exec(counts).one()))
    return sorted(boards, key=lambda board: (board.env, -board.ranked_count))
