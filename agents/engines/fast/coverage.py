"""Says why the fast engine cannot do exactly what SB3 would, wherever that is so.

It looks at the built model and compares exact types, since a subclass may change anything.
"""

from typing import Any

import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from agentctl.agents.engines.fast.kernels.network import ACTIVATIONS
from agentctl.agents.engines.fast.kernels.optimizers import OPTIMIZERS

# Add a version once tests/agents/engines/test_parity.py passes with it.
TESTED_SB3_VERSIONS = ("2.9.2",)
POLICIES = {
    "ppo": ActorCriticPolicy,
    "a2c": ActorCriticPolicy,
    "dqn": DQNPolicy,
    "sac": SACPolicy,
    "td3": TD3Policy,
    "ddpg": TD3Policy,
}
BUFFERS = (RolloutBuffer, ReplayBuffer, NStepReplayBuffer)


def acting_obstacle(algo: str, policy: Any) -> str | None:
    """The end of a sentence that begins with "The fast engine"."""
    seen, chosen = policy.observation_space, policy.action_space
    if algo not in POLICIES:
        return f"covers {', '.join(POLICIES)}, not {algo}"
    if stable_baselines3.__version__ not in TESTED_SB3_VERSIONS:
        return f"has not been tested against SB3 {stable_baselines3.__version__}"
    if policy.device.type != "cpu":
        return f"runs on the CPU, not on {policy.device}"
    if not isinstance(seen, spaces.Box | spaces.Discrete):
        return f"does not cover {type(seen).__name__} observations"
    if is_image_space(seen):
        return "does not cover image observations"
    if not isinstance(chosen, spaces.Box | spaces.Discrete):
        return f"does not cover {type(chosen).__name__} actions"
    if isinstance(chosen, spaces.Box) and chosen.dtype not in ("float32", "float64"):
        return f"does not cover actions of type {chosen.dtype}"
    if type(policy) is not POLICIES[algo]:
        return f"does not cover the policy {type(policy).__name__}"
    if policy.features_extractor_class is not FlattenExtractor:
        return f"does not cover the features extractor {policy.features_extractor_class.__name__}"
    if algo == "sac" and policy.actor.use_sde:
        return "does not cover sac with use_sde"
    if policy.activation_fn not in ACTIVATIONS:
        return f"covers Tanh and ReLU, not {_name(policy.activation_fn)}"
    return None


def training_obstacle(algo: str, model: Any) -> str | None:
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
    return None


def _name(maker: Any) -> str:
    return getattr(maker, "__name__", str(maker))
