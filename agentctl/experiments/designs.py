"""The settings and seeds of an experiment, resolved and checked before any run starts."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.stored import identifier, refuse_unknown_keys
from agentctl.agents.specs.training import Spec, TrainSpec
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.runs.execution import check_plan
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.trainings import Request
from agentctl.runs.recorder import Observer
from agentctl.runs.workspace import Workspace
from agentctl.secrets.withholding import Withholder, may_hold_secrets, withheld
from agentctl.store.db.connection import Store

Change = tuple[list[str], Any]
# Resolving a setting takes milliseconds, and building its model ten times as long.
MAX_BUILT_IN_FULL = 1_000
MAX_CHECKED_IN_SILENCE = 100
MAX_CHECKED_IN_SECONDS = 20_000


@dataclass(frozen=True)
class Setting:
    variation: grids.Variation
    spec: TrainSpec


@dataclass(frozen=True)
class Design:
    """Settings and seeds. `kind` is `seeds` for one setting, and `sweep` for a group each."""

    kind: str
    settings: Sequence[Setting]
    seeds: Sequence[int]

    @property
    def run_count(self) -> int:
        return len(self.settings) * len(self.seeds)

    def narrowed_to(self, index: int) -> Self:
        """Just one run. They count from 0, through each setting's seeds in turn."""
        setting, seed = divmod(index, len(self.seeds))
        return replace(self, settings=[self.settings[setting]], seeds=[self.seeds[seed]])

    def to_json(self) -> dict[str, Any]:
        """Each setting as its changes to the first, which keeps a large grid small."""
        base = self.settings[0].spec.to_json()
        settings = [
            {
                "variation": dict(setting.variation),
                "changes": changes_between(base, setting.spec.to_json()),
            }
            for setting in self.settings
        ]
        return {"experiment": self.kind, "seeds": [*self.seeds], "base": base, "settings": settings}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        # The last two are those of a search's winner.
        refuse_unknown_keys(
            data, ("experiment", "seeds", "base", "settings", "trial_run", "config")
        )
        settings = [
            Setting(stored["variation"], parse_training(changed(data["base"], stored["changes"])))
            for stored in data["settings"]
        ]
        return cls(data["experiment"], settings, data["seeds"])


def design_sweep(
    workspace: Workspace,
    request: Request,
    grid: grids.Grid,
    seeds: Sequence[int],
    observer: Observer,
    *,
    is_remote: bool,
    is_checked: bool = False,
) -> Design:
    """Resolves and checks each combination. An empty grid gives the seeds of one setting.

    If it `is_checked` already, as when a task joins a group, no model is built.
    """
    grids.refuse_overlap(request.given().values, grid)
    if request.env and "env" in grid:
        raise InputError("env is both named and varied. Drop one of the two.")
    variations = list(grids.variations(grid, len(seeds)))
    if (count := len(variations)) > MAX_CHECKED_IN_SILENCE:
        wait = " That takes minutes." if count > MAX_CHECKED_IN_SECONDS else ""
        observer.remark(f"Checking {count:,} settings before the first run.{wait}")
    remarks = FirstTimeOnly(observer)

    def resolve(variation: grids.Variation, *, build: bool) -> TrainSpec:
        flags = grids.varied_flags(request.flags, variation) | {"seed": seeds[0]}
        env = variation.get("env", request.env)
        with naming(variation):
            plan = replace(request, env=env, flags=flags).plan(workspace)
            if build:
                check(workspace.store, plan, remarks, is_remote=is_remote)
        return plan.spec

    settings: dict[str, Setting] = {}
    with _one_warning_per_place():
        # These come first, so that a bad value is found at once wherever it stands.
        to_build = [] if is_checked else _worth_building(variations)
        built = {index: resolve(variations[index], build=True) for index in to_build}
        for index, variation in enumerate(variations):
            spec = built.get(index) or resolve(variation, build=False)
            setting = Setting(without_secrets(variation, spec), spec)
            first = settings.setdefault(identifier(setting.spec.to_json()), setting)
            if first is not setting:
                raise grids.same_setting(first.variation, setting.variation, variation)
    return Design("sweep" if grid else "seeds", list(settings.values()), seeds)


def without_secrets(variation: grids.Variation, spec: Spec) -> grids.Variation:
    """Returns a variation with a placeholder for each secret of the spec that it gave."""
    withholder, stored = Withholder(), spec.to_json()
    if not may_hold_secrets(stored):
        return variation
    withholder.document(stored)
    return withholder.quoting(variation)


def _worth_building(variations: Sequence[grids.Variation]) -> list[int]:
    """The positions of all combinations, or in a large grid of the first with each value."""
    if len(variations) <= MAX_BUILT_IN_FULL:
        return list(range(len(variations)))
    firsts: dict[tuple[str, str], int] = {}
    for index, variation in enumerate(variations):
        for value in variation.items():
            firsts.setdefault(value, index)
    return sorted(set(firsts.values()))


def check(store: Store, plan: Plan[Any], observer: Observer, *, is_remote: bool) -> None:
    """Builds a plan's job here, and raises for what is wrong with it."""
    # A cluster may have a device that this machine lacks.
    spec = replace(plan.spec, device="cpu") if is_remote else plan.spec
    check_plan(store, replace(plan, spec=spec), observer)


@contextmanager
def naming(variation: grids.Variation) -> Iterator[None]:
    """Says which combination an error is about."""
    try:
        yield
    except (InputError, SpecError) as error:
        if not variation:
            raise
        raise InputError(f"With {grids.describe(withheld(variation))}: {error}") from None


@contextmanager
def _one_warning_per_place() -> Iterator[None]:
    """SB3's warnings quote the settings, so Python would show one for each combination."""
    places: set[tuple[str, int]] = set()
    show = warnings.showwarning

    def show_first(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
        if (filename, lineno) not in places:
            places.add((filename, lineno))
            show(message, category, filename, lineno, *rest)

    warnings.showwarning = show_first  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show


class FirstTimeOnly(Observer):
    """Passes each remark on once."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._said: set[str] = set()

    def remark(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._observer.remark(text)


def changes_between(base: Any, other: Any, path: Sequence[str] = ()) -> list[Change]:
    """Returns the values by which one stored spec differs from another, each with its keys."""
    if isinstance(base, dict) and isinstance(other, dict) and base.keys() == other.keys():
        return [
            change
            for key in base
            for change in changes_between(base[key], other[key], [*path, key])
        ]
    # By text, since Python holds 1, 1.0 and True to be equal.
    return [] if repr(base) == repr(other) else [([*path], other)]


def changed(base: dict[str, Any], changes: Sequence[Change]) -> dict[str, Any]:
    """Undoes `changes_between`."""
    # The path is empty where two specs differ in their keys, and the whole spec is replaced.
    root = {"spec": deepcopy(base)}
    for path, value in changes:
        *parents, key = "spec", *path
        table = root
        for parent in parents:
            table = table[parent]
        table[key] = value
    return root["spec"]
