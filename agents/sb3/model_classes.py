"""Says which classes make a recipe's model: SB3's own, the user's, or those of `standalone/`."""

from typing import Any, NamedTuple

from agentctl.agents.connectors.mixed import UnpackActions
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.hyperparameters import algorithm_class, policy_class
from agentctl.agents.specs.algorithms import ALGORITHMS, STANDALONE
from agentctl.agents.specs.recipes import AgentRecipe
from agentctl.agents.user_code.imports import import_object

_MIXED = f"{STANDALONE}.mixed_actions.Mixed"


class ModelClasses(NamedTuple):
    model: Any
    policy: Any
    # What the policy needs to know beside the recipe's `policy_kwargs`.
    policy_kwargs: dict[str, Any]


def is_mixed(policy: Any) -> bool:
    """Returns whether the policy is one of standalone/mixed_actions.py."""
    return hasattr(getattr(policy, "action_dist", None), "n_bits")


def is_recurrent(policy: Any) -> bool:
    """Returns whether the policy has LSTMs as sb3-contrib's do, whose states the caller keeps."""
    return hasattr(policy, "lstm_actor")


def model_class(agent: AgentRecipe) -> Any:
    """Returns the exact class of the recipe's model."""
    return algorithm_class(agent.algo_name, is_extended=agent.is_extended)


def classes_for(agent: AgentRecipe, mixed: UnpackActions | None) -> ModelClasses:
    """Returns the classes of the model. `mixed` is that of its pipelines."""
    policy = policy_class(agent.algo_name, agent.policy, is_extended=agent.is_extended)
    if mixed is None:
        return ModelClasses(model_class(agent), policy, {})
    if policy is algorithm_class(agent.algo).policy_aliases.get(agent.policy):
        policy = import_object(_MIXED + agent.policy.removeprefix("Mlp"))
    elif not issubclass(policy, import_object(f"{_MIXED}Policy")):
        raise SpecError(f"For mixed actions, {agent.policy} has to derive from {_MIXED}Policy.")
    layout = {"choices": mixed.choices, "n_bits": mixed.n_bits}
    return ModelClasses(model_class(agent), policy, layout)


def can_be_masked(algo: str, named: str, policy: str) -> bool:
    """Whether a model can obey masks by the extension of `algo`, which the user has `named`."""
    if not ALGORITHMS[algo].can_be_masked:
        return False
    extension = algorithm_class(algo, is_extended=True)
    if named != algo and not issubclass(algorithm_class(named), extension):
        return False
    maskable = extension.policy_aliases[f"Mlp{ALGORITHMS[algo].policy_infix}Policy"]
    return issubclass(policy_class(named, policy, is_extended=True), maskable)
