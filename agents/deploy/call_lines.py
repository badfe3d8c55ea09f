"""The lines of a loading script that make a recipe's calls on its env."""

from collections.abc import Callable
from typing import Any

from agentctl.agents.envs.batches.sources import Sb3Batch
from agentctl.agents.envs.calls import owner_of
from agentctl.agents.envs.factory import batch_in, own_layers
from agentctl.agents.envs.monitors import Env
from agentctl.agents.specs.env_calls import SET_ATTRIBUTE, name_of, parse_env_call
from agentctl.agents.specs.literals import Call

Spell = Callable[[Any], str]


def env_call_line(text: str, env: Env, spell: Spell) -> str:
    """Returns the line for a script that has made `env`, and `batch` if that is a copy of one."""
    call, layers, batch = parse_env_call(text), own_layers(env), batch_in(env)
    kind, _, name = name_of(call).rpartition(".")
    owner = owner_of(name, [each for each in layers if kind in ("", type(each).__name__)])
    if batch and owner is None and batch.copies_have(name):
        method = "env_method" if isinstance(batch, Sb3Batch) else "unwrapped.call"
        return f"batch.{method}({call.name!r}, {_arguments(call, spell)})"
    if batch:
        return _line("batch" if owner is batch.layers[0] else "batch.unwrapped", call, spell)
    if owner is None or owner is env.unwrapped:
        return _line("env.unwrapped", call, spell)
    if call.name == SET_ATTRIBUTE:
        return f"env.set_wrapper_attr({name!r}, {spell(call.args[1])})"
    return f"env.get_wrapper_attr({name!r})({_arguments(call, spell)})"


def game_call_line(text: str, spell: Spell) -> str:
    """Returns the line for a script that has made `game`, which passes a method's call on."""
    call = parse_env_call(text)
    owner = f"(game if {name_of(call)!r} in vars(game) else game.unwrapped)"
    return _line(owner if call.name == SET_ATTRIBUTE else "game", call, spell)


def _line(owner: str, call: Call, spell: Spell) -> str:
    name = name_of(call).rpartition(".")[2]
    if call.name == SET_ATTRIBUTE:
        return f"setattr({owner}, {name!r}, {spell(call.args[1])})"
    return f"getattr({owner}, {name!r})({_arguments(call, spell)})"


def _arguments(call: Call, spell: Spell) -> str:
    named = [f"**{spell(call.kwargs)}"] if call.kwargs else []
    return ", ".join([*map(spell, call.args), *named])
