"""Keeps the idle steps of a batch out of what a model counts and learns from.

A batch that resets on the next step, and cannot reset some copies alone, makes a copy sit out one
step after each episode. That step is no transition, though it has a row in every array.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from agentctl.agents.engines.instrumentation import wrap_method
from agentctl.agents.envs.batches.base import each_part, rows_at
from agentctl.agents.envs.batches.infos import IS_TIMEOUT
from agentctl.agents.envs.batches.training import BatchEnvs
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.model_classes import is_recurrent

# What a rollout buffer of SB3's draws its batches from.
_COLUMNS = frozenset(
    {"observations", "actions", "action_masks", "values", "log_probs", "advantages", "returns"}
)


def flatten_rollout(buffer: Any, kept: np.ndarray | None = None) -> None:
    """Gives a rollout buffer's columns a row per transition, as its `get` does, or those `kept`."""
    if not buffer.generator_ready:
        for name in vars(buffer).keys() & _COLUMNS:
            flat = each_part(buffer.swap_and_flatten, getattr(buffer, name))
            setattr(buffer, name, flat if kept is None else rows_at(flat, kept))
        buffer.generator_ready = True


class IdleInRollouts:
    """Notes the idle rows of a rollout, from which the update then does not learn."""

    def __init__(self, model: Any, envs: BatchEnvs) -> None:
        self._model, self._envs, self._step = model, envs, 0
        self._idle = np.zeros((model.n_steps, model.n_envs), bool)

    def stepped(self) -> None:
        """Notes the last step, and takes its idle rows off the count that the engine keeps."""
        idle = self._envs.last.idle
        self._idle[self._step] = False if idle is None else idle
        self._step = (self._step + 1) % len(self._idle)
        if idle is not None:
            self._model.num_timesteps -= int(np.count_nonzero(idle))

    @property
    def is_real(self) -> np.ndarray:
        """Flags the transitions of the last rollout, in SB3's order: env by env."""
        return ~self._idle.T.ravel()

    def batch_sizes(self, batch_size: int | None) -> list[int]:
        """Returns as many batches as a full rollout has, which share the transitions evenly."""
        rows = self._idle.size - int(np.count_nonzero(self._idle))
        count = min(-(-self._idle.size // (batch_size or self._idle.size)), rows)
        return [rows // count + (index < rows % count) for index in range(count)]

    def install(self) -> None:
        """Makes SB3's own update draw its batches from the transitions alone."""
        buffer = self._model.rollout_buffer
        if is_recurrent(self._model.policy):
            wrap_method(buffer, internals.GET_SAMPLES, self._masked_sequences)
            wrap_method(buffer, "add", self._add_and_forget)
        else:
            wrap_method(buffer, "get", self._batches)

    def _batches(
        self, original: Callable[..., Any], batch_size: int | None = None
    ) -> Iterator[Any]:
        buffer, is_real = self._model.rollout_buffer, self.is_real
        flatten_rollout(buffer, is_real)
        sizes = self.batch_sizes(batch_size)
        for rows in np.split(np.random.permutation(sum(sizes)), np.cumsum(sizes))[:-1]:
            yield getattr(buffer, internals.GET_SAMPLES)(rows)

    def _add_and_forget(self, original: Callable[..., Any], *step: Any, **more: Any) -> None:
        """Clears the memory of idle copies, by marking them as done after the callbacks' turn."""
        original(*step, **more)
        if (idle := self._envs.last.idle) is not None:
            self._envs.dones |= idle

    def _masked_sequences(self, original: Callable[..., Any], rows: np.ndarray, *more: Any) -> Any:
        """Masks idle rows as a recurrent model masks the padding of its sequences."""
        batch = original(rows, *more)
        is_real = self.is_real[rows, None].astype(np.float32)
        return batch._replace(mask=self._model.rollout_buffer.pad_and_flatten(is_real))


class IdleInReplay:
    """Packs the transitions of a batch into whole rows of the replay buffer.

    A transition then lies in any column, and counts as a step once it is stored.
    """

    def __init__(self, model: Any, envs: BatchEnvs) -> None:
        self._model, self._envs = model, envs
        self._wrapper: object = object()

    def stepped(self) -> None:
        """Notes the batch's last step, which the engine is about to store."""
        self.install()
        model, idle = self._model, self._envs.last.idle
        idle_count = 0 if idle is None else int(np.count_nonzero(idle))
        unstored = self._envs.unstored
        if (len(unstored[-1]) if unstored else 0) < idle_count:
            model.num_timesteps -= model.n_envs

    def install(self) -> None:
        """Wraps the buffer. Whatever measures it has to be there first, to see only whole rows."""
        if (buffer := self._model.replay_buffer).add is not self._wrapper:
            wrap_method(buffer, "add", self._add)
            self._wrapper = buffer.add

    def _add(self, original: Callable[..., Any], *step: Any) -> None:
        *arrays, infos = step
        envs, n_envs, idle = self._envs, self._model.n_envs, self._envs.last.idle
        rows = (*arrays, np.array([bool(info.get(IS_TIMEOUT)) for info in infos]))
        rows = rows_at(rows, np.arange(n_envs) if idle is None else ~idle)
        if envs.unstored:
            rows = each_part(lambda *parts: np.concatenate(parts), envs.unstored, rows)
        if len(rows[-1]) >= n_envs:
            *arrays, is_timeout = rows_at(rows, slice(n_envs))
            original(*arrays, [{IS_TIMEOUT: flag} for flag in is_timeout])
            rows = rows_at(rows, slice(n_envs, None))
        envs.unstored = rows


IdleRows = IdleInRollouts | IdleInReplay


def idle_rows_of(model: Any, envs: Any) -> IdleRows | None:
    """Returns what leaves out the idle rows of these envs, or None if they have none."""
    if not (isinstance(envs, BatchEnvs) and envs.batch.may_idle):
        return None
    return (IdleInRollouts if hasattr(model, "rollout_buffer") else IdleInReplay)(model, envs)


def check_idle_rows(model: Any, envs: Any, env_id: str) -> None:
    """Raises if the model needs each copy's steps in a row, which idle ones would break."""
    rows = idle_rows_of(model, envs)
    if isinstance(rows, IdleInReplay):
        buffer = model.replay_buffer
        if type(buffer) in (ReplayBuffer, DictReplayBuffer) and not buffer.optimize_memory_usage:
            return
        what = "optimize_memory_usage" if buffer.optimize_memory_usage else type(buffer).__name__
    elif rows and model.n_steps == 1:
        what = "n_steps=1"
    else:
        return
    raise SpecError(
        f"{what} needs a transition of every copy at every step, and {env_id} spends a step on "
        "each reset. Use copies of the env, or a batch that resets in the same step."
    )
