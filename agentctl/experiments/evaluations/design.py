"""The evaluations that one command asks for, as its group stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.stored import refuse_unknown_keys
from agentctl.analysis.grouping.slots import Slot
from agentctl.experiments.designs import changed, changes_between
from agentctl.experiments.groups import shared_by
from agentctl.runs.facts import group_facts
from agentctl.runs.labels import Labels
from agentctl.runs.specs import EVALUATIONS
from agentctl.store.records.hashes import content_hash
from agentctl.store.types import SCORE, Input, Run, RunFacts


@dataclass(frozen=True)
class EvaluationDesign:
    """A slot and a spec for each evaluation."""

    slots: Sequence[Slot]
    specs: Sequence[EvalSpec]
    # The run or group whose models these are. None for a baseline.
    source: str | None

    def to_json(self) -> dict[str, Any]:
        """Each spec as its changes to the first, which keeps a large grid small."""
        base = self.specs[0].to_json()
        settings = [
            {**vars(slot), "changes": changes_between(base, spec.to_json())}
            for slot, spec in zip(self.slots, self.specs, strict=True)
        ]
        return {"experiment": EVALUATIONS, "of": self.source, "base": base, "settings": settings}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        refuse_unknown_keys(data, ("experiment", "of", "base", "settings"))
        specs = []
        for stored in data["settings"]:
            spec = parse_spec(EvalSpec.RUN_TYPE, changed(data["base"], stored["changes"]))
            assert isinstance(spec, EvalSpec)
            specs.append(spec)
        return cls(list(map(Slot.from_json, data["settings"])), specs, data["of"])

    def facts(self, labels: Labels, reused: Sequence[Run] = ()) -> RunFacts:
        """Returns its group. The evaluations that it reuses are inputs, and go into its bundles."""
        return replace(
            group_facts(labels),
            env=shared_by(spec.environment.id for spec in self.specs),
            algo=shared_by(
                s.agent.algo_name if s.agent else s.without_secrets().baseline for s in self.specs
            ),
            spec=self.to_json(),
            inputs=tuple(Input(SCORE, content_hash(run.record_id), run.id) for run in reused),
        )
