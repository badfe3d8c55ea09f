"""The networks of PPO and A2C, with the table of steps that they learn from."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import batches
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.networks.distributions import distribution_for
from agentctl.agents.engines.fast.networks.network import Pass, build_networks
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.engines.fast.networks.steps import Steps
from agentctl.agents.sb3 import internals

# A rollout is valued in pieces of this many rows, which stay in the processor's cache.
VALUED_ROWS = 128


def actor_layers(policy: Any) -> list[Any]:
    return [*policy.mlp_extractor.policy_net, policy.action_net]


class ActorCritic:
    """An SB3 model's actor, critic and optimizer on kernels. `rollout` has room for `rows`."""

    def __init__(self, model: Any, rows: int, *, has_masks: bool) -> None:
        self.model, self.has_masks, policy = model, has_masks, model.policy
        self.observations = Observations(model.observation_space)
        tensors = [policy.log_std] if hasattr(policy, "log_std") else []
        self.parameters, self._actor, self._critic = build_networks(
            actor_layers(policy),
            [*policy.mlp_extractor.value_net, policy.value_net],
            tensors=tensors,
        )
        self._log_stds = [self.parameters.of(each)[0][:, : len(each)] for each in tensors]
        self.distribution = distribution_for(model, self.parameters, has_masks=has_masks)
        self.optimizer = optimizer_for(policy.optimizer, self.parameters)
        mask_width = self._actor.output_size if has_masks else 0
        self._widths = math.prod(model.action_space.shape), mask_width, self.observations.width
        self.rollout = self.steps(rows)
        # The row at which a program begins, of the rollout or of the order that it is read in.
        self.start = np.zeros(1, np.int64)
        self.explained_variance = np.zeros(1)
        self._record_valuing()

    def steps(self, count: int) -> Steps:
        return Steps(count, self._widths)

    def forward(self, batch: Steps) -> tuple[Pass, Pass]:
        """The passes of the actor and the critic."""
        inputs = self.observations.encode(batch.observations)
        return self._forward_actor(inputs, batch), self._critic.forward(inputs)

    def values(self, observations: np.ndarray) -> np.ndarray:
        outputs: np.ndarray = self._critic.forward(self.observations.encode(observations)).outputs
        return outputs

    def sample(self, now: Steps, *, evaluates: bool = False) -> np.ndarray:
        """Fills the actions of `now`. Returns them for the envs: clipped, unless squashed.

        If it `evaluates`, it fills the values and log-probabilities too.
        """
        space = self.model.action_space
        is_clipped = isinstance(space, spaces.Box) and not self.model.policy.squash_output
        dtype = space.dtype if is_clipped else self.distribution.dtype
        env_actions = np.zeros((len(now), *space.shape), dtype)
        unbounded = np.full(now.actions.shape[1], np.inf)
        low, high = (
            (space.low.ravel(), space.high.ravel()) if is_clipped else (-unbounded, unbounded)
        )
        actor = self._forward_actor(inputs := self.observations.encode(now.observations), now)
        self.distribution.sample(now.actions, actor, self.start)
        if evaluates:
            self._evaluate(now, actor, self._critic.forward(inputs))
        batches.clip_columns(env_actions.reshape(len(now), -1), now.actions, low, high)
        return env_actions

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

    def _forward_actor(self, inputs: np.ndarray, batch: Steps) -> Pass:
        actor: Pass = self._actor.forward(inputs)
        if self.has_masks:
            apply_masks(actor.outputs, batch.masks)
        return actor

    def _evaluate(self, steps: Steps, actor: Pass, critic: Pass) -> None:
        log_probs = self.distribution.evaluate(actor, steps.actions).log_probs
        batches.copy(steps.log_probs[:, None], log_probs[:, None])
        batches.copy(steps.values[:, None], critic.outputs)

    def _record_valuing(self) -> None:
        rollout, piece = self.rollout, self.steps(min(len(self.rollout), VALUED_ROWS))
        with Program() as self._value_piece:
            batches.gather(piece.rows, rollout.rows, np.arange(len(rollout)), self.start)
            self._evaluate(piece, *self.forward(piece))
            batches.put_rows(rollout.rows, piece.rows, self.start)
