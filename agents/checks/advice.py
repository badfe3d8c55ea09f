"""What to say of the faults that both a run's records and some play can show."""

from agentctl.agents.checks.findings import Fault, Settings
from agentctl.agents.specs.recipes import EnvRecipe

NO_PROGRESS = "Train for longer, or reward partial progress."
MORE_DATA = "Train on more varied episodes. --checkpoint best takes the weights that did best."


def endless(evidence: str, environment: EnvRecipe) -> Fault:
    """Returns the fault of an env whose episodes do not end."""
    advice = "Return truncated=True after some number of steps"
    evidence += " The agent learns from one start, and may never leave a bad state."
    if environment.batch or environment.agents:
        return Fault(evidence, f"{advice}.")
    limit = {"train_wrappers": ["TimeLimit(max_episode_steps=1000)"]}
    return Fault(evidence, f"{advice}, or limit the episodes of training.", limit)


def collapse(evidence: str, settings: Settings) -> Fault:
    """Returns the fault of a policy that has stopped exploring before it was good."""
    evidence += " It no longer tries anything else."
    values = settings["set"]
    if (values.get("policy_kwargs") or {}).get("log_std_init", 0) < -2.5:
        return Fault(evidence, "Let it begin with more noise.", {"policy_kwargs.log_std_init": 0})
    if isinstance(bonus := values.get("ent_coef"), float | int) and bonus < 0.01:
        return Fault(evidence, "Pay it for exploring.", {"ent_coef": 0.01})
    return Fault(evidence, "Explore more, or lower the learning rate.")
