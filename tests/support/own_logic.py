"""Functions and an algorithm, as a user would write them."""

import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback


def halving(progress_remaining):
    return 0.01 * 0.5 ** (1 - progress_remaining)


def constant(rate, *, scale=1):
    return lambda progress_remaining: rate * scale


def only_left(env):
    return np.array([True, False])


def double(reward):
    return 2 * reward


class DecayingPPO(PPO):
    """Shrinks the policy after each update, by a factor that it goes on learning."""

    def __init__(self, *args, decay: float = 0.5, **kwargs):
        self.decay, self.memory = decay, torch.nn.Linear(1, 1)
        torch.nn.init.ones_(self.memory.bias)
        torch.nn.init.ones_(self.memory.weight)
        super().__init__(*args, **kwargs)

    def train(self):
        super().train()
        with torch.no_grad():
            self.memory.bias *= self.decay
            self.policy.action_net.weight *= self.memory.bias

    def _get_torch_save_params(self):
        modules, tensors = super()._get_torch_save_params()
        return [*modules, "memory"], tensors


class CountingDQN(DQN):
    updates = 0

    def train(self, *args, **kwargs):
        self.updates += 1
        super().train(*args, **kwargs)


class Quiet(BaseCallback):
    def _on_step(self):
        return True
