"""The base class of the fast algorithms, through which each says what it supports."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from agentctl.agents.engines.base import Engine, LoopCallback, TrainingContext
from agentctl.agents.sb3 import internals


class FastEngine(Engine, ABC):
    """One algorithm in NumPy. To add one, derive from OnPolicyEngine or OffPolicyEngine."""

    # The values of `--algo` that it trains.
    ALGOS: ClassVar[tuple[str, ...]]
    # The exact class of the SB3 policy whose arithmetic it repeats.
    POLICY: ClassVar[Any]
    # False if the policy has no way to sample actions.
    CAN_SAMPLE: ClassVar[bool] = True

    def __init__(self, context: TrainingContext) -> None:
        self.model = context.model
        self._steps, self._envs = context.spec.steps, context.envs
        self._user_callbacks = context.user_callbacks if context.user_callbacks.callbacks else None

    def start_training(self) -> None:
        internals.setup_learn(self.model, self._steps)
        if users := self._user_callbacks:
            users.init_callback(self.model)
            known = {"total_timesteps": self._steps, "tb_log_name": type(self.model).__name__}
            users.on_training_start(known, {})

    def start_rollout(self, callback: LoopCallback) -> None:
        callback.on_rollout_start()
        if self._user_callbacks:
            self._user_callbacks.on_rollout_start()

    def end_rollout(self, callback: LoopCallback) -> None:
        callback.on_rollout_end()
        if self._user_callbacks:
            self._user_callbacks.on_rollout_end()

    def step_user_callbacks(self, actions: Any, *results: Any) -> None:
        """Shows them a step, under the names of SB3's local variables. `results` are the envs'."""
        assert self._user_callbacks
        step = dict(zip(("new_obs", "rewards", "dones", "infos"), results, strict=True))
        self._user_callbacks.update_locals(step | {"actions": actions})
        self._user_callbacks.on_step()
        internals.update_info_buffer(self.model, step["infos"], step["dones"])

    @staticmethod
    @abstractmethod
    def acting_layers(policy: Any) -> list[Any]:
        """The modules from observations to actions before squashing, as `Mlp` takes them."""

    @staticmethod
    def acting_obstacle(policy: Any) -> str | None:
        """Why this algorithm can neither act with nor train the policy. See obstacles.py."""
        return None

    @staticmethod
    def training_obstacle(model: Any) -> str | None:
        """Why this algorithm cannot train the model, though it could act with its policy."""
        return None
