"""Finds the ids that PettingZoo registers, without needing it for any other id."""

import importlib.util
import sys
from dataclasses import dataclass

from gymnasium.envs.registration import EnvSpec

from agentctl.agents.errors import SpecError, missing_extra
from agentctl.agents.user_code.imports import import_module

_MODULES_BY_NAMESPACE = {
    **dict.fromkeys(("atari", "butterfly", "classic", "sisl"), "pettingzoo"),
    "mpe": "mpe2",
}


class HasSeveralAgents(SpecError):
    """Raised for a PettingZoo env by whatever makes a Gymnasium env."""

    def __init__(self, env_id: str) -> None:
        super().__init__(f"{env_id} is a PettingZoo env, and this works only on Gymnasium's.")


@dataclass
class PettingZooSpec(EnvSpec):
    """One of PettingZoo's registrations, in the shape of Gymnasium's."""


def is_pettingzoo_class(creator: object) -> bool:
    bases = getattr(creator, "__mro__", ())
    return any(base.__module__.startswith("pettingzoo.") for base in bases)


def registering_module(name: str) -> str | None:
    """Returns the module that registers an id of a well-known namespace."""
    return _MODULES_BY_NAMESPACE.get(name.partition("/")[0])


def pettingzoo_spec(name: str) -> PettingZooSpec | None:
    """The registration of an id. If it has both APIs, the parallel one, which is quicker."""
    if module := registering_module(name):
        if not importlib.util.find_spec(module):
            raise missing_extra(name, "multiagent")
        import_module(module)
    if not hasattr(sys.modules.get("pettingzoo"), "spec"):
        return None
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    for api in ("parallel", "aec"):
        try:
            found = pettingzoo.spec(api, name)
        except PettingZooRegistryError:
            continue
        limit = {} if found.max_cycles in (None, -1) else {"max_cycles": found.max_cycles}
        return PettingZooSpec(found.id, found.entry_point, kwargs=limit | found.kwargs)
    return None
