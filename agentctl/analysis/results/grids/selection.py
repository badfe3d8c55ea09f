"""Picks the grids of evaluations by which the named runs are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentctl.agents.errors import listed
from agentctl.analysis.grouping.models import trainings_among
from agentctl.analysis.grouping.resumes import latest_parts
from agentctl.analysis.grouping.slots import (
    CHECKPOINT,
    Slot,
    holds_evaluations,
    slots_of,
    varied_keys,
)
from agentctl.errors import InputError
from agentctl.store.db.connection import Store
from agentctl.store.read.evaluations import groups_scoring
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run

NO_GRID = "none"


@dataclass(frozen=True)
class Part:
    """What one group of evaluations has to say about one named run."""

    named: Run
    group: Run
    slots: Sequence[Slot]
    # Whether the group is the named run or inside it, and was not found through its models.
    is_own: bool

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(self.slots[0].variation)

    @property
    def source_id(self) -> str:
        """The run or group that holds its trainings. A baseline's is empty."""
        is_of_models = self.named.id != self.group.id and self.slots[0].training
        return self.named.id if is_of_models else self.group.spec["of"] or ""


@dataclass(frozen=True)
class Selection:
    # Those that were named come first, and then the newest.
    parts: list[Part]
    # By the id of each named run: its finished trainings, and the evaluations of its baselines.
    trainings: Mapping[str, set[str]]
    baselines: Mapping[str, list[Run]]
    # The keys of the other grids on which some of the models were scored.
    other_keys: list[str]


def short_key(key: str) -> str:
    return key.removeprefix("env_args.")


def select_grids(store: Store, named: Sequence[Run], by: str) -> Selection:
    """Returns the grids with the key `by`.

    Without one, those are the grids that were named, or else the newest that has all the models.
    """
    own, later = list[Part](), list[Part]()
    trainings, baselines = {}, {}
    for run, _ in latest_parts(store, named) if by != NO_GRID else ():
        has_others = run.type == "group" and not varied_keys(run)
        inside = [run, *(runs_inside(store, run.id) if has_others else ())]
        gridded = {group.id: group for group in inside if varied_keys(group)}
        own += [Part(run, group, slots_of(group), is_own=True) for group in gridded.values()]
        found = [run] if run.type == "learn" else trainings_among(store, inside)
        models = trainings[run.id] = {model.id for model in found if model.status == "finished"}
        baselines[run.id] = [r for r in inside if _is_baseline(r) and r.outer_run not in gridded]
        for group in groups_scoring(store, {model.id for model in found}) if found else ():
            slots = [s for s in slots_of(group) if s.training in models or s.training == run.id]
            if slots and varied_keys(group) and group.id not in gridded:
                later.append(Part(run, group, slots, is_own=False))
    parts = [*own, *sorted(later, key=lambda part: -part.group.created_at)]
    offered = list(dict.fromkeys(part.keys for part in parts))
    fitting = [keys for keys in offered if not by or any(is_called(key, by) for key in keys)]
    if by not in ("", NO_GRID) and not fitting:
        have = f"They have: {listed(_names(offered))}." if offered else "`eval --grid` makes one."
        raise InputError(f"--by: none of these was scored over a grid of {by}. {have}")

    def has_all_models(keys: frozenset[str]) -> bool:
        scored = {slot.training for part in parts if part.keys == keys for slot in part.slots}
        return all(models <= scored for models in trainings.values())

    wanted = {part.keys for part in own if part.keys in fitting}
    if not wanted:
        # An evaluation that is named asks for its own score.
        has_score = any(map(_is_score_of_model, named))
        whole = [] if has_score else list(filter(has_all_models, fitting))
        wanted = set((whole or (fitting if by else []))[:1])
    others = _names([keys - frozenset().union(*wanted) for keys in offered])
    return Selection([part for part in parts if part.keys in wanted], trainings, baselines, others)


def is_called(key: str, name: str) -> bool:
    """Whether a grid's key is the one that `--by` names."""
    return name in (key, short_key(key)) or (key, name) == (CHECKPOINT, "step")


def _names(grids: Sequence[frozenset[str]]) -> list[str]:
    return list(dict.fromkeys(key for keys in grids for key in sorted(keys)))


def _is_baseline(run: Run) -> bool:
    return bool(run.protocol_id) and not run.input_sha256 and run.status == "finished"


def _is_score_of_model(run: Run) -> bool:
    return bool(run.input_sha256 and run.protocol_id) or (
        holds_evaluations(run) and not varied_keys(run)
    )
