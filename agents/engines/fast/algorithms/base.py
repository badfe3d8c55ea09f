"""The base class of the fast algorithms, through which each says what it supports."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from typing import Any, ClassVar, Self

import numpy as np

from agentctl.agents.engines.base import Engine, LoopCallback, TrainingContext
from agentctl.agents.engines.fast.compiler.threads import ThreadPool, sharing_work
from agentctl.agents.engines.fast.parts.initial_weights import reinitialize
from agentctl.agents.engines.fast.parts.observations import Observations
from agentctl.agents.engines.fast.parts.stepping import (
    DirectStepper,
    EpisodeEnd,
    Stepper,
    VecEnvStepper,
    can_step_directly,
)
from agentctl.agents.sb3 import internals


class FastEngine(Engine, ABC):
    """One algorithm on kernels. To add one, derive from OnPolicyEngine or OffPolicyEngine.

    Its constructor records its programs, and so compiles the kernels that it needs.
    """

    # The values of `--algo` that it trains.
    ALGOS: ClassVar[tuple[str, ...]]
    # The paths of the exact classes of the SB3 policies whose arithmetic it repeats.
    POLICIES: ClassVar[tuple[str, ...]]
    # False if the policy has no way to sample actions.
    CAN_SAMPLE: ClassVar[bool] = True
    pool: ThreadPool

    def __init__(self, context: TrainingContext) -> None:
        self.model = context.model
        self.total_steps, self.envs = context.spec.steps, context.envs
        self.user_callbacks = context.user_callbacks if context.user_callbacks.callbacks else None
        self.observations = Observations(self.model.observation_space)

    @classmethod
    def build(cls, context: TrainingContext, threads: int) -> Self:
        if not context.spec.model_input:
            reinitialize(context.model)
        with sharing_work(pool := ThreadPool(threads)):
            engine = cls(context)
        engine.pool = pool
        return engine

    @staticmethod
    @abstractmethod
    def acting_layers(policy: Any) -> list[Any]:
        """The modules from observations to actions before squashing, as Parameters takes them."""

    @staticmethod
    def training_obstacle(model: Any) -> str | None:
        """Why this algorithm cannot train the model. See obstacles.py."""
        return None

    @abstractmethod
    def train(self, callback: LoopCallback) -> None:
        """The loop of rollouts and updates."""

    def learn(
        self, callback: LoopCallback, train: Callable[[LoopCallback], None] | None = None
    ) -> None:
        """`train` is a loop to run in place of the algorithm's own."""
        self.meter = callback.learner
        internals.setup_learn(self.model, self.total_steps)
        if users := self.user_callbacks:
            users.init_callback(self.model)
            known = {"total_timesteps": self.total_steps, "tb_log_name": type(self.model).__name__}
            users.on_training_start(known, {})
        with closing(self.pool):
            self.pool.start()
            (train or self.train)(callback)

    def make_stepper(self, rows: np.ndarray, rewards: np.ndarray, *, may_be_direct: bool) -> None:
        is_direct = may_be_direct and not self.user_callbacks and can_step_directly(self.envs)
        kind = DirectStepper if is_direct else VecEnvStepper
        self.stepper: Stepper = kind(self.envs, self.model, rows, rewards)

    def start_rollout(self, callback: LoopCallback) -> None:
        callback.on_rollout_start()
        if self.user_callbacks:
            self.user_callbacks.on_rollout_start()
        self.stepper.start_rollout()

    def end_rollout(self, callback: LoopCallback) -> None:
        self.stepper.end_rollout()
        callback.on_rollout_end()
        if self.user_callbacks:
            self.user_callbacks.on_rollout_end()

    def step_user_callbacks(self, actions: np.ndarray) -> list[EpisodeEnd]:
        """Shows them the last step as SB3's local variables. They may edit what the envs gave."""
        assert self.user_callbacks and isinstance(self.stepper, VecEnvStepper)
        # An edit of these would be lost, where SB3 would learn from it.
        actions.flags.writeable = False
        names = "new_obs", "rewards", "dones", "infos"
        step: dict[str, Any] = dict(zip(names, self.stepper.results, strict=True))
        self.user_callbacks.update_locals(step | {"actions": actions})
        self.user_callbacks.on_step()
        internals.update_info_buffer(self.model, step["infos"], step["dones"])
        return self.stepper.read_results()
