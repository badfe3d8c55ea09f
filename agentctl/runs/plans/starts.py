"""Finds what a plan starts from: its model, code, env and other inputs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from agentctl.agents.envs.registry import canonical_env_id, successor
from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.inheritance import (
    kept_from,
)
from agentctl.agents.specs.offline import NO_ENV
from agentctl.errors import InputError
from agentctl.runs.code import (
    CURRENT,
    STORED,
    checked_choice,
    using_code,
)
from agentctl.runs.inputs import pin_opponents
from agentctl.runs.references import (
    Model,
    RunName,
    find_model,
)
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.types import Run


def with_inputs(
    workspace: Workspace, values: Mapping[str, Any], model: Model | None
) -> tuple[dict[str, Any], list[str]]:
    """Returns the settings with what resolving them needs from the store, and remarks on that."""
    pinned, remarks = pin_opponents(workspace, values, model.spec.opponents if model else ())
    facts = model.spec.environment.facts if model else {}
    of_model = kept_from(model.spec) if model else {}
    return {**values, **of_model, "facts": facts, "pinned": pinned}, remarks


def trusted_model(
    workspace: Workspace, from_run: RunName | None, checkpoint: str | int | None
) -> Model | None:
    """Returns the model that `--from` names, if any. Raises if it lacks the trust that it needs."""
    if from_run is not None:
        model = find_model(workspace.store, from_run, checkpoint)
        require_trust(model.run, is_given=workspace.trust)
        return model
    if checkpoint is not None:
        raise InputError("--checkpoint picks among the checkpoints of a run. Add --from RUN.")
    return None


def using_code_of(
    workspace: Workspace, model: Model | None, code: str | None
) -> AbstractContextManager[list[str]]:
    """Chooses the code for a run that starts from a model. The default is today's."""
    choice = checked_choice(code, CURRENT)
    if model:
        return using_code(workspace, model.run, choice)
    if choice == STORED:
        raise InputError("--code stored uses the code of a run. Add --from RUN.")
    return nullcontext([])


def env_of(run: Run, named: str | None) -> str:
    """Returns the env for work that starts from a training: the named one, or else its own."""
    spec = parse_training(run.spec)
    if spec.env_gaps and not named:
        raise InputError(
            f"A script made run {run.short_id}, and its spec lacks {spec.env_gaps[0]}. "
            "Name the env, with any --env-arg and --wrapper that it needs."
        )
    own = spec.environment.id
    if (named or own) == NO_ENV:
        raise InputError(f"That needs an env, and run {run.short_id} names none. Name one.")
    if not named and (newest := successor(own)):
        raise InputError(
            f"Run {run.short_id} was trained on {own}, which Gymnasium has retired. "
            f"Name its successor: --env {newest} in eval or export, or train sb3 {newest}."
        )
    return named or own


def checked_env_id(workspace: Workspace, env: str) -> str:
    """Returns the env's canonical id, once the project's code has been loaded."""
    workspace.use_code()
    return env if env == NO_ENV else canonical_env_id(env)
