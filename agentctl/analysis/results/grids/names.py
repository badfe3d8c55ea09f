"""Names a grid's rows after their trainings, and not after the command that scored them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from agentctl.analysis.grouping.labels import Description, label_all
from agentctl.analysis.grouping.methods import variation_of
from agentctl.analysis.grouping.settings import trained_with
from agentctl.analysis.grouping.slots import CHECKPOINT
from agentctl.analysis.results.scores import Score
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import outer_runs
from agentctl.store.types import Run


def name_rows(
    store: Store, rows: Sequence[tuple[Run, Sequence[Score]]], keys: Sequence[str]
) -> list[tuple[Run, str]]:
    """Returns the run or group that stands for each row, and its label.

    A row is given as the run in which it was found, and one score of each of its seeds.
    """
    groups = outer_runs(store, (seeds[0].origin for _, seeds in rows))
    rows_of_source = Counter(source.id for source, _ in rows)
    rows_of_outer = Counter(seeds[0].origin.outer_run for _, seeds in rows)

    def home(source: Run, origin: Run) -> Run:
        """A group can stand for a row only if it holds no other."""
        if rows_of_source[source.id] == 1:
            return source
        outer = groups.get(origin.outer_run or "")
        return outer if outer and rows_of_outer[outer.id] == 1 else origin

    homes = [home(source, seeds[0].origin) for source, seeds in rows]
    described = [
        _description(home, source, seeds, groups, keys)
        for home, (source, seeds) in zip(homes, rows, strict=True)
    ]
    return list(zip(homes, label_all(described), strict=True))


def _description(
    home: Run, source: Run, seeds: Sequence[Score], groups: Mapping[str, Run], keys: Sequence[str]
) -> Description:
    first, models = seeds[0], [score.model for score in seeds if score.model]
    settings = trained_with(models, first.evaluation) if models else {"algo": first.evaluation.algo}
    if CHECKPOINT in keys:
        settings.pop(CHECKPOINT, None)
    return Description(
        runs=[home] if home.type == "group" else [score.origin for score in seeds],
        source=source,
        algo=first.evaluation.algo,
        variation=variation_of(first.origin, groups),
        settings=settings,
        seeds=[model.seed for model in models],
        began=min(score.origin.created_at for score in seeds),
    )
