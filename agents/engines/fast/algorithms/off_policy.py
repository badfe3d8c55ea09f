"""What DQN, SAC and TD3 share: the loop that fills a replay buffer and learns from it."""

from abc import abstractmethod
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.algorithms.base import FastEngine
from agentctl.agents.engines.fast.kernels.network import ZERO, Inputs, Parameters
from agentctl.agents.engines.fast.kernels.optimizers import Optimizer
from agentctl.agents.engines.fast.replay import replay_for
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.vecnormalize import ReplayScaling


class OffPolicyEngine(FastEngine):
    """The loop of collecting and replaying. A subclass implements `act` and `update`."""

    optimizers: list[Optimizer]
    target_parameters: list[Parameters]

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        self.inputs = Inputs(model.observation_space, model.batch_size)
        self._one_step = Inputs(model.observation_space, model.n_envs)
        self._counts_episodes = model.train_freq.unit.value == "episode"
        self._losses: dict[str, list[float]] = {}

    @abstractmethod
    def act(self, inputs: np.ndarray) -> np.ndarray:
        """An action per env, in rows."""

    @abstractmethod
    def update(self, batch: Any, index: int) -> dict[str, float]:
        """The `index`th gradient step since the last rollout. Returns what SB3 logs about it."""

    def choose_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """The actions for the envs, and for the buffer, which holds continuous ones in [-1, 1]."""
        model, policy = self.model, self.model.policy
        if model.num_timesteps < model.learning_starts:
            scaled = policy.scale_action(self.random_actions())
        else:
            scaled = self.policy_actions().reshape(-1, *model.action_space.shape)
        if model.action_noise is not None:
            scaled = np.clip(scaled + model.action_noise(), -1, 1)
        return policy.unscale_action(scaled), scaled

    def on_step(self, dones: list[bool]) -> None:
        noise = self.model.action_noise
        if noise is None:
            return
        for index, done in enumerate(dones):
            if done:
                noise.reset(**({"indices": [index]} if len(dones) > 1 else {}))

    def learn(self, callback: LoopCallback) -> None:
        model, self.meter = self.model, callback.learner
        ReplayScaling.install(self._envs.pipelines, model)
        self._replay = replay_for(model, self.meter)
        self.start_training()
        while model.num_timesteps < self._steps:
            self.start_rollout(callback)
            collected = self._collect(callback)
            self.end_rollout(callback)
            updates = model.gradient_steps if model.gradient_steps >= 0 else collected
            if updates and model.num_timesteps > model.learning_starts:
                self._train(updates)

    def sync_to_torch(self) -> None:
        for optimizer in self.optimizers:
            optimizer.sync_to_torch()
        for parameters in self.target_parameters:
            parameters.sync_to_torch()

    def logged(self) -> dict[str, float]:
        values = {key: fmean(losses) for key, losses in self._losses.items()}
        if values:
            values["learning_rate"] = self.optimizers[0].learning_rate
            values["n_updates"] = internals.n_updates(self.model)
        return {f"train/{key}": value for key, value in values.items()}

    def random_actions(self) -> np.ndarray:
        return np.array([self.model.action_space.sample() for _ in range(self.model.n_envs)])

    def policy_actions(self) -> np.ndarray:
        began = perf_counter()
        actions = self.act(self._one_step.encode(internals.last_obs(self.model)))
        self.meter.inference.add(perf_counter() - began)
        return actions

    def targets(self, batch: Any, next_values: np.ndarray) -> np.ndarray:
        """The Bellman targets."""
        discounts = self.model.gamma if batch.discounts is None else batch.discounts.ravel()
        bootstrap = np.where(batch.dones.ravel(), ZERO, discounts * next_values)
        return np.asarray(batch.rewards.ravel() + bootstrap, np.float32)

    def _collect(self, callback: LoopCallback) -> int:
        """Steps the envs for one `train_freq`, and returns the number of transitions."""
        model, steps, episodes = self.model, 0, 0
        while (episodes if self._counts_episodes else steps) < model.train_freq.frequency:
            actions, stored_actions = self.choose_actions()
            observations, rewards, dones, infos = self._envs.step(actions)
            model.num_timesteps += model.n_envs
            callback.on_step()
            if self._user_callbacks:
                self.step_user_callbacks(actions, observations, rewards, dones, infos)
            self._replay.add(stored_actions, observations, rewards, dones, infos)
            internals.update_progress_remaining(model, self._steps)
            self.on_step(ends := dones.tolist())
            steps += 1
            episodes += sum(ends)
        internals.count_episodes(model, episodes)
        return int(steps * model.n_envs)

    def _train(self, updates: int) -> None:
        model = self.model
        for optimizer in self.optimizers:
            optimizer.learning_rate = model.lr_schedule(internals.progress_remaining(model))
        losses: dict[str, list[float]] = {}
        # The optimizers report NaN, and say more than NumPy's warnings would.
        with np.errstate(all="ignore"):
            for index in range(updates):
                internals.count_update(model)
                for key, loss in self.update(self._replay.sample(model.batch_size), index).items():
                    losses.setdefault(key, []).append(loss)
                self.meter.gradients_applied(model.batch_size)
        self._losses |= losses
