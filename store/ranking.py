"""Ranks finished evaluations, and only against others that played the same episodes."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from agentctl.store.database import Store
from agentctl.store.records import Run
from agentctl.store.snapshots import among, snapshots
from agentctl.store.tables import RunRow


@dataclass(frozen=True)
class Board:
    """One env under one protocol."""

    env: str
    # Any evaluation under the protocol, to describe it by.
    example: Run
    # The best settings in order, each as one evaluation per training seed, the best first.
    entries: list[list[Run]]
    ranked_count: int
    unfinished_count: int
    non_finite_count: int


class _Result(NamedTuple):
    id: str
    status: str
    reward: float | None
    training_steps: int


def leaderboards(store: Store, env: str | None = None, limit: int | None = None) -> list[Board]:
    """By env, then the protocol with the most entries first."""
    protocols = select(RunRow.env, RunRow.protocol_id).where(col(RunRow.protocol_id).is_not(None))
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
    settings = _results_by_setting(session, protocol_id)
    results = [result for seeds in settings for result in seeds]
    ranked = [
        scored for seeds in settings if (scored := [r for r in seeds if r.reward is not None])
    ]
    for seeds in ranked:
        seeds.sort(key=lambda result: -(result.reward or 0))
    ranked.sort(key=lambda seeds: (-fmean(r.reward or 0 for r in seeds), seeds[0].training_steps))
    shown = [results[0].id, *(result.id for seeds in ranked[:limit] for result in seeds)]
    rows = session.exec(select(RunRow).where(among(RunRow.id, shown))).all()
    runs = {run.id: run for run in snapshots(store, session, rows)}
    unfinished = sum(result.status != "finished" for result in results)
    return Board(
        env=env,
        example=runs[shown[0]],
        entries=[[runs[result.id] for result in seeds] for seeds in ranked[:limit]],
        ranked_count=len(ranked),
        unfinished_count=unfinished,
        non_finite_count=len(results) - unfinished - sum(map(len, ranked)),
    )


def _results_by_setting(session: Session, protocol_id: str | None) -> list[list[_Result]]:
    """A seed counts once, by its newest finished evaluation: the best of several rewards luck."""
    model = aliased(RunRow)
    columns = RunRow.id, RunRow.status, RunRow.reward, RunRow.prior_step_count
    query = (
        select(RunRow.setting_id, model.seed, model.id)
        .add_columns(*map(col, columns))
        .select_from(RunRow)
        .outerjoin(model, col(model.id) == RunRow.model_input_run)
        .where(col(RunRow.protocol_id) == protocol_id)
        .order_by(col(RunRow.status) == "finished", col(RunRow.number))
    )
    settings: defaultdict[str, dict[int | str | None, _Result]] = defaultdict(dict)
    for setting, seed, model_id, *result in session.connection().execute(query):
        settings[setting][model_id if seed is None else seed] = _Result(*result)
    return [list(seeds.values()) for seeds in settings.values()]
