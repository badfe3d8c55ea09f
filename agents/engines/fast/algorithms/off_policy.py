"""What DQN, SAC and TD3 share: the loop that fills a replay buffer and learns from it."""

from abc import abstractmethod
from time import perf_counter

import numpy as np

from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.algorithms.base import FastEngine
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.parts.optimizers import Optimizer
from agentctl.agents.engines.fast.parts.parameters import Parameters
from agentctl.agents.engines.fast.parts.priorities import CompiledPriorities
from agentctl.agents.engines.fast.parts.replay import Batch, PlainReplay, Sb3Replay, Transitions
from agentctl.agents.engines.fast.parts.stepping import EpisodeEnd
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.vecnormalize import ReplayScaling


class OffPolicyEngine(FastEngine):
    """The loop of collecting and replaying. A subclass records its programs, and has `update`.

    Its program `act` takes the observations in `now` to `chosen`, their actions.
    """

    act: Program
    chosen: np.ndarray
    losses: Logged
    optimizers: list[Optimizer]
    target_parameters: list[Parameters]

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        self.priorities = CompiledPriorities(context.spec, model) if context.spec.replay else None
        self.batch = Batch(model, self.observations, self.priorities)
        self.now = Transitions(model, self.observations)
        self._counts_episodes = model.train_freq.unit.value == "episode"
        self._warm_up_steps = (
            0 if model.use_sde and model.use_sde_at_warmup else model.learning_starts
        )
        ReplayScaling.install(self.envs.pipelines, model)
        is_plain = PlainReplay.suits(model)
        self.make_stepper(self.now.observations, self.now.rewards, may_be_direct=is_plain)
        parts = model, self.observations, self.batch, self.now
        self._replay = PlainReplay(*parts) if is_plain else Sb3Replay(*parts, self.stepper)

    @abstractmethod
    def update(self, index: int) -> None:
        """The `index`th gradient step since the last rollout, on `batch`."""

    def choose_actions(self, step: int) -> np.ndarray:
        """The envs' actions. It leaves the buffer's in `now`, continuous ones in [-1, 1]."""
        model, policy = self.model, self.model.policy
        if self.is_warming_up():
            scaled = policy.scale_action(self.random_actions())
        else:
            self.run_policy()
            scaled = self.chosen.reshape(self.now.actions.shape)
        if model.action_noise is not None:
            scaled = np.clip(scaled + model.action_noise(), -1, 1)
        self.now.actions[...] = scaled
        return np.asarray(policy.unscale_action(scaled))

    def is_warming_up(self) -> bool:
        return bool(self.model.num_timesteps < self._warm_up_steps)

    def on_step(self, ends: list[EpisodeEnd]) -> None:
        noise = self.model.action_noise
        for end in ends if noise is not None else ():
            noise.reset(**({"indices": [end.env]} if self.model.n_envs > 1 else {}))

    def train(self, callback: LoopCallback) -> None:
        model = self.model
        self._replay.report_to(self.meter)
        if self.priorities:
            self.priorities.report_to(self.meter)
        while model.num_timesteps < self.total_steps:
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
        if values := self.losses.means():
            values["learning_rate"] = self.optimizers[0].learning_rate
            values["n_updates"] = internals.n_updates(self.model)
        return {f"train/{key}": value for key, value in values.items()}

    def random_actions(self) -> np.ndarray:
        return np.array([self.model.action_space.sample() for _ in range(self.model.n_envs)])

    def run_policy(self) -> None:
        began = perf_counter()
        self.act.run()
        self.meter.inference.add(perf_counter() - began)

    def _collect(self, callback: LoopCallback) -> int:
        """Steps the envs for one `train_freq`, and returns the number of transitions."""
        model, replay, steps, episodes = self.model, self._replay, 0, 0
        replay.start_rollout()
        while (episodes if self._counts_episodes else steps) < model.train_freq.frequency:
            actions = self.choose_actions(steps)
            ends = self.stepper.step(actions)
            model.num_timesteps += model.n_envs
            callback.on_step()
            if self.user_callbacks:
                ends = self.step_user_callbacks(actions.copy())
            replay.add(ends)
            self.on_step(ends)
            steps += 1
            episodes += len(ends)
        internals.update_progress_remaining(model, self.total_steps)
        if episodes:
            internals.count_episodes(model, episodes)
        return int(steps * model.n_envs)

    def _train(self, updates: int) -> None:
        model = self.model
        learning_rate = model.lr_schedule(internals.progress_remaining(model))
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate
        self.losses.restart()
        for index in range(updates):
            self.pool.wake()
            internals.count_update(model)
            self._replay.sample()
            self.update(index)
            if self.priorities:
                self.priorities.update()
            self.meter.gradients_applied(model.batch_size)
