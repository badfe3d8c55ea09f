"""Logs how large a model's inputs and actions are, from which `check` tells a wrong scale."""

from typing import Any

import numpy as np

from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger


def log_input_size(metrics: MetricsLogger, inputs: Any) -> None:
    """Logs the largest input of a batch, as a mean over its rows. The policy scales pixels."""
    arrays = inputs.values() if isinstance(inputs, dict) else [inputs]
    sizes = [
        abs(array).mean(axis=0).max()
        for array in arrays
        if isinstance(array, np.ndarray) and array.size and array.dtype.kind == "f"
    ]
    if sizes:
        metrics.log_value(keys.LARGEST_INPUT, max(sizes), reduce="mean")


def log_action_bounds(metrics: MetricsLogger, space: Any) -> None:
    """Logs the bounds of the continuous action that reaches furthest from 0."""
    if hasattr(space, "low") and space.low.size and space.is_bounded():
        index = np.maximum(abs(space.low), abs(space.high)).argmax()
        for key, bounds in zip(keys.ACTION_BOUNDS, (space.low, space.high), strict=True):
            metrics.log_value(key, bounds.flat[index], reduce="mean")
