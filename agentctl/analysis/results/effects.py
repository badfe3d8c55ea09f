"""The score of each training in a sweep or a search, against each setting that was varied."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from agentctl.analysis.grouping.states import state_of
from agentctl.analysis.objectives import finite_value
from agentctl.analysis.results.experiment import ExperimentResults
from agentctl.store.types import Run


@dataclass(frozen=True)
class Effect:
    """One varied setting on one env. Its values are numbers if all of them can be."""

    key: str
    env: str | None
    run_ids: list[str]
    values: list[float] | list[str]
    # None for a training that ended without one, whose state says why.
    scores: list[float | None]
    states: list[str]


def setting_effects(results: ExperimentResults) -> list[Effect]:
    found: defaultdict[tuple[str, str | None], list[tuple[Run, str, float | None]]] = defaultdict(
        list
    )
    for run, variation, score in _scored(results):
        for key in variation.keys() - {"env"}:
            found[key, run.env].append((run, variation[key], score))
    effects = []
    for key, env in sorted(found, key=str):
        runs, texts, scores = zip(*found[key, env], strict=True)
        ids, states = [run.id for run in runs], list(map(state_of, runs))
        effects.append(Effect(key, env, ids, _typed(list(texts)), list(scores), states))
    return effects


def _scored(results: ExperimentResults) -> Iterator[tuple[Run, Mapping[str, str], float | None]]:
    for run in results.trials:
        if (value := finite_value(run, results.objective)) is not None:
            yield run, run.provenance["variation"], value
    for row in (row for table in results.comparison.tables for row in table.rows):
        yield from ((s.origin, row.variation, s.value) for cell in row.cells for s in cell)
    yield from ((run, variation, None) for run, variation in results.unscored)


def _typed(texts: list[str]) -> list[float] | list[str]:
    try:
        numbers = list(map(float, texts))
    except ValueError:
        return texts
    return numbers if all(map(math.isfinite, numbers)) else texts
