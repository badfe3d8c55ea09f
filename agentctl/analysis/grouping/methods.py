"""Tells which settings on different envs are one method, as `ppo` is with each env's preset."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from agentctl.analysis.grouping.trials import is_trial
from agentctl.runs.specs import group_spec
from agentctl.store.types import Run

Cell = TypeVar("Cell")


class Example(NamedTuple):
    """One run of a setting on one env, and what a sweep or a search chose for that setting."""

    run: Run
    variation: Mapping[str, str]


def variation_of(run: Run, groups: Mapping[str, Run]) -> Mapping[str, str]:
    if is_trial(run):
        # Its many values would make too long a label.
        return {"trial": str(run.provenance["trial"])}
    group = groups.get(run.outer_run or "")
    return (group and group_spec(group).variation) or {}


def across_envs(cells: Sequence[Cell], example: Callable[[Cell], Example]) -> list[list[Cell]]:
    """Joins the cells into methods, in their order. A method has its cells in that of their envs.

    Presets differ by env, so the coarsest similarity that is unambiguous joins them.
    """
    similarities: list[Callable[[Example], Hashable]] = [
        lambda _: None,
        lambda known: str([item for item in known.variation.items() if item[0] != "env"]),
        lambda known: known.run.agent_id,
    ]
    examples = list(map(example, cells))
    envs = [known.run.env or "" for known in examples]
    for similarity in similarities:
        methods: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, known in enumerate(examples):
            methods[known.run.algo, similarity(known)].append(index)
        if all(len({envs[i] for i in method}) == len(method) for method in methods.values()):
            ordered = (sorted(method, key=envs.__getitem__) for method in methods.values())
            return [[cells[index] for index in method] for method in ordered]
    return [[cell] for cell in cells]
