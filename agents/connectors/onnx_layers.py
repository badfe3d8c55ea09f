"""The built-in connectors once more, in torch, so that they can be traced into an ONNX file.

A layer keeps nothing between steps: what its connector remembers is an input and an output.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations
from torch import Tensor

from agentctl.agents.connectors.actions import ClipActions, RescaleActions
from agentctl.agents.connectors.mixed import UnpackActions
from agentctl.agents.connectors.observations import (
    Flatten,
    FrameStack,
    PrevActionReward,
    TimeFeature,
)
from agentctl.agents.connectors.offsets import ShiftActions, ShiftObservations
from agentctl.agents.connectors.onnx_tensors import (
    ACTION,
    NEXT,
    REWARD,
    STATE,
    Row,
    assembled,
    leaves,
)
from agentctl.agents.connectors.pipelines import Stage
from agentctl.agents.connectors.scaling import EPSILON, WHOLE, Normalize
from agentctl.agents.connectors.shapes import RavelObservations, RoundActions, UnravelActions
from agentctl.agents.envs.gaps import class_path
from agentctl.agents.errors import SpecError

Inputs = Mapping[str, Tensor]
Outputs = dict[str, Tensor]
FLOAT = np.dtype(np.float32)


class Layer:
    """A connector's arithmetic. `inputs` are what it needs beside the values that it changes."""

    def __init__(self, stage: Stage[Any]) -> None:
        self.connector, self.context = stage.connector, stage.connector.context
        self.state_name = f"{STATE}.{stage.label}"

    @property
    def inputs(self) -> dict[str, Row]:
        return {}

    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        raise NotImplementedError

    def remember(self, actions: Any, outputs: Outputs) -> None:
        """Sees the actions that go to the env."""


class NormalizeLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        if WHOLE in self.connector.statistics:
            return self._standardised(values, WHOLE)
        return values | {k: self._standardised(values[k], k) for k in self.connector.statistics}

    def _standardised(self, values: Tensor, key: str) -> Tensor:
        statistics, clip = self.connector.statistics[key], self.connector.clip
        # Many runtimes lack float64, so it is used only where the env's own numbers need it.
        is_wide = values.dtype in (torch.float64, torch.int32, torch.int64)
        dtype = np.dtype(np.float64) if is_wide else FLOAT
        # What rounding takes from a large mean can be many times a small deviation.
        mean = statistics.mean.astype(dtype)
        centred = cast(values, dtype) - constant(mean) - constant(statistics.mean - mean, dtype)
        scaled = centred / constant(np.sqrt(statistics.var + EPSILON), dtype)
        return scaled.float().clamp(-clip, clip)


class FrameStackLayer(Layer):
    """`frame_stack` for ONNX. Its state is all frames but the oldest, for each array."""

    @property
    def inputs(self) -> dict[str, Row]:
        space, rows = self.context.observation_space, {}
        for name, part in leaves(space, space, self.state_name):
            *_, shape, axis = StackedObservations.compute_stacking(self.connector.n - 1, part)
            if shape[axis]:
                rows[name] = Row(shape, part.dtype)
        return rows

    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        space = self.context.observation_space
        stacks = dict(leaves(space, values, self.state_name))
        for name, part in leaves(space, space, self.state_name):
            stacks[name] = cast(stacks[name], part.dtype)
            if name in inputs:
                _, dimension, _, axis = StackedObservations.compute_stacking(1, part)
                stacks[name] = torch.cat([inputs[name], stacks[name]], dimension)
                width = part.shape[axis]
                kept = width * (self.connector.n - 1)
                outputs[NEXT + name] = stacks[name].narrow(dimension, width, kept)
        return assembled(space, stacks, self.state_name)


class FlattenLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        return _flat(self.context.observation_space, values)


class PrevActionRewardLayer(Layer):
    """`prev_action_reward` for ONNX.

    Its state is the last action and then a 1, without which the reward is ignored.
    """

    @property
    def inputs(self) -> dict[str, Row]:
        width = int(spaces.flatdim(self.context.action_space)) + 1
        return {REWARD: Row((), FLOAT), self.state_name: Row((width,), FLOAT)}

    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        state = inputs[self.state_name]
        rewards = torch.where(state[:, -1:] > 0, inputs[REWARD][:, None], 0.0)
        return torch.cat([values.float(), state[:, :-1], rewards], 1)

    def remember(self, actions: Any, outputs: Outputs) -> None:
        flat = _flat(self.context.action_space, actions)
        outputs[NEXT + self.state_name] = torch.cat([flat, torch.ones_like(flat[:, :1])], 1)


class TimeFeatureLayer(Layer):
    """`time_feature` for ONNX. Its state is the number of steps so far."""

    @property
    def inputs(self) -> dict[str, Row]:
        return {self.state_name: Row((1,), np.dtype(np.int64))}

    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        elapsed = inputs[self.state_name]
        outputs[NEXT + self.state_name] = elapsed + 1
        left = 1 - elapsed.float() / self.connector.horizon
        return torch.cat([values.float(), left.clamp(min=0)], 1)


class RavelLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        space = self.connector.observation_space
        parts = dict(leaves(space, space, ""))
        arrays = {k: v.reshape(-1, *parts[k].shape) for k, v in leaves(space, values, "")}
        return assembled(space, arrays, "")


class UnravelLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        return values.reshape(-1, *self.context.action_space.shape)


class RoundLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        space = self.context.action_space
        return cast(clipped(values.round(), space), space.dtype)


class ShiftObservationsLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        starts = self.connector.starts
        if isinstance(starts, dict):
            return values | {key: values[key] - constant(start) for key, start in starts.items()}
        return values - constant(starts)


class ShiftActionsLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        return values + constant(self.connector.start)


class UnpackLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        arrays = {}
        for part in self.connector.parts:
            array = values[:, part.columns].reshape(-1, *part.space.shape)
            array = stretched(array, part.space) if part.is_rescaled else array
            array = array.round() if part.is_rounded else array
            array = clipped(array, part.space) if part.is_clipped else array
            arrays[part.name] = array if part.start is None else array.long() + constant(part.start)
        return assembled(self.context.action_space, arrays, ACTION)


class ClipActionsLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        return clipped(values, self.context.action_space)


class RescaleActionsLayer(Layer):
    def transform(self, values: Any, inputs: Inputs, outputs: Outputs) -> Any:
        space = self.context.action_space
        return cast(stretched(values, space), space.dtype)


LAYERS: dict[type, type[Layer]] = {
    Normalize: NormalizeLayer,
    FrameStack: FrameStackLayer,
    Flatten: FlattenLayer,
    PrevActionReward: PrevActionRewardLayer,
    TimeFeature: TimeFeatureLayer,
    RavelObservations: RavelLayer,
    UnravelActions: UnravelLayer,
    RoundActions: RoundLayer,
    ShiftObservations: ShiftObservationsLayer,
    ShiftActions: ShiftActionsLayer,
    UnpackActions: UnpackLayer,
    ClipActions: ClipActionsLayer,
    RescaleActions: RescaleActionsLayer,
}


def layer_for(stage: Stage[Any]) -> Layer:
    # By exact class, since a subclass of a built-in connector does something else.
    kind = type(stage.connector)
    if kind not in LAYERS:
        raise SpecError(
            f"ONNX cannot hold your own connector {class_path(kind)}. "
            "Act with agentctl.api.load_policy, or train with it as a --wrapper."
        )
    return LAYERS[kind](stage)


def clipped(actions: Tensor, space: spaces.Box) -> Tensor:
    return actions.float().maximum(constant(space.low, FLOAT)).minimum(constant(space.high, FLOAT))


def stretched(actions: Tensor, space: spaces.Box) -> Tensor:
    """Actions from -1 to 1 as actions within the bounds of the space."""
    low, high = constant(space.low, FLOAT), constant(space.high, FLOAT)
    return low + (actions.float() + 1) / 2 * (high - low)


def constant(values: Any, dtype: np.dtype[Any] | None = None) -> Tensor:
    return torch.from_numpy(np.array(values, dtype))


def cast(values: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return values.to(constant(0, dtype).dtype)


def _flat(space: Space[Any], values: Any) -> Tensor:
    """What `gymnasium.spaces.flatten` gives for each row."""
    columns = []
    for (_, part), (_, rows) in zip(
        leaves(space, space, ""), leaves(space, values, ""), strict=True
    ):
        rows = rows.reshape(-1, int(np.prod(part.shape)))
        if isinstance(part, spaces.Box | spaces.MultiBinary):
            columns.append(rows.float())
            continue
        sizes = np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec).tolist()
        starts = np.ravel(part.start).tolist()
        # For each one-hot column: the number that it looks at, and the value that sets it.
        sources = constant(np.repeat(range(len(sizes)), sizes), np.dtype(np.int64))
        choices = [
            start + i for start, size in zip(starts, sizes, strict=True) for i in range(size)
        ]
        columns.append((rows.long().index_select(1, sources) == torch.tensor(choices)).float())
    return torch.cat(columns, 1)
