"""Finds out why a training does not learn: from its records alone, or by playing too."""

from agentctl.errors import InputError


def require_subject(env: object, run: object) -> None:
    """Refuses a check of nothing. It stands here so that the refusal need not wait for torch."""
    if not env and run is None:
        raise InputError("Name an env or a run, as in: agentctl check --from last")
