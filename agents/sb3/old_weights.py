"""Renames the tensors of a policy that an older SB3 saved, so that today's policy acts the same."""

import re
from collections.abc import Mapping
from typing import Any

_SHARED = "mlp_extractor.shared_net."
_EXTRACTOR = "features_extractor."


def under_todays_names(weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns an older SB3's weights under today's names, and today's as they are."""
    if set(weights) <= {"action_net.weight", "action_net.bias"}:
        # ARS's linear policy was a bare layer before sb3-contrib 1.7.
        return {name.replace(".", ".0."): tensor for name, tensor in weights.items()}
    is_actor_critic = "value_net.weight" in weights
    if is_actor_critic and not any(name.startswith(f"pi_{_EXTRACTOR}") for name in weights):
        # Before 1.7, actor and critic had no names of their own for the extractor that they share.
        shared = {name: tensor for name, tensor in weights.items() if name.startswith(_EXTRACTOR)}
        aliases = {f"{who}_{name}": shared[name] for who in ("pi", "vf") for name in shared}
        weights = {**weights, **aliases} if aliases else weights
    return _unshared(weights) if _shared_layers(weights) else weights


def _shared_layers(weights: Mapping[str, Any]) -> int:
    """How many layers actor and critic share. SB3 1.8 did away with those."""
    return sum(name.startswith(_SHARED) and name.endswith(".weight") for name in weights)


def _unshared(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the weights with a copy of the shared layers at the start of each branch."""
    # An activation follows each layer, and has a number too.
    offset, renamed = 2 * _shared_layers(weights), {}
    for name, tensor in weights.items():
        if name.startswith(_SHARED):
            for branch in ("policy_net", "value_net"):
                renamed[name.replace("shared_net", branch)] = tensor
        elif own := re.fullmatch(r"(mlp_extractor\.\w+)\.(\d+)\.(\w+)", name):
            renamed[f"{own[1]}.{int(own[2]) + offset}.{own[3]}"] = tensor
        else:
            renamed[name] = tensor
    return renamed
