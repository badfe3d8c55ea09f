"""Exports one trained model, in a format that acts without agentctl."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.errors import InputError
from agentctl.exchange.exports import writer_module
from agentctl.exchange.formats.table import Format
from agentctl.exchange.omissions import notes_on_specs
from agentctl.runs.references import Model
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store

if TYPE_CHECKING:
    from agentctl.agents.deploy.one_agent import OneAgent

# SB3's own `predict` is what an export has to agree with, and it needs nothing compiled.
_ACTING = {
    "n_envs": 1,
    "stochastic": False,
    "device": "cpu",
    "engine": "stock",
    "opponents": "none",
}


@dataclass(frozen=True)
class ModelRequest:
    """Which of a run's models to export, and for which env. It means what it does in `eval`."""

    checkpoint: str | None = None
    code: str | None = None
    env: str | None = None
    # `env_args` and `wrappers`.
    flags: Mapping[str, Any] = field(default_factory=dict)
    # On a PettingZoo env: an agent, or a policy.
    agent: str | None = None

    @property
    def given(self) -> list[str]:
        """The flags that were used."""
        values = {"--checkpoint": self.checkpoint, "--code": self.code, "--env": self.env}
        values["--agent"] = self.agent
        lists = {"--env-arg": self.flags.get("env_args"), "--wrapper": self.flags.get("wrappers")}
        return [flag for flag, value in (values | lists).items() if value]


@dataclass(frozen=True)
class Written:
    """What a writer has to tell. Only a format that is checked has the last three."""

    notes: list[str]
    # The type and shape of each, by name.
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    checked_steps: int = 0


@dataclass(frozen=True)
class ModelExport:
    model: Model
    path: str
    written: Written


class ModelWriter(Protocol):
    """A module that exports a model. It imports torch late, so that refusals come quickly."""

    def check_target(self, target: Path) -> None:
        """Raises if writing would replace anything but an earlier export."""

    def write(
        self, store: Store, model: Model, spec: EvalSpec, agent: "OneAgent | None", target: Path
    ) -> Written:
        """Writes the model as it acts under the spec. Of several agents, it writes only one's."""


def export_model(
    workspace: Workspace, runs: Sequence[str], chosen: Format, target: str, request: ModelRequest
) -> ModelExport:
    if len(runs) > 1:
        raise InputError(f"--format {chosen.name} holds one model. Name one run, not {len(runs)}.")
    writer: ModelWriter = writer_module(chosen)
    typed = Path(target).expanduser()
    # Stored code runs in a folder of its own.
    place = typed.absolute()
    writer.check_target(typed)
    from agentctl.runs.plans.evaluations import plan_evaluation

    flags = {**request.flags, **_ACTING}
    plan = plan_evaluation(
        workspace, flags, runs[0], request.checkpoint, env=request.env, code=request.code
    )
    assert plan.model
    run = plan.model.run
    if run.status == "running":
        raise InputError(f"Run {run.short_id} is still running, and has no record to name yet.")
    agent = _one_agent(plan.model, plan.spec, request.agent)
    written = writer.write(workspace.store, plan.model, plan.spec, agent, place)
    gaps = [
        f"The export lacks {gap}, which the run's script used." for gap in plan.model.spec.env_gaps
    ]
    whose = [f"It holds {agent}."] if agent else []
    notes = [*plan.remarks, *gaps, *whose, *written.notes, *notes_on_specs([plan.spec])]
    return ModelExport(plan.model, str(typed), replace(written, notes=notes))


def _one_agent(model: Model, spec: EvalSpec, name: str | None) -> "OneAgent | None":
    """Returns the agent to export, or None in an env that has only one."""
    if not spec.environment.agents:
        if name is not None:
            raise InputError(f"{spec.environment.id} has one agent. Drop --agent.")
        return None
    from agentctl.agents.deploy.one_agent import OneAgent
    from agentctl.agents.sb3.checkpoints import SavedCheckpoint

    saved = model.checkpoint
    return OneAgent(spec, SavedCheckpoint.open(saved.path, saved.sha256), name)
