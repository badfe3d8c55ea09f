"""What PPO and A2C share: an actor and a critic, rollouts, and generalised advantages."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import explained_variance

from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.algorithms.base import FastEngine
from agentctl.agents.engines.fast.kernels.advantages import compute_gae
from agentctl.agents.engines.fast.kernels.distributions import distribution_for
from agentctl.agents.engines.fast.kernels.network import Inputs, Mlp, Parameters
from agentctl.agents.engines.fast.kernels.optimizers import optimizer_for
from agentctl.agents.errors import Diverged
from agentctl.agents.sb3 import internals


@dataclass(slots=True)
class Rollout:
    """A rollout with a column per step, in SB3's order: all of the first env's, then the next's."""

    inputs: np.ndarray
    actions: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


class OnPolicyEngine(FastEngine):
    """The loop of rollout and update. A subclass names its ALGOS, and implements `update`."""

    POLICY = ActorCriticPolicy

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        policy, space = model.policy, model.observation_space
        self.parameters = parameters = Parameters(policy)
        self.actor = Mlp(parameters, self.acting_layers(policy))
        self.critic = Mlp(parameters, [*policy.mlp_extractor.value_net, policy.value_net])
        self.distribution = distribution_for(model, parameters, self.actor)
        self.optimizer = optimizer_for(policy.optimizer, parameters)
        self._logged: dict[str, float] = {}

        self._one_step, self._one_env = Inputs(space, model.n_envs), Inputs(space, 1)
        self._whole_rollout = Inputs(space, model.n_envs * model.n_steps)
        self._for_env = _env_action_converter(policy)
        shape = model.n_steps, model.n_envs
        self._observations = np.zeros((*shape, *space.shape), space.dtype)
        self._rewards, self._dones = np.zeros(shape, np.float32), np.zeros(shape, bool)

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return [*policy.mlp_extractor.policy_net, policy.action_net]

    @abstractmethod
    def update(self, rollout: Rollout) -> dict[str, float]:
        """Learns from the rollout, and returns what SB3 logs about that."""

    def learn(self, callback: LoopCallback) -> None:
        model, self.meter = self.model, callback.learner
        self.start_training()
        while model.num_timesteps < self._steps:
            self.start_rollout(callback)
            rollout = self._build_rollout(self._collect(callback))
            self.end_rollout(callback)
            internals.update_progress_remaining(model, self._steps)
            self.optimizer.learning_rate = model.lr_schedule(internals.progress_remaining(model))
            # The optimizer reports NaN, and says more than NumPy's warnings would.
            with np.errstate(all="ignore"):
                self._logged, self._last_rollout = self.update(rollout), rollout

    def sync_to_torch(self) -> None:
        self.optimizer.sync_to_torch()

    def logged(self) -> dict[str, float]:
        if not self._logged:
            return {}
        rollout = self._last_rollout
        values = self._logged | {
            "learning_rate": self.optimizer.learning_rate,
            "n_updates": internals.n_updates(self.model),
            "explained_variance": explained_variance(rollout.values, rollout.returns),
        }
        if (log_std := getattr(self.model.policy, "log_std", None)) is not None:
            values["std"] = np.exp(self.parameters.of(log_std)[0]).mean()
        return {f"train/{key}": float(value) for key, value in values.items()}

    def gradient_step(self, log_prob_grads: np.ndarray, value_errors: np.ndarray) -> None:
        """One step on policy loss - ent_coef * entropy + vf_coef * mean(value_errors²)."""
        model, size = self.model, len(value_errors)
        self.actor.backward(self.distribution.backward(log_prob_grads, -model.ent_coef))
        self.critic.backward(value_errors[None] * (2 * model.vf_coef / size))
        self.optimizer.step(model.max_grad_norm)
        self.meter.gradients_applied(size)

    def _collect(self, callback: LoopCallback) -> np.ndarray:
        """Steps the envs for one rollout, and returns the actions.

        Only the actor runs here. Values and log-probabilities can wait for one large batch.
        """
        model, envs, distribution = self.model, self._envs, self.distribution
        forward, encode, for_env = self.actor.forward, self._one_step.encode, self._for_env
        observations, taken, inference = internals.last_obs(model), [], self.meter.inference
        distribution.start_rollout(model.n_steps)
        for step in range(model.n_steps):
            self._observations[step] = observations
            began = perf_counter()
            actions = distribution.sample(forward(encode(observations)), step)
            inference.add(perf_counter() - began)
            taken.append(actions)
            observations, rewards, dones, infos = envs.step(for_env(actions))
            model.num_timesteps += model.n_envs
            callback.on_step()
            if self._user_callbacks:
                self.step_user_callbacks(actions, observations, rewards, dones, infos)
            self._rewards[step], self._dones[step] = rewards, dones
            for index, info in enumerate(infos):
                if info["TimeLimit.truncated"]:
                    last = self._one_env.encode(np.asarray(info["terminal_observation"])[None])
                    self._rewards[step, index] += model.gamma * self.critic.forward(last)[0, 0]
        internals.set_last_obs(model, observations)
        internals.set_last_episode_starts(model, dones)
        return np.array(taken)

    def _build_rollout(self, actions: np.ndarray) -> Rollout:
        """The collected steps, with their values and advantages.

        The critic's last pass is then on the whole rollout, and A2C's gradient starts from it.
        """
        model, began = self.model, perf_counter()
        size = model.n_steps * model.n_envs
        next_values = self.critic.forward(self._one_step.encode(internals.last_obs(model)))
        inputs = self._whole_rollout.encode(self._observations.swapaxes(0, 1).reshape(size, -1))
        values = self.critic.forward(inputs)[0]
        valued = perf_counter()
        self.meter.inference.add(valued - began)
        advantages = compute_gae(
            self._rewards, self._dones, values, next_values[0], model.gamma, model.gae_lambda
        )
        self.meter.advantages.add(perf_counter() - valued)
        if math.isnan(np.add.reduce(advantages)):
            raise Diverged(
                f"the env's observations or rewards held NaN before step {model.num_timesteps:,}."
            )
        taken = self.distribution.encode(actions.swapaxes(0, 1).reshape(size, -1))
        return Rollout(inputs, taken, values, advantages, advantages + values)


def _env_action_converter(policy: Any) -> Callable[[np.ndarray], np.ndarray]:
    """A function from sampled actions to the env's, in a new array that the env may change."""
    space = policy.action_space
    if isinstance(space, spaces.Discrete):
        return np.ndarray.copy
    shape, low, high = (-1, *space.shape), space.low, space.high
    if policy.squash_output:
        return lambda actions: policy.unscale_action(actions.reshape(shape))
    return lambda actions: np.minimum(np.maximum(actions.reshape(shape), low), high)
