"""Says why the fast engine cannot do exactly what SB3 would, wherever that is so.

It looks at the built model and compares exact types, since a subclass may change anything.
An obstacle is the end of a sentence that begins with "The fast engine".
"""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

from agentctl.agents.engines.fast.kernels.network import ACTIVATIONS
from agentctl.agents.engines.fast.kernels.optimizers import OPTIMIZERS
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.fast.versions import version_obstacle
from agentctl.agents.sb3.hyperparameters import algorithm_class

BUFFERS = (RolloutBuffer, ReplayBuffer, NStepReplayBuffer)


def acting_obstacle(algo: str, policy: Any) -> str | None:
    """Why the fast engine cannot act with the policy, or None if it can."""
    observation_space, action_space = policy.observation_space, policy.action_space
    if algo not in FAST_ALGORITHMS:
        return f"covers {', '.join(FAST_ALGORITHMS)}, not {algo}"
    if obstacle := version_obstacle(algo):
        return obstacle
    if policy.device.type != "cpu":
        return f"runs on the CPU, not on {policy.device}"
    if not isinstance(observation_space, spaces.Box | spaces.Discrete):
        return f"does not cover {type(observation_space).__name__} observations"
    if is_image_space(observation_space):
        return "does not cover image observations"
    if not isinstance(action_space, spaces.Box | spaces.Discrete):
        return f"does not cover {type(action_space).__name__} actions"
    if isinstance(action_space, spaces.Box) and action_space.dtype not in ("float32", "float64"):
        return f"does not cover actions of type {action_space.dtype}"
    if type(policy) is not FAST_ALGORITHMS[algo].POLICY:
        return f"does not cover the policy {type(policy).__name__}"
    if policy.features_extractor_class is not FlattenExtractor:
        return f"does not cover the features extractor {policy.features_extractor_class.__name__}"
    if obstacle := FAST_ALGORITHMS[algo].acting_obstacle(policy):
        return obstacle
    if policy.activation_fn not in ACTIVATIONS:
        return f"covers Tanh and ReLU, not {_name(policy.activation_fn)}"
    return None


def training_obstacle(algo: str, model: Any) -> str | None:
    """Why the fast engine cannot train the model, or None if it can."""
    if type(model) is not algorithm_class(algo):
        return f"does not cover the subclass {type(model).__name__}"
    if obstacle := acting_obstacle(algo, model.policy):
        return obstacle
    buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
    if type(buffer) not in BUFFERS:
        return f"does not cover the buffer {type(buffer).__name__}"
    optimizer = getattr(model, "critic", model.policy).optimizer
    if type(optimizer) not in OPTIMIZERS:
        return f"does not cover the optimizer {type(optimizer).__name__}"
    # `foreach` only chooses among torch's kernels for the same arithmetic.
    honoured = ("params", "lr", "foreach", *OPTIMIZERS[type(optimizer)].SETTINGS)
    for name, value in optimizer.param_groups[0].items():
        if value and name not in honoured:
            return f"does not cover {type(optimizer).__name__} with {name}"
    return FAST_ALGORITHMS[algo].training_obstacle(model)


def _name(maker: Any) -> str:
    return getattr(maker, "__name__", str(maker))
