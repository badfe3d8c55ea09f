"""One step of an agent as a torch module: connectors, network and action scaling."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from torch import Tensor

from agentctl.agents.connectors.onnx_layers import (
    FLOAT,
    Inputs,
    Outputs,
    cast,
    clipped,
    layer_for,
    stretched,
)
from agentctl.agents.connectors.onnx_tensors import (
    ACTION,
    ACTION_MASKS,
    NEXT,
    OBSERVATION,
    STATE,
    Row,
    assembled,
    leaves,
)
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.layouts import ARRAY_SPACES
from agentctl.agents.envs.monitors import Env
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.model_classes import is_recurrent
from agentctl.agents.sb3.q_values import has_q_values, q_values
from agentctl.agents.specs.algorithms import STANDALONE

LSTM_STATES = (f"{STATE}.lstm_hidden", f"{STATE}.lstm_cell")
_SB3_PACKAGES = ("stable_baselines3.", "sb3_contrib.", f"{STANDALONE}.")


class AgentGraph(torch.nn.Module):
    """Takes a tensor for each of `inputs`, and gives one for each of `outputs`, in their order."""

    def __init__(self, env: Env, pipelines: Pipelines, policy: Any, *, uses_masks: bool) -> None:
        super().__init__()
        _check_predict(type(policy))
        self.policy = policy
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._model_space = pipelines.observation_space
        self._to_module = [layer_for(stage) for stage in pipelines.env_to_module]
        self._to_env = [layer_for(stage) for stage in pipelines.module_to_env]

        self.inputs: dict[str, Row] = {}
        for name, part in leaves(self.observation_space, self.observation_space, OBSERVATION):
            if not isinstance(part, ARRAY_SPACES):
                raise SpecError(f"ONNX takes arrays, and {name} is a {type(part).__name__}.")
            self.inputs[name] = Row.of(part)
        if uses_masks:
            self.inputs[ACTION_MASKS] = Row((_choice_count(policy.action_space),), np.dtype(bool))
        for layer in self._to_module:
            self.inputs |= layer.inputs
        if is_recurrent(policy):
            lstm = policy.lstm_actor
            self.inputs |= dict.fromkeys(
                LSTM_STATES, Row((lstm.num_layers, lstm.hidden_size), FLOAT)
            )
        self.states = [name for name in self.inputs if name.startswith(f"{STATE}.")]

        # The space of each output that is an action, or a part of one.
        self.actions = dict(leaves(self.action_space, self.action_space, ACTION))
        self.outputs = {name: Row.of(part) for name, part in self.actions.items()}
        if isinstance(self.action_space, spaces.Box) and self.action_space.dtype.kind != "f":
            # SB3 hands such an env fractions, and the env rounds them in its own way.
            self.outputs[ACTION] = Row(self.outputs[ACTION].shape, FLOAT)
        self.outputs |= {NEXT + name: self.inputs[name] for name in self.states}

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs, outputs = dict(zip(self.inputs, tensors, strict=True)), Outputs()
        actions = self._predict(self._observations(inputs, outputs), inputs, outputs)
        space = self.policy.action_space
        actions = actions.reshape(-1, *space.shape)
        if isinstance(space, spaces.Box):
            actions = (stretched if self.policy.squash_output else clipped)(actions, space)
        for layer in self._to_env:
            actions = layer.transform(actions, inputs, outputs)
        for name, part in leaves(self.action_space, actions, ACTION):
            row = self.outputs[name]
            outputs[name] = cast(part, row.dtype).reshape(-1, *row.shape)
        for layer in self._to_module:
            layer.remember(assembled(self.action_space, outputs, ACTION), outputs)
        return tuple(outputs[name] for name in self.outputs)

    def score(self, arrays: Mapping[str, np.ndarray], parts: Mapping[str, np.ndarray]) -> float:
        """What the network thinks of a discrete action, given one row of each input and part.

        It is the action's Q-value, or else the logarithm of its probability.
        """
        inputs = {name: torch.as_tensor(array[None]) for name, array in arrays.items()}
        action = assembled(self.action_space, {k: v[None] for k, v in parts.items()}, ACTION)
        for layer in reversed(self._to_env):
            action = layer.connector.undo(action)
        (action,) = action
        with torch.no_grad():
            observations = self._observations(inputs, {})
            if has_q_values(self.policy):
                return float(q_values(self.policy, observations)[0, int(action)])
            # This leaves the distribution in the action head.
            likeliest = self._predict(observations, inputs, {})
            actions = torch.as_tensor(action).reshape(likeliest.shape).to(likeliest.dtype)
            return float(self.policy.action_dist.log_prob(actions))

    def _observations(self, inputs: Inputs, outputs: Outputs) -> Any:
        """What the network sees."""
        observations = assembled(self.observation_space, inputs, OBSERVATION)
        for layer in self._to_module:
            observations = layer.transform(observations, inputs, outputs)
        return _channels_first(observations, self._model_space)

    def _predict(self, observations: Any, inputs: Inputs, outputs: Outputs) -> Any:
        if ACTION_MASKS in inputs and has_q_values(self.policy):
            values = q_values(self.policy, observations)
            return torch.where(inputs[ACTION_MASKS], values, -torch.inf).argmax(1)
        if LSTM_STATES[0] not in inputs:
            masks = {"action_masks": inputs[ACTION_MASKS]} if ACTION_MASKS in inputs else {}
            return internals.likeliest_actions(self.policy, observations, **masks)
        # torch has the layers first. Zeros stand for a new episode, so none is marked as one.
        hidden, cell = (inputs[name].transpose(0, 1) for name in LSTM_STATES)
        starts = torch.zeros_like(hidden[0, :, 0])
        masking = nullcontext()
        if ACTION_MASKS in inputs:
            masking = self.policy.masked_by(lambda: inputs[ACTION_MASKS])
        with masking:
            actions, states = internals.likeliest_actions(
                self.policy, observations, lstm_states=(hidden, cell), episode_starts=starts
            )
        for name, state in zip(LSTM_STATES, states, strict=True):
            outputs[NEXT + name] = state.transpose(0, 1)
        return actions


def _check_predict(policy_class: Any) -> None:
    for name in ("predict", "obs_to_tensor"):
        if not getattr(policy_class, name).__module__.startswith(_SB3_PACKAGES):
            raise SpecError(
                f"ONNX cannot hold {policy_class.__name__}.{name}, which works on NumPy arrays. "
                "Move that logic into the policy's _predict."
            )


def _channels_first(observations: Any, space: Any) -> Any:
    """Images as SB3 hands them to a network."""
    if isinstance(space, spaces.Dict):
        return {key: _channels_first(observations[key], part) for key, part in space.items()}
    if is_image_space(space) and not is_image_space_channels_first(space):
        return observations.permute(0, 3, 1, 2)
    return observations


def _choice_count(space: Any) -> int:
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return int(space.n) * (2 if isinstance(space, spaces.MultiBinary) else 1)
