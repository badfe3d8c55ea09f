"""Measures stock SB3 at work, by wrapping methods of the model's parts.

Only the policy, the buffers and an optimizer are touched, never the model: `save` pickles the
model's attributes. A part that a callback pickles or copies leaves its wrappers behind.
"""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import torch

from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.sb3 import internals


def instrument(model: Any, meter: LearnerMeter) -> None:
    """Makes the model's own `learn` report its inference, batches and updates to `meter`."""
    if meter.replay:
        _time(model.policy, "predict", meter.inference)
        instrument_adding(model.replay_buffer, meter)
        instrument_sampling(model.replay_buffer, meter)
    else:
        _time(model.policy, "forward", meter.inference)
        _time(model.policy, "predict_values", meter.inference)
        _instrument_rollout_buffer(model.rollout_buffer, meter)
    # The critic's optimizer steps once in every update. The actor's may wait, as in TD3.
    optimizer = getattr(model, "critic", model.policy).optimizer
    optimizer.register_step_post_hook(lambda *_: meter.gradients_applied(meter.last_batch_rows))
    for name in ("critic_target", "q_net_target", "quantile_net_target"):
        if hasattr(model, name):
            _count_target_updates(getattr(model, name), meter)


def instrument_adding(buffer: Any, meter: LearnerMeter) -> None:
    """Makes a replay buffer report to `meter` what is added to it."""
    replay = meter.replay
    assert replay

    def add(original: Callable[..., Any], *transition: Any) -> None:
        replay.adding(int(np.count_nonzero(transition[4])))
        began = perf_counter()
        original(*transition)
        replay.add_timer.add(perf_counter() - began)

    wrap_method(buffer, "add", add)


def instrument_sampling(buffer: Any, meter: LearnerMeter) -> None:
    """Makes a replay buffer report its batches to `meter`. They may be tensors or arrays."""
    replay = meter.replay
    assert replay

    def sample(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        batch = original(*args, **kwargs)
        seconds = perf_counter() - began
        replay.sample_timer.add(seconds)
        meter.batches_built(len(batch.rewards), seconds)
        if getattr(batch, "discounts", None) is not None and 0 < buffer.gamma < 1:
            replay.log_n_step(
                float(torch.as_tensor(batch.discounts).log().mean()) / math.log(buffer.gamma)
            )
        return batch

    def gather(original: Callable[..., Any], positions: np.ndarray, **kwargs: Any) -> Any:
        rows = positions * buffer.n_envs + _next_env_indices(buffer.n_envs, len(positions))
        replay.drawn(len(rows), len(set(rows.tolist())))
        return original(positions, **kwargs)

    wrap_method(buffer, "sample", sample)
    wrap_method(buffer, internals.GET_SAMPLES, gather)


def _instrument_rollout_buffer(buffer: Any, meter: LearnerMeter) -> None:
    def gather(original: Callable[..., Any], rows: Any, *more: Any) -> Any:
        began = perf_counter()
        batch = original(rows, *more)
        meter.batches_built(len(rows), perf_counter() - began)
        return batch

    _time(buffer, "compute_returns_and_advantage", meter.advantages)
    wrap_method(buffer, internals.GET_SAMPLES, gather)


def _count_target_updates(target: Any, meter: LearnerMeter) -> None:
    """Counts each full pass over `parameters()`. `device` calls that too, but reads only one."""

    def parameters(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        yield from original(*args, **kwargs)
        meter.target_updated()

    wrap_method(target, "parameters", parameters)


def _next_env_indices(n_envs: int, count: int) -> Any:
    """The env indices that SB3 is about to draw. The generator is left as it was."""
    if n_envs == 1:
        return 0
    state = np.random.get_state()
    indices = np.random.randint(0, n_envs, size=count)
    np.random.set_state(state)
    return indices


def wrap_method(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes the calls of one object's method through `wrapper`, which takes the original first."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    # Both pickle and copy ask the instance for this, and not its class.
    get_state, added = owner.__getstate__, (name, "__getstate__")
    owner.__getstate__ = lambda: {k: v for k, v in get_state().items() if k not in added}


def unwrap_methods(owner: Any) -> None:
    """Undoes all that `wrap_method` has done to an object."""
    for name, member in list(vars(owner).items()):
        if getattr(member, "__module__", None) == __name__:
            delattr(owner, name)


def _time(owner: Any, name: str, timer: Timer) -> None:
    def timed(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        result = original(*args, **kwargs)
        timer.add(perf_counter() - began)
        return result

    wrap_method(owner, name, timed)
