"""Connectors, a callback and a network with habits of their own."""

from typing import ClassVar

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import FlattenExtractor

from agentctl.api import ActionConnector, ObservationConnector, RewardConnector


class HalveObservations(ObservationConnector):
    def __init__(self, in_place: bool = False):
        self.in_place, self._outputs = in_place, {}

    def transform(self, observations):
        if not self.in_place:
            return observations / 2
        observations /= 2
        output = self._outputs.setdefault(len(observations), np.empty_like(observations))
        output[:] = observations
        return output


class FlipActions(ActionConnector):
    def __init__(self, in_place: bool = False):
        self.in_place = in_place

    def transform(self, actions):
        return np.subtract(2, actions, out=actions if self.in_place else None)


class HalveRewards(RewardConnector):
    def __init__(self, in_place: bool = False):
        self.in_place = in_place

    def transform(self, step):
        return np.divide(step.rewards, 2, out=step.rewards if self.in_place else None)


class KeepInfos(BaseCallback):
    kept: ClassVar[list] = []

    def _on_step(self):
        self.kept.append(self.locals["infos"][0])
        return True


class MissingAsZero(FlattenExtractor):
    def forward(self, observations):
        return super().forward(observations.nan_to_num())
