"""Names a grid's rows after their trainings, and not after the command that scored them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agentctl.agents.specs.objectives import Objective
from agentctl.analysis.grouping.labels import Description, label_all
from agentctl.analysis.grouping.methods import variation_of
from agentctl.analysis.grouping.settings import played_with, trained_with
from agentctl.analysis.grouping.slots import CHECKPOINT
from agentctl.analysis.objectives import reducer_of
from agentctl.analysis.results.scores import Score
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import outer_runs
from agentctl.store.types import Run


class Unnamed(NamedTuple):
    """A row that is yet to get its label."""

    # The run in which it was found.
    source: Run
    # One score of each of its seeds.
    seeds: Sequence[Score]
    first_scored: float


def name_rows(
    store: Store, rows: Sequence[Unnamed], keys: Sequence[str], objective: Objective
) -> list[tuple[Run, str]]:
    """Returns the run or group that stands for each row, and its label."""
    groups = outer_runs(store, (row.seeds[0].origin for row in rows))
    rows_of_source = Counter(row.source.id for row in rows)
    rows_of_outer = Counter(row.seeds[0].origin.outer_run for row in rows)

    def home(source: Run, origin: Run) -> Run:
        """A group can stand for a row only if it holds no other."""
        if rows_of_source[source.id] == 1:
            return source
        outer = groups.get(origin.outer_run or "")
        return outer if outer and rows_of_outer[outer.id] == 1 else origin

    homes = [home(row.source, row.seeds[0].origin) for row in rows]
    described = [
        _description(home, row, groups, keys, objective)
        for home, row in zip(homes, rows, strict=True)
    ]
    return list(zip(homes, label_all(described), strict=True))


def _description(
    home: Run, row: Unnamed, groups: Mapping[str, Run], keys: Sequence[str], objective: Objective
) -> Description:
    source, seeds, first_scored = row
    first, models = seeds[0], [score.model for score in seeds if score.model]
    settings = trained_with(models, first.evaluation) if models else played_with(first.evaluation)
    settings[objective.key] = reducer_of(first.evaluation, objective)
    if CHECKPOINT in keys:
        settings.pop(CHECKPOINT, None)
    return Description(
        runs=[home] if home.type == "group" else [score.origin for score in seeds],
        source=source,
        algo=first.evaluation.algo,
        variation=variation_of(first.origin, groups),
        settings=settings,
        seeds=[model.seed for model in models],
        began=min((model.created_at for model in models), default=first_scored),
        first_scored=first_scored,
    )
