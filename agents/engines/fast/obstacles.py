"""Says why the fast engine cannot do exactly what SB3 would, wherever that is so.

It looks at the built model and compares exact types, since a subclass may change anything.
An obstacle is the end of a sentence that begins with "The fast engine".
"""

from typing import Any

from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from agentctl.agents.engines.fast.compiler.cache import compiler_obstacle
from agentctl.agents.engines.fast.kernels.activations import ACTIVATIONS
from agentctl.agents.engines.fast.networks.optimizers import OPTIMIZERS
from agentctl.agents.engines.fast.networks.torch_streams import stream_obstacle
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.fast.versions import version_obstacle
from agentctl.agents.envs.gaps import class_path
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.hyperparameters import algorithm_class

# By their paths, since sb3-contrib may be absent.
BUFFERS = (
    "stable_baselines3.common.buffers.RolloutBuffer",
    "stable_baselines3.common.buffers.DictRolloutBuffer",
    "stable_baselines3.common.buffers.ReplayBuffer",
    "stable_baselines3.common.buffers.DictReplayBuffer",
    "stable_baselines3.common.buffers.NStepReplayBuffer",
    "stable_baselines3.her.her_replay_buffer.HerReplayBuffer",
    "sb3_contrib.common.maskable.buffers.MaskableRolloutBuffer",
    "sb3_contrib.common.maskable.buffers.MaskableDictRolloutBuffer",
)
SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def engine_obstacle() -> str | None:
    """Why no model can run on the fast engine here. It may have to import Numba, so ask last."""
    return stream_obstacle() or compiler_obstacle()


def acting_obstacle(algo: str, policy: Any) -> str | None:
    """Why the fast engine cannot act with the policy, or None if it can."""
    if algo not in FAST_ALGORITHMS:
        return f"covers {', '.join(FAST_ALGORITHMS)}, not {algo}"
    observed, actions = policy.observation_space, policy.action_space
    is_dict = isinstance(observed, spaces.Dict)
    if obstacle := version_obstacle(algo):
        return obstacle
    if policy.device.type != "cpu":
        return f"runs on the CPU, not on {policy.device}"
    for space in observed.values() if is_dict else [observed]:
        if obstacle := _space_obstacle(space, "observations"):
            return obstacle
    if isinstance(actions, spaces.Box) and actions.dtype not in ("float32", "float64"):
        return f"does not cover actions of type {actions.dtype}"
    if obstacle := _space_obstacle(actions, "actions"):
        return obstacle
    if class_path(type(policy)) not in FAST_ALGORITHMS[algo].POLICIES:
        return f"does not cover the policy {type(policy).__name__}"
    if policy.features_extractor_class is not (CombinedExtractor if is_dict else FlattenExtractor):
        return f"does not cover the features extractor {_name(policy.features_extractor_class)}"
    if any(isinstance(module, nn.Conv2d) for module in policy.modules()):
        return "does not cover image observations"
    if policy.activation_fn not in [getattr(nn, name) for name in ACTIVATIONS]:
        return f"covers {', '.join(ACTIVATIONS)}, not {_name(policy.activation_fn)}"
    if any(weights.numel() == 0 for weights in policy.parameters()):
        return "does not cover a layer without units"
    return None


def training_obstacle(algo: str, model: Any) -> str | None:
    """Why the fast engine cannot train the model, or None if it can."""
    if type(model) is not algorithm_class(algo):
        return f"does not cover the subclass {type(model).__name__}"
    return model_obstacle(algo, model)


def model_obstacle(algo: str, model: Any) -> str | None:
    """Why the fast engine cannot train a model with these settings, whatever its class."""
    if obstacle := acting_obstacle(algo, model.policy):
        return obstacle
    buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
    if class_path(type(buffer)) not in BUFFERS:
        return f"does not cover the buffer {type(buffer).__name__}"
    found = (_optimizer_obstacle(optimizer) for _, optimizer in internals.optimizers(model))
    return next(filter(None, found), None) or FAST_ALGORITHMS[algo].training_obstacle(model)


def _optimizer_obstacle(optimizer: Any) -> str | None:
    if type(optimizer) not in OPTIMIZERS:
        return f"does not cover the optimizer {type(optimizer).__name__}"
    if len(optimizer.param_groups) > 1:
        return "does not cover an optimizer with several groups of weights"
    # `foreach` only chooses among torch's kernels for the same arithmetic.
    honoured = ("params", "lr", "initial_lr", "foreach", *OPTIMIZERS[type(optimizer)].SETTINGS)
    for name, value in optimizer.param_groups[0].items():
        if value and name not in honoured:
            return f"does not cover {type(optimizer).__name__} with {name}"
    # The padding of a layer would divide zero by zero.
    if not optimizer.param_groups[0]["eps"] > 0:
        return f"does not cover {type(optimizer).__name__} without eps"
    return None


def _space_obstacle(space: Space[Any], what: str) -> str | None:
    if not isinstance(space, SPACES):
        return f"does not cover {type(space).__name__} {what}"
    if what == "observations" and is_image_space(space):
        return "does not cover image observations"
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return f"does not cover MultiDiscrete {what} with {space.nvec.ndim} axes"
    return None


def _name(maker: Any) -> str:
    return getattr(maker, "__name__", str(maker))
