"""`collect_rollouts` and `train` of DQN, SAC and TD3 on kernels, with SB3's replay buffer."""

from contextlib import nullcontext
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from agentctl.agents.engines.accelerated.last_distribution import LastDistribution
from agentctl.agents.engines.accelerated.link import ModelLink
from agentctl.agents.engines.accelerated.parts import JobParts, Rollout, log_update
from agentctl.agents.engines.fast.buffers.replay import Batch, Transitions, has_plain_buffer
from agentctl.agents.engines.fast.buffers.replay_samplers import (
    CompiledReplaySampler,
    replay_sampler,
)
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.instrumentation import instrument_adding
from agentctl.agents.sb3 import internals

EXPLORATION = "rollout/exploration_rate"
_NO_CHANGE = nullcontext()


class OffPolicyKernels:
    """The programs of one model, as it was when they were recorded."""

    def __init__(self, model: Any, kind: type[OffPolicyLearner], job: JobParts) -> None:
        self._model, self._is_dqn = model, issubclass(kind, Dqn)
        observations = Observations(model.observation_space)
        batch = Batch(model, observations, job.priorities())
        self._now = now = Transitions(model, observations)
        self._observe = observations.writer(now.observations)
        self.learner = learner = kind(model, 0, batch)
        learner.meter = job.meter
        learner.act_on(now, job.meter.inference)
        sampler = replay_sampler(model, batch)
        if job.is_measured or isinstance(sampler, CompiledReplaySampler):
            sampler.report_to(job.meter)
        learner.take(sampler, 0)
        is_plain = has_plain_buffer(model) and not (model.get_vec_normalize_env() or job.idle_rows)
        if job.is_measured and not is_plain:
            instrument_adding(model.replay_buffer, job.meter)
        if job.idle_rows:
            job.idle_rows.install()
        counter = job.meter.replay if is_plain and job.is_measured else None
        self._count_step = counter.adding if counter else None
        self._has_rows = is_plain and isinstance(model.observation_space, spaces.Box)
        self._target_period = learner.target_period if isinstance(learner, Dqn) else 0
        self.link, self.last_distribution = ModelLink(learner), LastDistribution(model.policy)

    def collect(self, rollout: Rollout) -> bool:
        """Takes the rollout's steps. Returns False if the model has changed before its end."""
        model, link, learner, names = self._model, self.link, self.learner, rollout.names
        env, (frequency, unit), watcher = names["env"], names["train_freq"], rollout.watcher
        watch, is_dqn, count = link.watch, self._is_dqn, self._count_step
        counts_steps, first, holds = unit is TrainFrequencyUnit.STEP, rollout.steps, True
        while (rollout.steps if counts_steps else rollout.episodes) < frequency:
            self._observe(internals.last_obs(model))
            # gSDE draws its noise at the first step that these programs take.
            actions = learner.choose_actions(rollout.steps - first).copy()
            buffer_actions = actions if is_dqn else self._now.actions.copy()
            new_obs, rewards, dones, infos = results = env.step(actions)
            model.num_timesteps += len(infos)
            rollout.steps += 1
            if watcher:
                watcher.stepped(rewards, dones, infos)
            if rollout.may_meddle:
                self.last_distribution.note(internals.last_obs(model))
            if rollout.is_heard and not _show_step(rollout, actions, buffer_actions, results):
                return True
            if rollout.may_meddle or not watch.is_set:
                holds = link.follow() and link.has_same_settings()
            internals.update_info_buffer(model, infos, dones)
            ended = dones.nonzero()[0].tolist() if True in dones.tolist() else ()
            if count:
                count(len(ended))
            if holds and self._has_rows and not ended:
                _add(model, buffer_actions, new_obs, rewards)
            else:
                internals.store_transition(model, buffer_actions, *results)
            learner.total_steps = internals.update_own_progress(model)
            if not (is_dqn and holds):
                internals.after_step(model)
            else:
                is_due = internals.n_calls(model) % self._target_period == self._target_period - 1
                with link if is_due else _NO_CHANGE:
                    learner.stepped(())
                if ended or rollout.is_heard:
                    model.logger.record(EXPLORATION, model.exploration_rate)
            for index in ended:
                self._end_episode(rollout, index)
            if not (holds and (watch.is_set or link.follow())):
                return False
        if is_dqn:
            model.logger.record(EXPLORATION, model.exploration_rate)
        return True

    def train(self, gradient_steps: int) -> int:
        """Makes an update, and returns its number of gradient steps."""
        model, learner = self._model, self.learner
        rate = model.lr_schedule(internals.progress_remaining(model))
        for optimizer in learner.optimizers:
            optimizer.learning_rate = rate
        learner.losses.restart()
        with self.link:
            learner.take_gradient_steps(range(gradient_steps))
        log_update(model, learner.logged())
        return gradient_steps

    def _end_episode(self, rollout: Rollout, index: int) -> None:
        model, names = self._model, rollout.names
        rollout.episodes += 1
        episodes, every = internals.count_episodes(model, 1), names["log_interval"]
        if (noise := names["action_noise"]) is not None:
            noise.reset(**({"indices": [index]} if model.n_envs > 1 else {}))
        if every is not None and episodes % every == 0:
            model.dump_logs()


def _show_step(rollout: Rollout, actions: Any, buffer_actions: Any, results: Any) -> bool:
    """Calls the callbacks with SB3's local variables, and returns whether training goes on."""
    names = rollout.names
    names["new_obs"], names["rewards"], names["dones"], names["infos"] = results
    names["actions"], names["buffer_actions"] = actions, buffer_actions
    names["num_collected_steps"], names["num_collected_episodes"] = rollout.steps, rollout.episodes
    names["continue_training"] = True
    return rollout.call_back()


def _add(model: Any, actions: Any, new_obs: Any, rewards: Any) -> None:
    """Does what SB3's `_store_transition` does with a plain buffer where no episode has ended."""
    buffer = model.replay_buffer
    row, stored_actions = buffer.pos, buffer.actions
    buffer.observations[row] = internals.move_on(model, new_obs)
    buffer.next_observations[row], buffer.rewards[row] = new_obs, rewards
    stored_actions[row] = actions.reshape(stored_actions.shape[1:])
    buffer.dones[row] = buffer.timeouts[row] = 0
    buffer.pos = row = (row + 1) % buffer.buffer_size
    if not row:
        buffer.full = True
