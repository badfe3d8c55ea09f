"""DQN with double Q-learning (van Hasselt et al., 2016) and dueling networks (Wang et al., 2016).

DoubleDQN("MlpPolicy", env, double_q=True, policy_kwargs={"dueling": True})
"""

from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import Tensor, nn
from torch.nn import functional


class DuelingLayers(nn.Module):
    """Turns features into Q-values, as a state's value plus each action's centred advantage.

    The two streams share all hidden layers but the last, of which each has its own.
    """

    def __init__(
        self, n_features: int, n_actions: int, net_arch: list[int], activation: type[nn.Module]
    ) -> None:
        super().__init__()
        shared, own = net_arch[:-1], net_arch[-1:]
        width = shared[-1] if shared else n_features
        self.shared = nn.Sequential(*create_mlp(n_features, 0, shared, activation))
        self.value = nn.Sequential(*create_mlp(width, 1, own, activation))
        self.advantages = nn.Sequential(*create_mlp(width, n_actions, own, activation))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.shared(features)
        value: Tensor = self.value(hidden)
        advantages: Tensor = self.advantages(hidden)
        return value + (advantages - advantages.mean(dim=1, keepdim=True))


class DuelingPolicy(DQNPolicy):
    """DQN's MlpPolicy, whose networks end in `DuelingLayers` if `dueling` is set."""

    def __init__(self, *args: Any, dueling: bool = False, **kwargs: Any) -> None:
        self.dueling = dueling
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> QNetwork:
        network: Any = super().make_q_net()
        if self.dueling:
            network.q_net = DuelingLayers(
                network.features_dim, int(network.action_space.n), self.net_arch, self.activation_fn
            )
        made: QNetwork = network.to(self.device)
        return made

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"dueling": self.dueling}


class DuelingCnnPolicy(DuelingPolicy, CnnPolicy):
    """The dueling policy for images."""


class DuelingMultiInputPolicy(DuelingPolicy, MultiInputPolicy):
    """The dueling policy for Dict observations."""


class DoubleDQN(DQN):
    """DQN whose online network picks the next action for the target network, if `double_q`."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": DuelingPolicy,
        "CnnPolicy": DuelingCnnPolicy,
        "MultiInputPolicy": DuelingMultiInputPolicy,
    }

    def __init__(self, *args: Any, double_q: bool = False, **kwargs: Any) -> None:
        self.double_q = double_q
        super().__init__(*args, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if not self.double_q:
            super().train(gradient_steps, batch_size)
            return
        self._update_learning_rate(self.policy.optimizer)
        losses = [self._learn_from_a_batch(batch_size) for _ in range(gradient_steps)]
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))

    def _learn_from_a_batch(self, batch_size: int) -> float:
        assert self.replay_buffer is not None
        batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        # It picks as it does in the env: without dropout, and leaving batch norm's statistics be.
        self.policy.set_training_mode(False)
        with torch.no_grad():
            picks = self.q_net(batch.next_observations).argmax(dim=1, keepdim=True)
            next_values = self.q_net_target(batch.next_observations).gather(1, picks)
            discounts = self.gamma if batch.discounts is None else batch.discounts
            targets = batch.rewards + (1 - batch.dones) * discounts * next_values
        self.policy.set_training_mode(True)
        values = self.q_net(batch.observations).gather(1, batch.actions.long())
        loss = functional.smooth_l1_loss(values, targets)
        self.policy.optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        return loss.item()
