"""The query that follows outer runs and inputs downwards, to any depth."""

from typing import Any

from sqlalchemy import ColumnElement, func, or_
from sqlalchemy.orm import aliased
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from agentctl.store.db.tables import InputRow, RunRow
from agentctl.store.types import DATASET, SCORE


def ids_from(is_start: ColumnElement[bool], relation: str) -> SelectOfScalar[str]:
    """The ids of the runs that pass `is_start`, and of all that `relation` leads to from them."""
    found = select(RunRow.id).where(is_start).cte(recursive=True)
    child = aliased(RunRow)
    inside, built_on = col(child.outer_run) == found.c.id, col(child.model_input_run) == found.c.id
    users = select(InputRow.run).where(InputRow.source_run == found.c.id).correlate(found)
    no_outer = col(child.outer_run).is_(None)
    # One expression, which no index serves. SQLite might else go through every root for each run.
    no_parent = func.coalesce(child.outer_run, child.model_input_run).is_(None)
    learns_from = col(child.number).in_(users.where(InputRow.role == DATASET))
    # A group outlives a score that it has reused, or its own evaluations would go with that one.
    needs = col(child.number).in_(users.where(InputRow.role != SCORE))
    links: dict[str, Any] = {
        "outer": inside,
        "model": built_on,
        "either": or_(inside, built_on, needs),
        "default": or_(inside, built_on & no_outer, learns_from & no_parent),
    }
    found = found.union(select(child.id).where(links[relation]))
    return select(found.c.id)
