"""Chooses between the fast engine and stock SB3."""

from agentctl.agents.errors import SpecError


def choose_engine(requested: str, obstacle: str | None) -> tuple[str, str | None]:
    """The engine, and the reason for a fallback."""
    if requested == "stock":
        return "stock", None
    if obstacle is None:
        return "fast", None
    if requested == "fast":
        raise SpecError(f"The fast engine {obstacle}. Use --engine auto.")
    return "stock", f"the fast engine {obstacle}"
