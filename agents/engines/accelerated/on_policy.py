"""`collect_rollouts` and `train` of PPO and A2C on kernels, with SB3's rollout buffer between."""

from time import perf_counter
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

from agentctl.agents.connectors.base import batch_of_one
from agentctl.agents.engines.accelerated.last_distribution import LastDistribution
from agentctl.agents.engines.accelerated.link import ModelLink
from agentctl.agents.engines.accelerated.parts import JobParts, Rollout, log_update
from agentctl.agents.engines.accelerated.rollout_table import RolloutTable
from agentctl.agents.engines.fast.buffers import memories
from agentctl.agents.engines.fast.buffers.replay import by_key
from agentctl.agents.engines.fast.buffers.rollout import rollout_capacity
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.networks.distributions import write_masks
from agentctl.agents.engines.idle_rows import IdleInRollouts
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import MASKS

_CPU = torch.device("cpu")


class OnPolicyKernels:
    """The programs of one model, as it was when they were recorded."""

    def __init__(self, model: Any, kind: type[OnPolicyLearner], job: JobParts) -> None:
        self._model, self._job = model, job
        self.learner = learner = kind(model, 0, rollout_capacity(model))
        self._networks = networks = learner.networks
        self._table = RolloutTable(networks)
        learner.take(*self._table.batches(learner.batch_size))
        learner.meter = job.meter
        self._now = now = networks.steps(model.n_envs)
        self._observe = networks.observations.writer(now.observations)
        with Program() as self._act:
            self._shape = networks.sample(now, evaluates=True).shape
        with Program() as self._value_now:
            self._values = networks.values(now.inputs)[:, 0]
        self._inputs_of_one = networks.input_writer(1)
        self.link, self.last_distribution = ModelLink(learner), LastDistribution(model.policy)

    def collect(self, rollout: Rollout) -> bool:
        """Takes the rollout's steps. Returns False if the model has changed before its end."""
        model, link, now, names = self._model, self.link, self._now, rollout.names
        env, buffer = names["env"], names["rollout_buffer"]
        distribution, start = self._networks.distribution, self._networks.start.data
        watch, watcher = link.watch, rollout.watcher
        n_envs, first, seconds = env.num_envs, rollout.steps, 0.0
        is_box = isinstance(model.action_space, spaces.Box)
        dtype, shape = distribution.dtype, self._shape
        has_masks, masks, holds = self._networks.has_masks, None, True
        has_memory = self._networks.has_memory
        distribution.draw_noise()
        try:
            for step in range(first, names["n_rollout_steps"]):
                if distribution.redraw_every > 0 and step % distribution.redraw_every == 0:
                    distribution.draw_noise()
                if has_masks:
                    masks = (
                        np.stack(env.env_method(MASKS)) if names.get("use_masking", True) else None
                    )
                    write_masks(now.masks, np.ones_like(now.masks) if masks is None else masks)
                self._observe(last_obs := internals.last_obs(model))
                if has_memory:
                    memories.read_last(model, now.memory)
                start[0], began = step * n_envs, perf_counter()
                self._act.run()
                seconds += perf_counter() - began
                actions: np.ndarray = now.actions.astype(dtype).reshape(shape)
                clipped_actions = actions
                if is_box:
                    clipped_actions = _bounded(actions, model)
                values, log_probs = now.values, now.log_probs
                if has_memory:
                    names["lstm_states"] = memories.as_lstm_states(
                        model, self._networks.next_memory
                    )
                new_obs, rewards, dones, infos = results = env.step(clipped_actions)
                model.num_timesteps += n_envs
                if watcher:
                    watcher.stepped(rewards, dones, infos)
                if rollout.is_heard:
                    values, log_probs = values.copy(), log_probs.copy()
                    names["new_obs"], names["rewards"], names["dones"], names["infos"] = results
                    names["n_steps"], names["actions"] = step, actions
                    if has_masks:
                        names["action_masks"] = masks
                    if has_memory or not has_masks:
                        names["clipped_actions"] = clipped_actions
                    if rollout.may_meddle:
                        _show_tensors(names, last_obs, values, log_probs)
                        if has_memory:
                            starts = internals.last_episode_starts(model)
                            names["episode_starts"] = torch.tensor(starts, dtype=torch.float32)
                        else:
                            self.last_distribution.note(last_obs, masks)
                    if not rollout.call_back():
                        return True
                if rollout.may_meddle or not watch.is_set:
                    holds = link.follow()
                internals.update_info_buffer(model, infos, dones)
                if True in dones.tolist():
                    self._pay_for_timeouts(results, names.get("lstm_states"), holds=holds)
                if has_memory:
                    _add_memory(buffer, model, names["lstm_states"])
                add = _add if holds or has_memory else _add_with_sb3
                add(buffer, model, actions, rewards, values, log_probs, masks)
                internals.set_last_obs(model, new_obs)
                internals.set_last_episode_starts(model, dones)
                rollout.steps = step + 1
                if not holds:
                    return False
        finally:
            self._job.meter.inference.add(seconds, rollout.steps - first)
        return True

    def estimate_advantages(self, buffer: Any) -> np.ndarray:
        """Does what the buffer's `compute_returns_and_advantage` does. Returns the last values."""
        began = perf_counter()
        self._observe(internals.last_obs(self._model))
        if self._networks.has_memory:
            memories.read_last(self._model, self._now.memory)
        self._value_now.run()
        self._table.estimate_for(buffer, self._values, internals.last_episode_starts(self._model))
        self._job.meter.advantages.add(perf_counter() - began)
        return self._values[:, None].copy()

    def train(self) -> int:
        """Makes an update, and returns how many gradient steps that may have."""
        model, learner, table = self._model, self.learner, self._table
        table.take_from(model.rollout_buffer)
        if isinstance(idle_rows := self._job.idle_rows, IdleInRollouts):
            learner.take(table.keep(idle_rows.is_real), idle_rows.batch_sizes(learner.batch_size))
        rate = model.lr_schedule(internals.progress_remaining(model))
        self._networks.optimizer.learning_rate = rate
        with self.link:
            learner.train()
        log_update(model, learner.logged())
        return len(learner.sizes) * getattr(model, "n_epochs", 1)

    def _pay_for_timeouts(self, results: Any, lstm_states: Any, *, holds: bool) -> None:
        model, (_, rewards, dones, infos) = self._model, results
        for index in dones.nonzero()[0]:
            last = infos[index].get("terminal_observation")
            if last is None or not infos[index].get("TimeLimit.truncated", False):
                continue
            if holds:
                inputs = self._inputs_of_one(batch_of_one(last), self._networks.next_memory[index])
                rewards[index] += self._table.discounted_value(inputs)
            else:
                memory = []
                if lstm_states:
                    memory = [[state[:, [index]] for state in lstm_states.vf], torch.zeros(1)]
                with torch.no_grad():
                    value = model.policy.predict_values(
                        model.policy.obs_to_tensor(last)[0], *memory
                    )
                rewards[index] += model.gamma * value.item()


def _bounded(actions: np.ndarray, model: Any) -> np.ndarray:
    if model.policy.squash_output:
        return np.asarray(model.policy.unscale_action(actions))
    return np.asarray(
        np.minimum(np.maximum(actions, model.action_space.low), model.action_space.high)
    )


def _show_tensors(names: dict[str, Any], observations: Any, values: Any, log_probs: Any) -> None:
    is_array = type(observations) is np.ndarray
    names["obs_tensor"] = (
        torch.from_numpy(observations) if is_array else obs_as_tensor(observations, _CPU)
    )
    names["values"] = torch.from_numpy(values[:, None])
    names["log_probs"] = torch.from_numpy(log_probs)


def _add(
    buffer: Any, model: Any, actions: Any, rewards: Any, values: Any, log_probs: Any, masks: Any
) -> None:
    """Does what the buffer's `add` does, with arrays in place of tensors."""
    row, stored, observations = buffer.pos, buffer.observations, internals.last_obs(model)
    if type(stored) is dict:
        for column, part in by_key(stored, observations):
            column[row] = np.reshape(part, column.shape[1:])
    else:
        stored[row] = observations.reshape(stored.shape[1:])
    buffer.actions[row] = actions.reshape(len(values), -1)
    buffer.rewards[row], buffer.episode_starts[row] = rewards, internals.last_episode_starts(model)
    buffer.values[row], buffer.log_probs[row] = values, log_probs
    if masks is not None:
        buffer.action_masks[row] = masks.reshape(len(values), -1)
    buffer.pos = row + 1
    buffer.full = buffer.pos == buffer.buffer_size


def _add_memory(buffer: Any, model: Any, next_states: Any) -> None:
    """Puts the memory before this step into the buffer's next row, and the next into the model."""
    states = (tensor for pair in internals.last_lstm_states(model) for tensor in pair)
    for name, state in zip(memories.IN_BUFFER, states, strict=True):
        getattr(buffer, name)[buffer.pos] = state.numpy()
    internals.set_last_lstm_states(model, next_states)


def _add_with_sb3(
    buffer: Any, model: Any, actions: Any, rewards: Any, values: Any, log_probs: Any, masks: Any
) -> None:
    step = internals.last_obs(model), actions, rewards, internals.last_episode_starts(model)
    estimates = torch.tensor(values[:, None]), torch.tensor(log_probs)
    buffer.add(*step, *estimates, **({} if masks is None else {"action_masks": masks}))
