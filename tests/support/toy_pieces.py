"""Connector pieces as a user would write them."""

import time

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from agentctl.api import ActionConnector, ObservationConnector, RewardConnector


class SlowEyes(ObservationConnector):
    def step(self, step):
        time.sleep(0.002)
        return step.observations


class SlowHands(ActionConnector):
    def transform(self, actions):
        time.sleep(0.002)
        return actions


class SlowPay(RewardConnector):
    def transform(self, step):
        time.sleep(0.002)
        return step.rewards


class Tally(ObservationConnector):
    """Learns how many steps it has seen, and logs that."""

    seen = 0

    def step(self, step):
        self.seen += len(step.dones) * self.context.training
        self.context.metrics.log_value("tally/seen", self.seen, reduce="max")
        return step.observations

    def state(self):
        return {"seen": np.array(self.seen)}

    def load_state(self, state):
        self.seen = int(state["seen"])


class OwnPolicy(ActorCriticPolicy):
    pass


class OwnBuffer(RolloutBuffer):
    pass


class OwnExtractor(FlattenExtractor):
    pass
