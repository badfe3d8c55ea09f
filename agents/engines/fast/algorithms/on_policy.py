"""What PPO and A2C share: an actor and a critic, rollouts, and generalised advantages."""

from abc import abstractmethod
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from agentctl.agents.connectors.base import batch_of_one
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.algorithms.base import FastEngine
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import batches
from agentctl.agents.engines.fast.kernels.advantages import compute_gae, explained_variance
from agentctl.agents.engines.fast.parts.actor_critic import ActorCritic, actor_layers
from agentctl.agents.engines.fast.parts.distributions import write_masks
from agentctl.agents.engines.fast.parts.stepping import EpisodeEnd
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import ALGORITHMS, MASKS


class OnPolicyEngine(FastEngine):
    """The loop of rollout and update. A subclass names its ALGOS, and implements `update`.

    The networks' `rollout` has a row for each env at each step, then the next observations.
    """

    POLICIES: ClassVar[tuple[str, ...]] = (
        "stable_baselines3.common.policies.ActorCriticPolicy",
        "stable_baselines3.common.policies.MultiInputActorCriticPolicy",
    )

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model, has_masks = self.model, ALGORITHMS[context.spec.agent.algo].uses_masks
        self.size = model.n_steps * model.n_envs
        self.networks = ActorCritic(model, self.size + model.n_envs, has_masks=has_masks)
        self.dones = np.zeros((model.n_steps, model.n_envs), bool)
        self._record_acting()
        self._record_valuing()

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return actor_layers(policy)

    @abstractmethod
    def update(self) -> None:
        """Learns from the rollout."""

    @abstractmethod
    def losses(self) -> dict[str, float]:
        """What SB3 logs about the last update."""

    def train(self, callback: LoopCallback) -> None:
        model = self.model
        while model.num_timesteps < self.total_steps:
            self.start_rollout(callback)
            self._collect(callback)
            self.pool.wake()
            self._estimate_advantages()
            self.end_rollout(callback)
            self.networks.follow_schedule(self.total_steps)
            self.update()

    def sync_to_torch(self) -> None:
        self.networks.optimizer.sync_to_torch()

    def logged(self) -> dict[str, float]:
        return self.networks.logged(self.losses())

    def note_explained_variance(self) -> None:
        rollout = self.networks.rollout
        known = rollout.values[: self.size], rollout.returns[: self.size]
        explained_variance(self.networks.explained_variance, *known)

    def discounted_value(self, row: np.ndarray) -> Any:
        """What an episode that was only cut off is paid for its last observation."""
        self._last[...] = row
        self._value_last.run()
        return self.model.gamma * self._last_value[0, 0]

    def _record_acting(self) -> None:
        networks = self.networks
        self._now = now = networks.steps(self.model.n_envs)
        self.make_stepper(now.observations, now.rewards, may_be_direct=True)
        with Program() as self._act:
            self._env_actions = networks.sample(now)
            batches.put_rows(networks.rollout.rows, now.rows, networks.start)

    def _record_valuing(self) -> None:
        model, networks, rollout = self.model, self.networks, self.networks.rollout
        advantages, returns, values, rewards = (
            column.reshape(-1, model.n_envs)
            for column in (rollout.advantages, rollout.returns, rollout.values, rollout.rewards)
        )
        with Program() as self.gae:
            compute_gae(
                advantages=advantages[:-1],
                returns=returns[:-1],
                rewards=rewards[1:],
                dones=self.dones,
                values=values[:-1],
                last_values=values[-1],
                gamma=model.gamma,
                gae_lambda=model.gae_lambda,
            )
            self.note_explained_variance()

        self._last = last = networks.steps(1).observations
        self._observe_last = self.observations.writer(last)
        with Program() as self._value_last:
            self._last_value = networks.values(last)

    def _collect(self, callback: LoopCallback) -> None:
        """Steps the envs for one rollout. Values and log-probabilities wait for larger batches."""
        model, networks = self.model, self.networks
        distribution, start, has_masks = (
            networks.distribution,
            networks.start.data,
            networks.has_masks,
        )
        act, step_envs, on_step = self._act.run, self.stepper.step, callback.on_step
        n_envs, redraw_every, inference_seconds = model.n_envs, distribution.redraw_every, 0.0
        actions, is_squashed = self._env_actions, model.policy.squash_output
        distribution.draw_noise()
        self.dones.fill(False)
        for step in range(model.n_steps):
            if redraw_every > 0 and step % redraw_every == 0:
                distribution.draw_noise()
            if has_masks:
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
        networks.rollout.rows[self.size :] = self._now.rows
        internals.set_last_episode_starts(model, self.dones[-1].copy())

    def _sampled(self) -> np.ndarray:
        """The last actions before any clipping, as SB3 shows them to a callback."""
        dtype = self.networks.distribution.dtype
        return self._now.actions.astype(dtype).reshape(self._env_actions.shape)

    def _end_episode(self, step: int, end: EpisodeEnd) -> None:
        self.dones[step, end.env] = True
        if end.is_timeout and end.last_observation is not None:
            self._observe_last(batch_of_one(end.last_observation))
            self._now.rewards[end.env] += self.discounted_value(self._last)

    def _estimate_advantages(self) -> None:
        began = perf_counter()
        self.networks.evaluate_rollout(len(self.networks.rollout))
        valued = perf_counter()
        self.meter.inference.add(valued - began)
        self.gae.run()
        self.meter.advantages.add(perf_counter() - valued)
