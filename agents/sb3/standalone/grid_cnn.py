"""A small CNN for grids such as MiniGrid's 7×7 view, of which SB3's own would leave nothing.

PPO(GridCnnPolicy, ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0")))
"""

from typing import Any

from gymnasium import Space
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

_CHANNELS = (16, 32, 64)


class GridCnn(BaseFeaturesExtractor):
    """Three 2×2 convolutions and a linear layer, for a grid with its channels first."""

    def __init__(self, observation_space: Space[Any], features_dim: int = 128) -> None:
        super().__init__(observation_space, features_dim)
        shape = observation_space.shape or ()
        if len(shape) != 3 or min(shape[1:]) <= len(_CHANNELS):
            raise ValueError(f"GridCnn needs a grid of 4×4 cells or more, not {observation_space}")
        channels, height, width = shape
        self.layers = nn.Sequential()
        for count in _CHANNELS:
            self.layers.extend([nn.Conv2d(channels, count, 2), nn.ReLU()])
            channels, height, width = count, height - 1, width - 1
        last = nn.Linear(channels * height * width, features_dim)
        self.layers.extend([nn.Flatten(), last, nn.ReLU()])

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.layers(observations)
        return features


class GridCnnPolicy(ActorCriticPolicy):
    """The policy of PPO or A2C on a `GridCnn`. It does not scale the cells' small codes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        own: dict[str, Any] = {"features_extractor_class": GridCnn, "normalize_images": False}
        super().__init__(*args, **own | kwargs)
