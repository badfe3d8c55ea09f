"""The plan of a run, which is what every kind of planning returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.training import TrainSpec
from agentctl.runs.references import (
    Model,
)
from agentctl.secrets.withholding import withheld
from agentctl.store.types import Run

Spec = TypeVar("Spec", TrainSpec, EvalSpec)


@dataclass(frozen=True)
class Plan(Generic[Spec]):
    """A spec, where its values came from, and what to tell the user before it runs."""

    spec: Spec
    model: Model | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    # The run that this one repeats.
    original: Run | None = None
    # A finished run of this plan, so that at most its evaluation is left.
    trained: Run | None = None
    # Added to that of the run.
    provenance: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A remark can quote a setting of the run that this one starts from.
        object.__setattr__(self, "remarks", tuple(str(withheld(text)) for text in self.remarks))
