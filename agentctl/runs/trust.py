"""Keeps an imported run from running anything that its user has not vouched for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.training import Spec, TrainSpec
from agentctl.errors import InputError
from agentctl.store.types import Run

if TYPE_CHECKING:
    from agentctl.runs.references import Model


def names_needing_trust(run_type: str, spec: Mapping[str, Any]) -> list[str]:
    if run_type == "group" and "script" in spec:
        return [f"the script {spec['script']}"]
    if run_type == "group" or not spec:
        return []
    return unlisted_names(parse_spec(run_type, spec))


def require_trust(run: Run, *, is_given: bool, names: Sequence[str] | None = None) -> None:
    """Raises if an imported run needs trust. `names` replace those of its spec."""
    if run.is_trusted or is_given:
        return
    if names := names or names_needing_trust(run.type, run.spec):
        raise InputError(
            f"Run {run.short_id} was imported, and names what agentctl does not know to be safe: "
            f"{', '.join(names)}.\nIf you trust its author with this machine, add --trust."
        )


def require_trust_to_resume(spec: Spec, model: "Model | None", *, is_given: bool) -> None:
    """Raises if a resume would hand an imported run's bytes to an emulator's native code."""
    if not (isinstance(spec, TrainSpec) and spec.resume and model) or model.run.is_trusted:
        return
    from agentctl.agents.envs.registry import is_atari
    from agentctl.agents.sb3.checkpoints import RESUME

    # The env's id can be looked up only once it is known to be safe.
    require_trust(model.run, is_given=is_given)
    env, has_state = spec.environment.id, (model.checkpoint.path / RESUME).exists()
    if not is_given and has_state and env != NO_ENV and is_atari(env):
        require_trust(model.run, is_given=False, names=["the saved state of its emulator"])
