"""Says why the fast engine cannot do exactly what SB3 would, wherever that is so.

It looks at the built model. An obstacle ends a sentence that begins with "The fast engine".
"""

from typing import Any

from gymnasium import Space, spaces

from agentctl.agents.engines.fast.compiler.cache import compiler_obstacle
from agentctl.agents.engines.fast.networks.optimizers import OPTIMIZERS
from agentctl.agents.engines.fast.networks.torch_streams import stream_obstacle
from agentctl.agents.engines.fast.policies import policy_obstacle
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.fast.rehearsals import rehearse_acting, rehearse_training
from agentctl.agents.engines.fast.versions import version_obstacle
from agentctl.agents.envs.gaps import class_path
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.hyperparameters import algorithm_class
from agentctl.agents.specs.recipes import AgentRecipe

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
    "sb3_contrib.common.recurrent.buffers.RecurrentRolloutBuffer",
    "sb3_contrib.common.recurrent.buffers.RecurrentDictRolloutBuffer",
    "agentctl.agents.sb3.standalone.maskable_recurrent.MaskableRecurrentRolloutBuffer",
    "agentctl.agents.sb3.standalone.maskable_recurrent.MaskableRecurrentDictRolloutBuffer",
)
SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def engine_obstacle() -> str | None:
    """Why no model can run on the fast engine here. It may have to import Numba, so ask last."""
    return stream_obstacle() or compiler_obstacle()


def acting_obstacle(algo: str, policy: Any, *, must_pay: bool = False) -> str | None:
    """Why the fast engine cannot act with the policy, or with `must_pay` should not."""
    if obstacle := _policy_obstacle(algo, policy):
        return obstacle
    return rehearse_acting(FAST_ALGORITHMS[algo], policy, must_pay=must_pay)


def _policy_obstacle(algo: str, policy: Any) -> str | None:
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
    if obstacle := _space_obstacle(actions, "actions"):
        return obstacle
    if any(weights.numel() == 0 for weights in policy.parameters()):
        return "does not cover a layer without units"
    return policy_obstacle(FAST_ALGORITHMS[algo].POLICY, policy)


def recipe_obstacle(agent: AgentRecipe, model: Any) -> str | None:
    """Why the fast engine's own loop cannot train the model, which a script might on kernels."""
    if agent.algo_class and type(model) is not algorithm_class(agent.algo):
        return f"does not cover the subclass {type(model).__name__}"
    actions = model.action_space
    # SB3's buffers round these. A connector hides them from any model that agentctl has begun.
    if isinstance(actions, spaces.Box) and actions.dtype not in ("float32", "float64"):
        return f"does not cover actions of type {actions.dtype}"
    return None


def training_obstacle(agent: AgentRecipe, model: Any) -> str | None:
    """Why the fast engine cannot train the recipe's model, or None if it can."""
    obstacle = recipe_obstacle(agent, model) or settings_obstacle(agent.algo, model)
    return obstacle or rehearse_training(FAST_ALGORITHMS[agent.algo], model, must_pay=False)


def settings_obstacle(algo: str, model: Any) -> str | None:
    """Why the fast engine cannot train a model with these settings, whatever its class."""
    if obstacle := _policy_obstacle(algo, model.policy):
        return obstacle
    buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
    if class_path(type(buffer)) not in BUFFERS:
        return f"does not cover the buffer {type(buffer).__name__}"
    found = (_optimizer_obstacle(optimizer) for _, optimizer in internals.optimizers(model))
    return next(filter(None, found), None) or FAST_ALGORITHMS[algo].own_obstacle(model)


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
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return f"does not cover MultiDiscrete {what} with {space.nvec.ndim} axes"
    return None
