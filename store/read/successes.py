"""Finds the runs whose success rate is 0, although they have stored none.

Many envs set `is_success` only at their goal, so a run that never gets there cannot know of the
key. Another run on the same env shows that there is one.
"""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, exists
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from agentctl.store.db.tables import RunRow, SeriesRow
from agentctl.store.measures import SUCCESS_RATE
from agentctl.store.types import Run

# Its runs did not look for `is_success`, so they may have succeeded without a trace.
_VERSION_WITHOUT_SUCCESS = "0.1.0"


def notes_success(run: Run) -> bool:
    """Whether it would have stored a success. Another tool's logs may have left the key out."""
    version = run.provenance.get("versions", {}).get("agentctl")
    return not run.source and version not in (None, _VERSION_WITHOUT_SUCCESS)


def never_successful(*witnesses: ColumnElement[bool]) -> SelectOfScalar[Any]:
    """The query for their numbers. Only runs that pass `witnesses` can show that an env has a rate.

    Without any it looks at every run, which takes a while in a large store.
    """
    has_rate = _has_metric(SUCCESS_RATE)
    reporting = select(RunRow.environment_id).where(has_rate, *witnesses).correlate(None)
    version = col(RunRow.provenance)[("versions", "agentctl")].as_string()
    return (
        select(RunRow.number)
        .where(col(RunRow.environment_id).in_(reporting), ~has_rate)
        .where(_has_metric("episode_count", col(SeriesRow.value) > 0))
        # As in `notes_success`.
        .where(version != _VERSION_WITHOUT_SUCCESS, col(RunRow.source) == {})
        .correlate(None)
    )


def failed_throughout(
    session: Session, candidates: ColumnElement[bool], envs: Iterable[str | None]
) -> set[int]:
    """The numbers of those among the candidates, going by all runs on these envs."""
    query = never_successful(col(RunRow.env).in_(set(envs)))
    return set(session.exec(query.where(candidates)))


def _has_metric(key: str, *more: Any) -> ColumnElement[bool]:
    is_own = col(SeriesRow.run) == RunRow.number
    return exists().where(is_own, col(SeriesRow.key) == key, *more).correlate(RunRow)
