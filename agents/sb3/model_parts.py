"""Saves and restores what a callback can change inside a model's networks and buffers.

SB3 calls `_on_training_start` in a resumed run too, where it meets a model that is trained already.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from agentctl.agents.envs.state.plain_state import capture, put_back
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.replay_buffers import clear_rows
from agentctl.agents.sb3.restore import load_networks, resume_from

# SB3 sets these as it goes.
_BOOKKEEPING = ("training", "generator_ready", *internals.BUFFER_BOOKKEEPING)


def parts_state(model: Any) -> dict[str, Any]:
    """Which weights are frozen, and each part's class and scalar attributes."""
    return {
        "requires_grad": {name: weight.requires_grad for name, weight in _weights(model)},
        "classes": {name: type(part).__name__ for name, part in _parts(model)},
        "hooks": _hook_counts(model),
        "scalars": {
            name: {
                key: capture(value)
                for key, value in vars(part).items()
                if type(value) in (bool, int, float) or isinstance(value, np.number | np.bool_)
                if key not in _BOOKKEEPING and not key.startswith("_")
            }
            for name, part in _parts(model)
        },
    }


def restore_parts(model: Any, checkpoint: SavedCheckpoint, saved: Mapping[str, Any]) -> list[str]:
    """Undoes the callbacks' second start, and takes back `parts_state`. Returns what is lost."""
    # Read anew, since an optimizer that has stepped has changed the tensors that it was given.
    checkpoint = replace(checkpoint)
    load_networks(model, checkpoint)
    parts = dict(_parts(model))
    replaced = [
        name for name, kind in saved["classes"].items() if type(parts.get(name)).__name__ != kind
    ]
    for name, optimizer in internals.optimizers(model):
        if name not in replaced:
            try:
                with internals.optimizers_without_compiler():
                    optimizer.load_state_dict(checkpoint.tensors[0][name])
            except ValueError:
                replaced.append(name)
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        if checkpoint.has_replay_buffer:
            clear_rows(buffer)
        resume_from(model, checkpoint)
    for name, weight in _weights(model):
        weight.requires_grad_(saved["requires_grad"].get(name, weight.requires_grad))
    for name, scalars in saved["scalars"].items():
        if name not in replaced:
            vars(parts[name]).update({key: put_back(tree) for key, tree in scalars.items()})
    now = _hook_counts(model)
    then = saved.get("hooks", now)
    unhooked = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    return [
        *(f"{name}, which a callback replaced" for name in replaced),
        *(f"the torch hooks of {name}" for name in unhooked if name not in replaced),
    ]


def _hook_counts(model: Any) -> dict[str, int]:
    """Returns how many hooks each part and weight has, if any. Torch has no getter."""
    counts = {
        name: sum(len(v) for key, v in vars(part).items() if key.endswith("_hooks") and v)
        for name, part in _parts(model)
    }
    counts |= {name: len(weight._backward_hooks or ()) for name, weight in _weights(model)}  # noqa: SLF001
    return {name: count for name, count in counts.items() if count}


def _parts(model: Any) -> Iterator[tuple[str, Any]]:
    yield from model.policy.named_modules(prefix="policy")
    yield from internals.optimizers(model)
    for name in ("rollout_buffer", "replay_buffer"):
        if (buffer := getattr(model, name, None)) is not None:
            yield name, buffer


def _weights(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    for name, part in [("policy", model.policy), *internals.weights_beside_policy(model)]:
        if isinstance(part, torch.nn.Module):
            yield from part.named_parameters(prefix=name)
        else:
            yield name, part
