"""Tells whether a policy's classes leave the arithmetic around its networks as SB3 has it."""

from typing import Any

from stable_baselines3.common.policies import BaseModel

from agentctl.agents.envs.gaps import class_path
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import PACKAGES, STANDALONE

_KNOWN = (*(f"{package}." for package in PACKAGES), f"{STANDALONE}.")
_OF_ANY_CLASS = ("__module__", "__doc__", "__abstractmethods__", "_abc_impl", "__annotat")
_SINCE_3_13 = ("__firstlineno__", "__static_attributes__")


def policy_obstacle(base: str, policy: Any) -> str | None:
    """Returns why the policy may compute something other than the class with that path does."""
    if not derives_from(policy, base):
        return f"does not cover the policy {type(policy).__name__}"
    parts = [module for module in policy.modules() if isinstance(module, BaseModel)]
    for part in parts:
        lineage = type(part).__mro__
        known = next(kind for kind in lineage if _is_known(kind))
        for kind in lineage[: lineage.index(known)]:
            for name in vars(kind):
                if hasattr(known, name) and not name.startswith(
                    (*internals.BUILDING_METHODS, *_OF_ANY_CLASS, *_SINCE_3_13)
                ):
                    return f"does not cover your own {kind.__name__}.{name}"
        if known is BaseModel or known.__name__ == "BasePolicy":
            return f"does not cover the policy's part {type(part).__name__}"
        if hasattr(part, "action_dist") and not _is_known(type(part.action_dist)):
            return f"does not cover the distribution {type(part.action_dist).__name__}"
    return None


def derives_from(policy: Any, base: str) -> bool:
    return base in map(class_path, type(policy).__mro__)


def _is_known(kind: type) -> bool:
    return kind.__module__.startswith(_KNOWN)
