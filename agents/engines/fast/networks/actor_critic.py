"""The networks of PPO and A2C, with the table of steps that they learn from."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import batches
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.networks.distributions import (
    categorical_choices,
    distribution_for,
)
from agentctl.agents.engines.fast.networks.lstm import Sequences
from agentctl.agents.engines.fast.networks.mixed import Mixed
from agentctl.agents.engines.fast.networks.network import Pass
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.engines.fast.networks.policy_networks import JointPass, PolicyNetworks
from agentctl.agents.engines.fast.networks.steps import Steps
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.model_classes import is_mixed

# A rollout is valued in pieces of this many rows, which stay in the processor's cache.
VALUED_ROWS = 128


class ActorCritic:
    """An SB3 model's actor, critic and optimizer on kernels. `rollout` has room for `rows`."""

    def __init__(self, model: Any, rows: int) -> None:
        self.model, policy = model, model.policy
        self.has_masks = has_masks = hasattr(policy.action_dist, "apply_masking")
        self.observations = Observations(model.observation_space)
        self._networks = networks = PolicyNetworks(policy)
        self.parameters, self.has_memory = networks.parameters, bool(networks.memory_width)
        # Whether acting does much of the critic's work anyway.
        self.shares_work = self.has_memory or networks.shares_extractor
        self._log_stds = [self.parameters.of(t)[0][:, : len(t)] for t in networks.log_stds]
        self.distribution = (
            Mixed(model, self.parameters)
            if is_mixed(policy)
            else distribution_for(model, self.parameters, has_masks=has_masks)
        )
        self.optimizer = optimizer_for(policy.optimizer, self.parameters)
        self._widths = (
            math.prod(model.action_space.shape),
            sum(categorical_choices(model.action_space, has_masks=True)) if has_masks else 0,
            self.observations.width,
            networks.memory_width,
        )
        self.rollout = self.steps(rows)
        # The row at which a program begins, of the rollout or of the order that it is read in.
        self.start = np.zeros(1, np.int64)
        self.explained_variance = np.zeros(1)
        self._record_valuing()

    def steps(self, count: int) -> Steps:
        return Steps(count, self._widths)

    def input_writer(self, count: int) -> Callable[[Any, np.ndarray], np.ndarray]:
        """Returns a function that makes rows of inputs from `count` observations and memories.

        The critic needs those for the last observation of an episode that was only cut off, which
        has no row in the rollout. Each call overwrites the rows of the one before.
        """
        steps = self.steps(count)
        observe = self.observations.writer(steps.observations)

        def write(observations: Any, memory: np.ndarray) -> np.ndarray:
            observe(observations)
            steps.memory[...] = memory
            return steps.inputs

        return write

    def forward(
        self, batch: Steps, begins: np.ndarray | None = None, *, is_training: bool = False
    ) -> JointPass:
        """Records both passes. With `begins`, a row without that flag follows the last."""
        sequences = Sequences(len(batch), begins)
        both = self._networks.both(batch.inputs, sequences, is_training=is_training)
        self._mask(both.actor, batch)
        return both

    def values(self, inputs: np.ndarray) -> np.ndarray:
        return self._networks.critic(inputs).outputs

    def sample(self, now: Steps, *, evaluates: bool = False) -> np.ndarray:
        """Fills the actions of `now`. Returns them for the envs: clipped, unless squashed.

        If it `evaluates`, it fills the values and log-probabilities too. The memory that each row
        leaves behind is in `next_memory`.
        """
        space = self.model.action_space
        is_clipped = isinstance(space, spaces.Box) and not self.model.policy.squash_output
        dtype = space.dtype if is_clipped else self.distribution.dtype
        env_actions = np.zeros((len(now), *space.shape), dtype)
        unbounded = np.full(now.actions.shape[1], np.inf)
        low, high = (
            (space.low.ravel(), space.high.ravel()) if is_clipped else (-unbounded, unbounded)
        )
        self.next_memory = zeros(*now.memory.shape)
        both = None
        if evaluates or self.has_memory:
            both = self._networks.both(now.inputs, Sequences(len(now)), self.next_memory)
        actor = both.actor if both else self._networks.actor(now.inputs)
        self._mask(actor, now)
        self.distribution.sample(now.actions, actor, self.start)
        if both and evaluates:
            self._evaluate(now, both)
        batches.clip_columns(env_actions.reshape(len(now), -1), now.actions, low, high)
        return env_actions

    def store_step(self, now: Steps) -> None:
        """Records the copy of sampled steps into the rollout, after which their memory moves on."""
        batches.put_rows(self.rollout.rows, now.rows, self.start)
        if self.has_memory:
            batches.copy(now.memory, self.next_memory)

    def evaluate_rollout(self, count: int, first: int = 0) -> None:
        """Fills in the values and log-probabilities of at least rows `first` to `count`."""
        size = min(len(self.rollout), VALUED_ROWS)
        last_start = max(count - size, 0)
        for start in (*range(first, last_start, size), last_start):
            self.start[0] = start
            self._value_piece.run()

    def follow_schedule(self, total_steps: int) -> None:
        internals.update_progress_remaining(self.model, total_steps)
        progress = internals.progress_remaining(self.model)
        self.optimizer.learning_rate = self.model.lr_schedule(progress)

    def logged(self, losses: dict[str, float]) -> dict[str, float]:
        """What SB3 logs about an update with these losses. Nothing before the first."""
        if not losses:
            return {}
        logged = losses | {
            "learning_rate": self.optimizer.learning_rate,
            "n_updates": internals.n_updates(self.model),
            "explained_variance": self.explained_variance[0],
        }
        for log_std in self._log_stds:
            logged["std"] = np.exp(log_std).mean()
        return {f"train/{key}": float(value) for key, value in logged.items()}

    def _mask(self, actor: Pass, batch: Steps) -> None:
        if self.has_masks:
            apply_masks(actor.outputs, batch.masks)

    def _evaluate(self, steps: Steps, both: JointPass) -> None:
        log_probs = self.distribution.evaluate(both.actor, steps.actions).log_probs
        batches.copy(steps.log_probs[:, None], log_probs[:, None])
        batches.copy(steps.values[:, None], both.critic.outputs)

    def _record_valuing(self) -> None:
        rollout, piece = self.rollout, self.steps(min(len(self.rollout), VALUED_ROWS))
        with Program() as self._value_piece:
            batches.gather(piece.rows, rollout.rows, np.arange(len(rollout)), self.start)
            self._evaluate(piece, self.forward(piece))
            batches.put_rows(rollout.rows, piece.rows, self.start)
