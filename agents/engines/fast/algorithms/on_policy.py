"""What PPO and A2C share: an actor and a critic, rollouts, and generalised advantages."""

import math
from abc import abstractmethod
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from agentctl.agents.connectors.base import batch_of_one
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.algorithms.base import FastEngine
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import batches
from agentctl.agents.engines.fast.kernels.advantages import compute_gae, explained_variance
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.parts.distributions import distribution_for, write_masks
from agentctl.agents.engines.fast.parts.network import Pass, build_networks
from agentctl.agents.engines.fast.parts.optimizers import optimizer_for
from agentctl.agents.engines.fast.parts.rollout import Steps
from agentctl.agents.engines.fast.parts.stepping import EpisodeEnd
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import ALGORITHMS, MASKS

# A rollout is valued in pieces of this many rows, which stay in the processor's cache.
VALUED_ROWS = 128


class OnPolicyEngine(FastEngine):
    """The loop of rollout and update. A subclass names its ALGOS, and implements `update`.

    `rollout` has a row for each env at each step, and after those the next observations.
    """

    POLICIES: ClassVar[tuple[str, ...]] = (
        "stable_baselines3.common.policies.ActorCriticPolicy",
        "stable_baselines3.common.policies.MultiInputActorCriticPolicy",
    )

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model, policy = self.model, self.model.policy
        self._has_masks = ALGORITHMS[context.spec.agent.algo].uses_masks
        self._parameters, self._actor, self._critic = build_networks(
            self.acting_layers(policy),
            [*policy.mlp_extractor.value_net, policy.value_net],
            tensors=[policy.log_std] if hasattr(policy, "log_std") else [],
        )
        self.distribution = distribution_for(model, self._parameters, has_masks=self._has_masks)
        self.optimizer = optimizer_for(policy.optimizer, self._parameters)
        mask_width = self._actor.output_size if self._has_masks else 0
        self._widths = math.prod(model.action_space.shape), mask_width, self.observations.width
        self.size = model.n_steps * model.n_envs
        self.rollout = self.steps(self.size + model.n_envs)
        # The row at which a program begins, of the rollout or of the order that it is read in.
        self.start = np.zeros(1, np.int64)
        self._dones = np.zeros((model.n_steps, model.n_envs), bool)
        self._record_acting()
        self._record_valuing()

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return [*policy.mlp_extractor.policy_net, policy.action_net]

    @abstractmethod
    def update(self) -> None:
        """Learns from the rollout."""

    @abstractmethod
    def losses(self) -> dict[str, float]:
        """What SB3 logs about the last update."""

    def steps(self, count: int) -> Steps:
        return Steps(count, self._widths)

    def forward(self, batch: Steps) -> tuple[Pass, Pass]:
        """The passes of the actor and the critic."""
        inputs = self.observations.encode(batch.observations)
        return self._forward_actor(inputs, batch), self._critic.forward(inputs)

    def train(self, callback: LoopCallback) -> None:
        model = self.model
        while model.num_timesteps < self.total_steps:
            self.start_rollout(callback)
            self._collect(callback)
            self.pool.wake()
            self._estimate_advantages()
            self.end_rollout(callback)
            internals.update_progress_remaining(model, self.total_steps)
            self.optimizer.learning_rate = model.lr_schedule(internals.progress_remaining(model))
            self.update()

    def sync_to_torch(self) -> None:
        self.optimizer.sync_to_torch()

    def logged(self) -> dict[str, float]:
        if not (losses := self.losses()):
            return {}
        logged = losses | {
            "learning_rate": self.optimizer.learning_rate,
            "n_updates": internals.n_updates(self.model),
            "explained_variance": self._explained_variance[0],
        }
        if (log_std := getattr(self.model.policy, "log_std", None)) is not None:
            logged["std"] = np.exp(self._parameters.of(log_std)[0][:, : len(log_std)]).mean()
        return {f"train/{key}": float(value) for key, value in logged.items()}

    def _forward_actor(self, inputs: np.ndarray, batch: Steps) -> Pass:
        actor: Pass = self._actor.forward(inputs)
        if self._has_masks:
            apply_masks(actor.outputs, batch.masks)
        return actor

    def _record_acting(self) -> None:
        space, now = self.model.action_space, self.steps(self.model.n_envs)
        self._now, self._is_squashed = now, self.model.policy.squash_output
        self.make_stepper(now.observations, now.rewards, may_be_direct=True)
        is_clipped = isinstance(space, spaces.Box) and not self._is_squashed
        dtype = space.dtype if is_clipped else self.distribution.dtype
        self._env_actions = np.zeros((len(now), *space.shape), dtype)
        unbounded = np.full(now.actions.shape[1], np.inf)
        low, high = (
            (space.low.ravel(), space.high.ravel()) if is_clipped else (-unbounded, unbounded)
        )
        with Program() as self._act:
            actor = self._forward_actor(self.observations.encode(now.observations), now)
            self.distribution.sample(now.actions, actor, self.start)
            batches.put_rows(self.rollout.rows, now.rows, self.start)
            batches.clip_columns(self._env_actions.reshape(len(now), -1), now.actions, low, high)

    def _record_valuing(self) -> None:
        model, rollout = self.model, self.rollout
        piece = self.steps(min(len(rollout), VALUED_ROWS))
        last_start = len(rollout) - len(piece)
        self._piece_starts = [*range(0, last_start, len(piece)), last_start]
        with Program() as self._value_piece:
            batches.gather(piece.rows, rollout.rows, np.arange(len(rollout)), self.start)
            actor, critic = self.forward(piece)
            log_probs = self.distribution.evaluate(actor, piece.actions).log_probs
            batches.copy(piece.log_probs[:, None], log_probs[:, None])
            batches.copy(piece.values[:, None], critic.outputs)
            batches.put_rows(rollout.rows, piece.rows, self.start)

        advantages, returns, values, rewards = (
            column.reshape(-1, model.n_envs)
            for column in (rollout.advantages, rollout.returns, rollout.values, rollout.rewards)
        )
        self._explained_variance = np.zeros(1)
        with Program() as self._gae:
            compute_gae(
                advantages=advantages[:-1],
                returns=returns[:-1],
                rewards=rewards[1:],
                dones=self._dones,
                values=values[:-1],
                last_values=values[-1],
                gamma=model.gamma,
                gae_lambda=model.gae_lambda,
            )
            known = rollout.values[: self.size], rollout.returns[: self.size]
            explained_variance(self._explained_variance, *known)

        last = self.steps(1).observations
        self._observe_last = self.observations.writer(last)
        with Program() as self._value_last:
            self._last_value = self._critic.forward(self.observations.encode(last)).outputs

    def _collect(self, callback: LoopCallback) -> None:
        """Steps the envs for one rollout. Values and log-probabilities wait for larger batches."""
        model, distribution, start = self.model, self.distribution, self.start.data
        act, step_envs, on_step = self._act.run, self.stepper.step, callback.on_step
        n_envs, redraw_every, inference_seconds = model.n_envs, distribution.redraw_every, 0.0
        actions, is_squashed = self._env_actions, self._is_squashed
        distribution.draw_noise()
        self._dones.fill(False)
        for step in range(model.n_steps):
            if redraw_every > 0 and step % redraw_every == 0:
                distribution.draw_noise()
            if self._has_masks:
                write_masks(self._now.masks, self.envs.env_method(MASKS))
            start[0], began = step * n_envs, perf_counter()
            act()
            inference_seconds += perf_counter() - began
            ends = step_envs(model.policy.unscale_action(actions) if is_squashed else actions)
            model.num_timesteps += n_envs
            on_step()
            if self.user_callbacks:
                ends = self.step_user_callbacks(self._sampled())
            for end in ends:
                self._end_episode(step, end)
        self.meter.inference.add(inference_seconds, model.n_steps)
        self.rollout.rows[self.size :] = self._now.rows
        internals.set_last_episode_starts(model, self._dones[-1].copy())

    def _sampled(self) -> np.ndarray:
        """The last actions before any clipping, as SB3 shows them to a callback."""
        return self._now.actions.astype(self.distribution.dtype).reshape(self._env_actions.shape)

    def _end_episode(self, step: int, end: EpisodeEnd) -> None:
        """An episode that was only cut off is paid the value of its last observation."""
        self._dones[step, end.env] = True
        if end.is_timeout and end.last_observation is not None:
            self._observe_last(batch_of_one(end.last_observation))
            self._value_last.run()
            self._now.rewards[end.env] += self.model.gamma * self._last_value[0, 0]

    def _estimate_advantages(self) -> None:
        began = perf_counter()
        for start in self._piece_starts:
            self.start[0] = start
            self._value_piece.run()
        valued = perf_counter()
        self.meter.inference.add(valued - began)
        self._gae.run()
        self.meter.advantages.add(perf_counter() - valued)
