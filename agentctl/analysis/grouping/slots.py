"""The slots of a group that `eval` has made, and the evaluation that fills each.

Such a group skips what was scored before, so some of its evaluations lie outside it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from agentctl.runs.specs import EVALUATIONS, group_spec
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.read.queries import get_runs
from agentctl.store.types import Run, RunFacts

# The key of a grid that picks among a training's checkpoints.
CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class Slot:
    """One checkpoint, or a baseline, under one protocol. Its fields are stored in the group."""

    # The grid's keys with its values, as they were typed.
    variation: Mapping[str, str]
    # The learn run, or the last part of a resumed training. None for a baseline.
    training: str | None
    # These three are those of any evaluation that fills it.
    setting_id: str
    input_sha256: str | None
    protocol_id: str
    # The earlier evaluation that fills it, if there was one.
    scored_by: str | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{field.name: data[field.name] for field in fields(cls)})


def what_it_scores(scored: Slot | RunFacts) -> tuple[str | None, ...]:
    """Returns what a slot has in common with the evaluations that can fill it."""
    return scored.setting_id, scored.input_sha256, scored.protocol_id


def holds_evaluations(run: RunFacts) -> bool:
    """Whether it is the group of one command's evaluations."""
    return group_spec(run).experiment == EVALUATIONS


def slots_of(group: RunFacts) -> list[Slot]:
    """Returns the slots of a group of evaluations. Any other run has none."""
    return list(map(Slot.from_json, group.spec["settings"])) if holds_evaluations(group) else []


def varied_keys(group: RunFacts) -> tuple[str, ...]:
    """Returns the keys of a group's grid of evaluations. Any other run has none."""
    return tuple(group.spec["settings"][0]["variation"]) if holds_evaluations(group) else ()


def evaluations_in(store: Store, group_id: str, slots: Sequence[Slot]) -> list[Run | None]:
    """Returns each slot's evaluation: one that has finished, or else its last try, or else None."""
    earlier = get_runs(store, {slot.scored_by for slot in slots if slot.scored_by})
    tries = [*earlier.values(), *runs_inside(store, group_id)]
    found = {
        what_it_scores(run): run for run in sorted(tries, key=lambda run: run.status == "finished")
    }
    return [found.get(what_it_scores(slot)) for slot in slots]
