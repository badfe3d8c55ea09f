"""`collect_rollouts` and `train` of DQN, SAC and TD3 on kernels, with SB3's replay buffer."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from agentctl.agents.engines.accelerated.link import ModelLink
from agentctl.agents.engines.accelerated.parts import JobParts, Rollout, is_silent, log_update
from agentctl.agents.engines.fast.buffers.replay import Batch, PlainReplay, Sb3Replay, Transitions
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.sb3 import internals


class OffPolicyKernels:
    """The programs of one model, as it was when they were recorded."""

    def __init__(self, model: Any, kind: type[OffPolicyLearner], job: JobParts) -> None:
        self._model, self._meter = model, job.meter
        observations = Observations(model.observation_space)
        batch = Batch(model, observations, job.priorities())
        self._now = now = Transitions(model, observations)
        self._observe = observations.writer(now.observations)
        self.learner = learner = kind(model, 0, batch)
        learner.meter = job.meter
        learner.act_on(now, job.meter.inference)
        self._is_plain = PlainReplay.suits(model) and not job.idle_rows
        replay: PlainReplay | Sb3Replay
        if self._is_plain:
            replay = PlainReplay(model, observations, batch, now)
            replay.report_to(job.meter)
        else:
            replay = Sb3Replay(model, observations, batch, now, tuple)
            if job.wraps_buffer:
                replay.report_to(job.meter)
            if job.idle_rows:
                job.idle_rows.install()
        learner.take(replay, 0)
        self._has_rows = self._is_plain and isinstance(model.observation_space, spaces.Box)
        self.link = ModelLink(learner)

    def collect(self, rollout: Rollout) -> bool:
        """Takes the rollout's steps. Returns False if the model has changed before its end."""
        model, link, learner, names = self._model, self.link, self.learner, rollout.names
        env, callback, (frequency, unit) = names["env"], names["callback"], names["train_freq"]
        watch, watcher, is_heard = link.watch, rollout.watcher, not is_silent(callback)
        counts_steps, is_dqn = unit is TrainFrequencyUnit.STEP, isinstance(learner, Dqn)
        n_envs, first, holds = env.num_envs, rollout.steps, True
        while (rollout.steps if counts_steps else rollout.episodes) < frequency:
            self._observe(internals.last_obs(model))
            # gSDE draws its noise at the first step that these programs take.
            buffer_actions = actions = learner.choose_actions(rollout.steps - first).copy()
            if not is_dqn:
                buffer_actions = self._now.actions.copy()
            new_obs, rewards, dones, infos = env.step(actions)
            model.num_timesteps += n_envs
            rollout.steps += 1
            if watcher:
                watcher.stepped(rewards, dones, infos)
            if is_heard:
                names.update(
                    num_collected_steps=rollout.steps,
                    num_collected_episodes=rollout.episodes,
                    continue_training=True,
                    actions=actions,
                    buffer_actions=buffer_actions,
                    new_obs=new_obs,
                    rewards=rewards,
                    dones=dones,
                    infos=infos,
                )
                callback.update_locals(names)
                if not callback.on_step():
                    rollout.is_stopped = True
                    return True
                names["idx"], names["done"] = n_envs - 1, dones[-1]
            if is_heard or not watch.is_set:
                holds = link.follow() and link.has_same_settings()
            internals.update_info_buffer(model, infos, dones)
            ended = dones.nonzero()[0].tolist()
            if self._is_plain and self._meter.replay:
                self._meter.replay.adding(len(ended))
            if holds and self._has_rows and not ended:
                _add(model, buffer_actions, new_obs, rewards, infos)
            else:
                internals.store_transition(model, buffer_actions, new_obs, rewards, dones, infos)
            learner.total_steps = total_steps = internals.total_timesteps(model)
            internals.update_progress_remaining(model, total_steps)
            if is_dqn and holds:
                learner.stepped(())
                link.changed()
                model.logger.record("rollout/exploration_rate", model.exploration_rate)
            else:
                internals.after_step(model)
            for index in ended:
                self._end_episode(rollout, index)
            if not (holds and (watch.is_set or link.follow())):
                return False
        return True

    def train(self, gradient_steps: int) -> None:
        model, learner = self._model, self.learner
        rate = model.lr_schedule(internals.progress_remaining(model))
        for optimizer in learner.optimizers:
            optimizer.learning_rate = rate
        learner.losses.restart()
        self.link.changing()
        learner.take_gradient_steps(range(gradient_steps))
        self.link.changed()
        log_update(model, learner.logged())

    def _end_episode(self, rollout: Rollout, index: int) -> None:
        model, names = self._model, rollout.names
        rollout.episodes += 1
        episodes, every = internals.count_episodes(model, 1), names["log_interval"]
        if (noise := names["action_noise"]) is not None:
            noise.reset(**({"indices": [index]} if model.n_envs > 1 else {}))
        if every is not None and episodes % every == 0:
            model.dump_logs()


def _add(model: Any, actions: Any, new_obs: Any, rewards: Any, infos: Any) -> None:
    """Does what SB3's `_store_transition` does with a plain buffer where no episode has ended."""
    buffer, last_obs = model.replay_buffer, internals.last_obs(model)
    row = buffer.pos
    buffer.observations[row], buffer.next_observations[row] = last_obs, new_obs
    buffer.actions[row], buffer.rewards[row] = actions.reshape(len(infos), -1), rewards
    buffer.dones[row] = buffer.timeouts[row] = 0
    buffer.pos = (row + 1) % buffer.buffer_size
    buffer.full = buffer.full or not buffer.pos
    internals.move_on(model, new_obs)
