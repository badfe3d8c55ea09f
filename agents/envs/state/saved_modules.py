"""Saves the variables of the user's modules that a training has changed, and puts them back."""

from collections.abc import Mapping
from typing import Any

from agentctl.agents.envs.state.module_state import module_state
from agentctl.agents.envs.state.plain_state import NotPlain, capture, put_back
from agentctl.agents.envs.state.state_keeper import MAX_AGENT_BYTES
from agentctl.agents.user_code.reach import ABSENT

# A table that an env fills as it goes, such as counts of visits, can be long.
MAX_SAVED_ITEMS = 200_000


def save_modules() -> dict[str, Any]:
    """Returns the changed variables as plain data. `opaque` names those that are not plain."""
    values, opaque = {}, module_state().hidden
    for first in module_state().held():
        if first.has_changed() and (value := first.variable.get()) is not ABSENT:
            try:
                values[str(first.variable)] = capture(value, MAX_SAVED_ITEMS, MAX_AGENT_BYTES)
            except NotPlain:
                opaque.append(str(first.variable))
    return {"values": values, "opaque": opaque}


def load_modules(saved: Mapping[str, Any]) -> list[str]:
    """Takes back what `save_modules` returned. Returns the names of what could not be put back."""
    held, failed = module_state().held(), []
    by_name = {str(first.variable): first for first in held}
    # A replayed episode has changed them too.
    for name, first in by_name.items():
        if name not in saved["values"] and name not in saved["opaque"]:
            first.restore()
    fillable = {id(part) for first in held for part in first.objects}
    for name, tree in saved["values"].items():
        try:
            variable = by_name[name].variable
            variable.set(
                put_back(tree, None if (now := variable.get()) is ABSENT else now, fillable)
            )
        except (KeyError, NotPlain):
            failed.append(name)
    return failed
