"""PPO with an LSTM, as sb3-contrib has it: a minibatch is a stretch of consecutive steps."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels.batches import gather
from agentctl.agents.engines.fast.learners.ppo import Ppo
from agentctl.agents.engines.fast.networks.policy_networks import JointPass
from agentctl.agents.engines.fast.networks.steps import Steps


class RecurrentPpo(Ppo):
    """PPO with an LSTM, as in sb3-contrib.

    Its `rows` are trajectories, each in order, and each with its first row in `first_rows`.

    A gradient flows back to the start of the episode, the trajectory or the minibatch.
    """

    ALGOS = ("recurrent_ppo",)
    POLICY = "sb3_contrib.common.recurrent.policies.RecurrentActorCriticPolicy"

    def __init__(self, model: Any, total_steps: int, capacity: int) -> None:
        super().__init__(model, total_steps, capacity)
        self._begins = zeros(capacity, 1)

    def train(self) -> None:
        self._begins[:, 0] = ~self.networks.rollout.memory.any(axis=1)
        self._begins[self.first_rows] = self._begins[self.rows[0]] = 1
        super().train()

    def shuffle(self, order: np.ndarray) -> None:
        order[...] = np.roll(order, -np.random.randint(len(order)))

    def forward(self, batch: Steps) -> JointPass:
        begins = zeros(len(batch), 1)
        gather(begins, self._begins, self.order, self.networks.start)
        return self.networks.forward(batch, begins, is_training=True)
