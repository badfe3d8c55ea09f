"""Finds the user's modules that register an env's id, which Gymnasium does not note."""

import sys

from agentctl.agents.user_code.locations import SCRIPT, locate
from agentctl.agents.user_code.scope import Scope
from agentctl.agents.user_code.snapshots import CodeRules
from agentctl.agents.user_code.syntax import registers


def modules_registering(env_id: str) -> list[str]:
    """Returns those of the user's imported modules whose source registers the id."""
    tops = {name.partition(".")[0] for name in list(sys.modules)} - {SCRIPT, "__mp_main__"}
    own = {top for top in tops if locate(top)}
    return [
        name
        for name in sorted(sys.modules)
        if name.partition(".")[0] in own and (place := locate(name)) and place.file
        if place.file.is_file() and registers(env_id, place.file.read_bytes())
    ]


def module_to_import(env_id: str, defining: str) -> str:
    """Returns a module whose import registers the id. `defining` is that of the env's class."""
    registering = modules_registering(env_id)
    if not registering:
        return defining
    imported = {place.name for place in Scope(CodeRules()).closure([defining])[0]}
    return registering[0] if imported.isdisjoint(registering) else defining
