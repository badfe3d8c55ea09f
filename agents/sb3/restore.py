"""Puts a checkpoint into a freshly built model, for a new plan or for the rest of an old one."""

from collections.abc import Mapping
from typing import Any

from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.models import load_weights
from agentctl.agents.sb3.replay_buffers import load_buffer_state


def start_from(model: Any, checkpoint: SavedCheckpoint) -> list[str]:
    """Loads weights and optimizers, but no setting. Returns what the user should know."""
    state_dicts, variables = checkpoint.tensors
    load_weights(model.policy, state_dicts["policy"])
    notices = []
    for name, optimizer in internals.optimizers(model):
        if name not in state_dicts or not _load_optimizer(optimizer, state_dicts[name]):
            notices.append(f"The state of {name} starts afresh, since its settings have changed.")
    # A fixed entropy coefficient is a setting, but a learnt one is a weight.
    if "log_ent_coef" in variables and getattr(model, "log_ent_coef", None) is not None:
        model.log_ent_coef.data.copy_(variables["log_ent_coef"].data)
    return notices


def resume_from(model: Any, checkpoint: SavedCheckpoint) -> list[str]:
    """Restores step count, counters and buffer, after `start_from`. Returns notices."""
    model.num_timesteps = checkpoint.manifest["step"]
    for name in checkpoint.manifest["counters"].keys() & internals.COUNTERS:
        setattr(model, name, checkpoint.manifest["counters"][name])
    lost = ["the episodes that were under way", "the state of the random generators"]
    lost.append("the best score, so this run picks a `best` of its own")
    if getattr(model, "replay_buffer", None) is not None:
        if (arrays := checkpoint.replay_buffer()) is None:
            lost.append("the replay buffer, whose file is gone")
        else:
            with arrays:
                load_buffer_state(model.replay_buffer, arrays)
    return [f"Not restored: {'; '.join(lost)}."]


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
