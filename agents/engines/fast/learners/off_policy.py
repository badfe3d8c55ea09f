"""What the learners of DQN, SAC and TD3 share: how they explore, and their updates from replay."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.learners.base import Algorithm
from agentctl.agents.engines.fast.networks.optimizers import Optimizer
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.sb3 import internals


class Replay(Protocol):
    def sample(self) -> None:
        """Draws new transitions into the learner's batch."""


class Decisions(Protocol):
    """The arrays for acting, with a row for each env, or for each agent that may act at once."""

    observations: np.ndarray
    actions: np.ndarray


class OffPolicyLearner(Algorithm):
    """Learns from the transitions that a replay buffer draws into `batch`.

    A subclass records its programs, and has `record_acting` and `gradient_step`.
    """

    losses: Logged
    optimizers: list[Optimizer]
    target_parameters: list[Parameters]

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps)
        self.batch, self.priorities = batch, batch.priorities
        self._collected = 0
        # While envs step in the middle of an update, this takes what has to wait for its end.
        self.postponed: list[Callable[[], None]] | None = None
        self._warm_up_steps = (
            0 if model.use_sde and model.use_sde_at_warmup else model.learning_starts
        )

    @abstractmethod
    def record_acting(self, observations: np.ndarray) -> np.ndarray:
        """Records the policy's pass. Returns its actions, continuous ones from -1 to 1."""

    @abstractmethod
    def gradient_step(self, index: int) -> None:
        """Makes the `index`th gradient step of an update, on `batch`."""

    def act_on(self, now: Decisions, inference: Timer) -> None:
        """Prepares `choose_actions` to go from the observations in `now` to its actions."""
        self._now, self._inference = now, inference
        with Program() as self._act:
            self._chosen = self.record_acting(now.observations).reshape(now.actions.shape)

    def choose_actions(self, step: int) -> np.ndarray:
        """Returns the envs' actions at a rollout's `step`, and leaves the buffer's in `now`."""
        self._now.actions[...] = scaled = with_noise(
            self.propose_actions(step), self.model.action_noise
        )
        return np.asarray(self.model.policy.unscale_action(scaled))

    def propose_actions(self, step: int) -> np.ndarray:
        """Returns continuous actions from -1 to 1, before any action noise."""
        if self.is_warming_up():
            return np.asarray(self.model.policy.scale_action(self.random_actions()))
        return self.run_policy()

    def stepped(self, ended: Sequence[int]) -> None:
        """Takes note of a step of all envs, at which those of `ended` began anew."""
        noise = self.model.action_noise
        for env in ended if noise is not None else ():
            noise.reset(**({"indices": [env]} if self.model.n_envs > 1 else {}))

    def take(self, replay: Replay, collected: int) -> None:
        """Sets what the next update draws from, which has just gained so many transitions."""
        self._replay, self._collected = replay, collected

    def update(self) -> None:
        self.take_gradient_steps(range(self.begin_update()))

    def begin_update(self) -> int:
        """Prepares an update, and returns how many gradient steps it has."""
        model = self.model
        internals.update_progress_remaining(model, self.total_steps)
        steps = model.gradient_steps if model.gradient_steps >= 0 else self._collected
        has_data = model.num_timesteps > model.learning_starts and model.replay_buffer.size()
        if not (steps and has_data):
            return 0
        learning_rate = model.lr_schedule(internals.progress_remaining(model))
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate
        self.losses.restart()
        return int(steps)

    def take_gradient_steps(self, indices: range) -> None:
        """Makes these of the update's gradient steps."""
        model = self.model
        for index in indices:
            self.wake()
            internals.count_update(model)
            self._replay.sample()
            self.gradient_step(index)
            if self.priorities:
                self.priorities.update()
            self.meter.gradients_applied(model.batch_size)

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

    def is_warming_up(self) -> bool:
        return bool(self.model.num_timesteps < self._warm_up_steps)

    def random_actions(self) -> np.ndarray:
        return np.array([self.model.action_space.sample() for _ in self._now.actions])

    def run_policy(self) -> np.ndarray:
        began = perf_counter()
        self._act.run()
        self._inference.add(perf_counter() - began)
        return self._chosen


def with_noise(scaled: np.ndarray, noise: Callable[[], np.ndarray] | None) -> np.ndarray:
    """Returns actions from -1 to 1 with a draw of SB3's action noise added, if there is any."""
    return scaled if noise is None else np.clip(scaled + noise(), -1, 1)
