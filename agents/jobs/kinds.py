"""The table of the kinds of job. A new kind is a module with its spec and its job, and a row here.

Every command reads this table, so a spec's module must import nothing heavy. The rest is named as
text, and imported when it is needed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, ShouldStop
from agentctl.agents.specs.combinations import SEVERAL_AGENTS, check_combination
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.recipes import ModelInput, Placement
from agentctl.agents.specs.stored import DEFAULT_KIND, newer_spec
from agentctl.agents.specs.training import Spec, TrainSpec


class Job(Protocol):
    """Building one checks the request: whatever is wrong with it raises SpecError then."""

    @property
    def placement(self) -> Placement: ...

    @property
    def notices(self) -> list[str]:
        """What the user should know, even after a dry run."""

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        """Does the work, and writes its checkpoints under `folder`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class TrainingKind:
    """What `train`, `sweep` and `tune` offer under the name in its spec's KIND."""

    spec: type[TrainSpec]
    # Completes "Train ...".
    title: str
    # Takes a spec, and the folder of its model input's checkpoint. Returns a Job.
    job: str
    # Takes the arguments of `resolve`, after the class of the spec.
    resolver: str = "agentctl.agents.jobs.resolution:resolve_training"
    # The job on a PettingZoo env, if the kind has one.
    multi_agent_job: str | None = None
    # The two jobs on env runners. They also take a `runner_host`.
    runner_job: str | None = None
    multi_agent_runner_job: str | None = None
    # What follows its name in the examples of the help pages.
    example: str = "CartPole-v1"

    def resolve(
        self, env_id: str, settings: Mapping[str, Any], model_input: ModelInput | None
    ) -> TrainSpec:
        """Completes merged settings into a spec, with the hashes of the user's code."""
        from agentctl.agents.user_code.identity import seal

        spec: TrainSpec = resolve_name(self.resolver)(self.spec, env_id, settings, model_input)
        return seal(spec)


@dataclass(frozen=True)
class EvaluationKind:
    """What a training's `evaluation` method can return a spec of."""

    spec: type[EvalSpec]
    job: str
    multi_agent_job: str | None = None
    runner_job: str | None = None
    multi_agent_runner_job: str | None = None


KINDS: tuple[TrainingKind | EvaluationKind, ...] = (
    TrainingKind(
        TrainSpec,
        "a Stable-Baselines3 agent",
        "agentctl.agents.jobs.vector:VectorTraining",
        multi_agent_job="agentctl.agents.jobs.multi_agent.training:MultiAgentTraining",
        runner_job="agentctl.agents.jobs.runners.selection:build_training",
        multi_agent_runner_job="agentctl.agents.jobs.runners.multi_agent:RunnerSeatTraining",
    ),
    TrainingKind(
        OfflineSpec,
        "an agent on recorded episodes",
        "agentctl.agents.jobs.offline.training:OfflineTraining",
        "agentctl.agents.jobs.offline.resolution:resolve_offline",
        example="demos",
    ),
    EvaluationKind(
        EvalSpec,
        "agentctl.agents.jobs.evaluation:EvaluationJob.from_checkpoint",
        "agentctl.agents.jobs.multi_agent.evaluation:MultiAgentEvaluation.from_checkpoints",
        "agentctl.agents.jobs.runners.evaluation:RunnerEvaluation.from_checkpoint",
        "agentctl.agents.jobs.runners.multi_agent:RunnerSeatEvaluation.from_checkpoints",
    ),
)
TRAINING_KINDS = {kind.spec.KIND: kind for kind in KINDS if isinstance(kind, TrainingKind)}
_BY_TYPE_AND_NAME = {(kind.spec.RUN_TYPE, kind.spec.KIND): kind for kind in KINDS}


def parse_spec(run_type: str, data: Mapping[str, Any], *, strict: bool = True) -> Spec:
    """The spec that a run of this type has stored.

    Unless `strict`, whatever a newer agentctl has added is dropped, which is for display only.
    """
    name = str(data.get("kind", DEFAULT_KIND))
    kind = _BY_TYPE_AND_NAME.get((run_type, name))
    if kind is None and strict:
        raise newer_spec(f"kind {name[:100]!r}")
    return (kind or _BY_TYPE_AND_NAME[run_type, DEFAULT_KIND]).spec.from_json(data, strict=strict)


def parse_training(data: Mapping[str, Any]) -> TrainSpec:
    spec = parse_spec(TrainSpec.RUN_TYPE, data)
    assert isinstance(spec, TrainSpec)
    return spec


def build_job(
    spec: Spec, checkpoint_folder: Path | None, inputs: Mapping[str, Path], **outputs: Any
) -> Job:
    """Makes the envs and the model.

    `inputs` are the folders of any further inputs, by their hashes. `outputs` are what an
    evaluation writes beside its run.
    """
    check_combination(spec, outputs)
    given = {"inputs": inputs} if inputs else {}
    job: Job = resolve_name(_job_name(spec))(spec, checkpoint_folder, **given, **outputs)
    return job


def _job_name(spec: Spec) -> str:
    """Returns the job of the spec's kind for its number of agents, with or without runners."""
    kind = _BY_TYPE_AND_NAME[spec.RUN_TYPE, spec.KIND]
    if spec.environment.agents:
        name = kind.multi_agent_runner_job if spec.runner_flag else kind.multi_agent_job
    else:
        name = kind.runner_job if spec.runner_flag else kind.job
    if name is None:
        # The built-in kinds never come here, since the table of combinations has their reasons.
        asked = spec.runner_flag or SEVERAL_AGENTS.name
        raise SpecError(f"The kind {spec.KIND} has no job for {asked}.")
    return name
