"""Networks and algorithms as a user would write them, which are awkward to load or to export."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor


class OnlyWhere(BaseFeaturesExtractor):
    """Ignores all other keys, and asserts a shape, as many extractors do."""

    def __init__(self, space):
        super().__init__(space, 2)
        self.norm = torch.nn.LayerNorm(2)

    def forward(self, observations):
        assert observations["where"].shape[1] == 2
        if observations["where"].isnan().any():
            raise ValueError("NaN")
        return self.norm(observations["where"])


class Branching(FlattenExtractor):
    def forward(self, observations):
        return -observations if observations.sum() > 0 else observations


class RarelyBranching(FlattenExtractor):
    def forward(self, observations):
        return -observations if observations.abs().max() > 1e6 else observations


class Counting(FlattenExtractor):
    def forward(self, observations):
        return observations.reshape(len(observations), -1)


class Exotic(FlattenExtractor):
    def forward(self, observations):
        return torch.special.zeta(observations + 3, 2)


class Contrary(ActorCriticPolicy):
    def predict(self, *args, **kwargs):
        actions, state = super().predict(*args, **kwargs)
        return -actions, state


class WithHead(PPO):
    """Adds to the policy that the constructor has built."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.policy.extra_head = torch.nn.Linear(3, 1)
