"""Keeps an imported run from running anything that its user has not vouched for."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.errors import InputError
from agentctl.store.types import Run


def names_needing_trust(run_type: str, spec: Mapping[str, Any]) -> list[str]:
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
