"""Deep Q-learning (Mnih et al., 2015), on SB3's own replay buffer."""

from time import perf_counter

import numpy as np
from stable_baselines3.common.utils import should_collect_more_steps

from agentctl.agents.connectors.vecnormalize import ReplayScaling
from agentctl.agents.fast.network import MINUS_ONE, ONE, ZERO, Inputs, Mlp, Parameters
from agentctl.agents.fast.optimizers import optimizer_for
from agentctl.agents.fast.replay import replay_for
from agentctl.agents.supervisor import Supervisor, Trainee


class Dqn:
    def __init__(self, trainee: Trainee) -> None:
        self._steps, self._envs = trainee.spec.steps, trainee.envs
        self._model = model = trainee.model
        self.parameters, self._target_parameters = map(
            Parameters, (model.q_net, model.q_net_target)
        )
        self._network = Mlp(self.parameters, model.q_net.q_net)
        self._target = Mlp(self._target_parameters, model.q_net_target.q_net)
        self._optimizer = optimizer_for(model.policy.optimizer, self.parameters)
        self._one_step = Inputs(model.observation_space, model.n_envs)
        self._batch = Inputs(model.observation_space, model.batch_size)
        self._choices = np.arange(model.action_space.n)[:, None]
        self._loss: float | None = None

    def learn(self, supervisor: Supervisor) -> None:
        model, self._meter = self._model, supervisor.learner
        ReplayScaling.install(self._envs.pipelines, model)
        self._replay = replay_for(model, self._meter)
        model._setup_learn(self._steps - model.num_timesteps, reset_num_timesteps=False)
        while model.num_timesteps < self._steps:
            supervisor.between_rollouts()
            collected = self._collect(supervisor)
            supervisor.rollout_ended()
            updates = model.gradient_steps if model.gradient_steps >= 0 else collected
            if updates and model.num_timesteps > max(model.learning_starts, 0):
                self._optimizer.learning_rate = model.lr_schedule(model._current_progress_remaining)
                # The optimizer reports NaN, and says more than NumPy's warnings would.
                with np.errstate(all="ignore"):
                    self._loss = sum(self._update() for _ in range(updates)) / updates
                model._n_updates += updates

    def publish(self) -> None:
        self._optimizer.publish()
        self._target_parameters.publish()

    def logged(self) -> dict[str, float]:
        values = {"rollout/exploration_rate": self._model.exploration_rate}
        if self._loss is not None:
            values["train/loss"] = self._loss
            values["train/learning_rate"] = self._optimizer.learning_rate
            values["train/n_updates"] = self._model._n_updates
        return values

    def _collect(self, supervisor: Supervisor) -> int:
        """Returns the number of transitions."""
        model, steps, episodes = self._model, 0, 0
        target_period = max(model.target_update_interval // model.n_envs, 1)
        while should_collect_more_steps(model.train_freq, steps, episodes):
            actions = self._choose_actions()
            observations, rewards, dones, infos = self._envs.step(actions)
            model.num_timesteps += model.n_envs
            supervisor.stepped()
            self._replay.add(actions, observations, rewards, dones, infos)
            steps += 1
            episodes += sum(dones.tolist())
            model._n_calls += 1
            if model._n_calls % target_period == 0:
                self._target_parameters.values *= 1 - model.tau
                self._target_parameters.values += model.tau * self.parameters.values
                self._meter.target_updated()
            model._update_current_progress_remaining(model.num_timesteps, self._steps)
            model.exploration_rate = model.exploration_schedule(model._current_progress_remaining)
        model._episode_num += episodes
        return int(steps * model.n_envs)

    def _choose_actions(self) -> np.ndarray:
        """As in SB3, one draw decides whether all envs explore."""
        model = self._model
        if model.num_timesteps < model.learning_starts or np.random.rand() < model.exploration_rate:
            return np.array([model.action_space.sample() for _ in range(model.n_envs)])
        began = perf_counter()
        actions: np.ndarray = self._network.forward(self._one_step.encode(model._last_obs)).argmax(
            0
        )
        self._meter.inference.add(perf_counter() - began)
        return actions

    def _update(self) -> float:
        """One step on the Huber loss of the temporal-difference errors. Returns that loss."""
        model, size = self._model, int(self._model.batch_size)
        batch = self._replay.sample(size)
        discounts = model.gamma if batch.discounts is None else batch.discounts.ravel()
        best = np.maximum.reduce(self._target.forward(self._batch.encode(batch.next_observations)))
        targets = batch.rewards.ravel() + np.where(batch.dones.ravel(), ZERO, discounts * best)

        is_taken = batch.actions.ravel() == self._choices
        values = self._network.forward(self._batch.encode(batch.observations))
        errors = (values - targets.astype(np.float32, copy=False)) * is_taken
        slopes = np.minimum(np.maximum(errors, MINUS_ONE), ONE)
        loss = float(np.vdot(slopes, errors) - np.vdot(slopes, slopes) / 2) / size
        slopes /= size
        self._network.backward(slopes)
        self._optimizer.step(model.max_grad_norm)
        self._meter.gradients_applied(size)
        return loss
