"""Puts a checkpoint into a freshly built model, for a new plan or for the rest of an old one."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from typing import Any

import torch

from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.models import load_weights
from agentctl.agents.sb3.replay_buffers import INFOS, end_open_episodes, load_buffer_state

# DQN and QR-DQN update these as they collect, and not as they train.
_TARGETS_OF_ROLLOUTS = ("q_net_target", "quantile_net_target")


def start_from(model: Any, checkpoint: SavedCheckpoint) -> list[str]:
    """Loads weights and optimizers, but no setting. Returns what the user should know."""
    load_networks(model, checkpoint)
    state_dicts, notices = checkpoint.tensors[0], []
    for name, optimizer in internals.optimizers(model):
        if name not in state_dicts or not _load_optimizer(optimizer, state_dicts[name]):
            notices.append(f"The state of {name} starts afresh, since its settings have changed.")
    return notices


def load_networks(model: Any, checkpoint: SavedCheckpoint) -> None:
    state_dicts, variables = checkpoint.tensors
    load_weights(model.policy, state_dicts["policy"])
    for name, part in internals.weights_beside_policy(model):
        if isinstance(part, torch.nn.Module):
            if name in state_dicts:
                load_weights(part, state_dicts[name])
        elif (saved := variables.get(name)) is not None:
            part.data = saved.data.to(part.device, copy=True)


def load_counters(model: Any, checkpoint: SavedCheckpoint) -> None:
    model.num_timesteps = checkpoint.manifest["step"]
    for name in checkpoint.manifest["counters"].keys() & internals.COUNTERS:
        setattr(model, name, checkpoint.manifest["counters"][name])


def resume_from(model: Any, checkpoint: SavedCheckpoint) -> list[str]:
    """Restores step count, counters and buffer, after `start_from`. Returns what it could not."""
    load_counters(model, checkpoint)
    if (buffer := getattr(model, "replay_buffer", None)) is None:
        return []
    if (arrays := checkpoint.replay_buffer()) is None:
        return ["the replay buffer, whose file is gone"]
    with arrays:
        load_buffer_state(buffer, arrays)
        lacks_infos = getattr(buffer, "copy_info_dict", False) and INFOS not in arrays
    # A policy of several agents has a buffer of whole transitions, in no order of episodes.
    if checkpoint.resume_state is None and "agents" not in checkpoint.manifest:
        end_open_episodes(buffer)
    return ["the infos in the replay buffer"] if lacks_infos else []


def mark_model(
    model: Any, sync_to_torch: Callable[[], None], *, has_callbacks: bool
) -> Callable[[], None]:
    """A function that undoes what the next rollout does to the counters, targets and buffer.

    Under callbacks, it also undoes what they do to the weights and the optimizers.

    The buffer's rows can stay: the same rollout writes them again before any is drawn.
    """
    targets = [getattr(model, name) for name in _TARGETS_OF_ROLLOUTS if hasattr(model, name)]
    # A callback may change any weight.
    targets = [model.policy] if has_callbacks else targets
    if targets:
        sync_to_torch()
    weights = [{k: v.clone() for k, v in target.state_dict().items()} for target in targets]
    with internals.optimizers_without_compiler():
        optimizers = [
            (optimizer, deepcopy(optimizer.state_dict()))
            for _, optimizer in (internals.optimizers(model) if has_callbacks else ())
        ]
    buffer = getattr(model, "replay_buffer", None)
    values = [
        (owner, name, copy(getattr(owner, name)))
        for owner, names in ((model, internals.COUNTERS), (buffer, internals.BUFFER_BOOKKEEPING))
        for name in names
        if hasattr(owner, name)
    ]

    def rewind() -> None:
        for target, state in zip(targets, weights, strict=True):
            target.load_state_dict(state)
        for optimizer, state in optimizers:
            # One to which a callback has added weights takes no older state.
            with internals.optimizers_without_compiler(), suppress(ValueError):
                optimizer.load_state_dict(state)
        for owner, name, value in values:
            setattr(owner, name, value)

    return rewind


def _load_optimizer(optimizer: Any, state: Mapping[str, Any]) -> bool:
    """Loads `state` if it was saved under the optimizer's own settings, and returns whether."""
    with internals.optimizers_without_compiler():
        if _settings(state) != _settings(optimizer.state_dict()):
            return False
        optimizer.load_state_dict(state)
    return True


def _settings(optimizer_state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """An optimizer's settings without the learning rate, which SB3 sets before each update."""
    return [
        {key: value for key, value in group.items() if key != "lr"}
        for group in optimizer_state["param_groups"]
    ]
