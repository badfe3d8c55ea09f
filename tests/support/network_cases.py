"""Features extractors as users write them, and cheap envs with their observations."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional

OBSERVATIONS = {
    "vector": spaces.Box(-1, 1, (6,)),
    "grid": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "series": spaces.Box(-1, 1, (4, 24)),
    "entities": spaces.Box(-1, 1, (8, 6)),
    "tokens": spaces.Box(0, 9, (5,), np.int64),
    "picture": spaces.Box(0, 255, (1, 36, 36), np.uint8),
    "screen": spaces.Box(0, 255, (4, 84, 84), np.uint8),
    "dict": spaces.Dict(
        camera=spaces.Box(0, 255, (36, 37, 3), np.uint8),
        mode=spaces.Discrete(3),
        speed=spaces.Box(-1, 1, (3,)),
    ),
}
ACTIONS = {
    "discrete": lambda: spaces.Discrete(3),
    "box": lambda: spaces.Box(-1, 1, (2,)),
    "whole": lambda: spaces.Box(-2, 3, (2,), np.int64),
}


class Shown(gym.Env):
    """Shows one of a few observations, and pays for the action that goes with it."""

    def __init__(self, sees="vector", acts="discrete", length=11):
        self.observation_space, self.length = OBSERVATIONS[sees], length
        self.action_space = ACTIONS[acts]()
        self.observation_space.seed(0)
        self.views = [self.observation_space.sample() for _ in range(12)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.shown = 0, int(self.np_random.integers(12))
        return self.views[self.shown], {}

    def step(self, action):
        if isinstance(self.action_space, spaces.Discrete):
            reward = float(action == self.shown % 3)
        else:
            reward = -abs(float(action[0]) - (self.shown % 3 - 1))
        self.steps, self.shown = self.steps + 1, int(self.np_random.integers(12))
        is_over = self.steps >= self.length
        return self.views[self.shown], reward, is_over and self.shown < 6, is_over, {}


def expert(observation, env):
    shown = env.unwrapped.shown % 3
    is_discrete = isinstance(env.action_space, spaces.Discrete)
    return shown if is_discrete else np.float32([shown - 1, 0])


class Layers(BaseFeaturesExtractor):
    """Some layers, flattened, and then a linear one."""

    def __init__(self, space, *layers, width=20):
        super().__init__(space, width)
        self.layers = nn.Sequential(*layers, nn.Flatten())
        with torch.no_grad():
            size = self.layers.eval()(torch.zeros(2, *space.shape)).shape[1]
        self.layers.train()
        self.linear = nn.Sequential(nn.Linear(size, width), nn.ReLU())

    def forward(self, observations):
        return self.linear(self.layers(observations))


class GridCnn(Layers):
    def __init__(self, space, width=128):
        sizes = [(space.shape[0], 16), (16, 32), (32, 64)]
        layers = [part for size in sizes for part in (nn.Conv2d(*size, 2), nn.ReLU())]
        super().__init__(space, *layers, width=width)


class SeriesCnn(Layers):
    def __init__(self, space):
        layers = nn.Conv1d(4, 16, 3), nn.ReLU(), nn.Conv1d(16, 16, 3), nn.ReLU()
        super().__init__(space, *layers, width=64)
        self.linear.insert(1, nn.LayerNorm(64))


class Pooled(Layers):
    def __init__(self, space):
        super().__init__(
            space,
            nn.Conv2d(space.shape[0], 6, 3, padding=1, bias=False),
            nn.BatchNorm2d(6),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 5, 2, padding=1),
            nn.Tanh(),
            nn.AvgPool2d(2),
        )


class Depthwise(Layers):
    def __init__(self, space):
        layers = [nn.Conv2d(4, 4, 7, padding=3, groups=4) for _ in range(3)]
        super().__init__(space, *layers, nn.AvgPool2d(12))


class Dropped(Layers):
    def __init__(self, space):
        layers = nn.Linear(space.shape[0], 18, bias=False), nn.BatchNorm1d(18), nn.Tanh()
        super().__init__(space, *layers, nn.Dropout(0.25))


class Attention(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 32)
        self.embed = nn.Linear(space.shape[1], 32)
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)

    def forward(self, observations):
        entities = functional.relu(self.embed(observations))
        attended, _ = self.attention(entities, entities, entities)
        return (entities + attended).mean(1)


class Transformer(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 12)
        self.embed = nn.Linear(space.shape[1], 12)
        self.places = nn.Parameter(torch.randn(1, space.shape[0], 12))
        self.encoder = nn.TransformerEncoderLayer(12, 3, 24, activation="gelu", batch_first=True)

    def forward(self, observations):
        is_absent = observations[:, :, 0] < -0.5
        is_absent[:, 0] = False
        entities = self.embed(observations) + self.places
        return self.encoder(entities, src_key_padding_mask=is_absent)[:, 0]


class Residual(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 24)
        self.embedding = nn.Embedding(10, 7, padding_idx=0)
        self.first = nn.Linear(7 * space.shape[0], 24)
        self.block = nn.Sequential(nn.LayerNorm(24), nn.Linear(24, 24), nn.SiLU())

    def forward(self, observations):
        hidden = self.first(self.embedding(observations.long()).flatten(1))
        return hidden + self.block(hidden)


class Recurrent(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 19)
        self.lstm = nn.LSTM(space.shape[1], 10, batch_first=True)
        self.gru = nn.GRU(space.shape[1], 9, batch_first=True)

    def forward(self, observations):
        return torch.cat([self.lstm(observations)[0][:, -1], self.gru(observations)[1][0]], dim=1)


OFFSET = 0.0


class Tuned(Layers):
    """Has numbers that a callback may change, in each place where users keep such."""

    def __init__(self, space):
        super().__init__(space, nn.Linear(space.shape[0], 9), nn.LeakyReLU(0.1))
        self.temperature, self.settings = 1.0, {"gain": 1.0}

    def forward(self, observations):
        return super().forward(observations * self.settings["gain"] + OFFSET) / self.temperature


class Frozen(Layers):
    def __init__(self, space):
        super().__init__(space, nn.Linear(space.shape[0], 9).requires_grad_(False), nn.Tanh())


class Pretrained(Layers):
    """Gives its first layers no gradient, without freezing them."""

    def __init__(self, space):
        super().__init__(space, nn.Linear(space.shape[0], 9))

    def forward(self, observations):
        return self.linear(self.layers(observations).detach())


class WithOneEncoder(Layers):
    encoder = None

    def __init__(self, space):
        WithOneEncoder.encoder = WithOneEncoder.encoder or nn.Linear(space.shape[0], 9)
        super().__init__(space, WithOneEncoder.encoder)


class Rotated(Layers):
    def __init__(self, space):
        super().__init__(space)
        self.register_buffer("rotation", torch.linalg.qr(torch.randn(2, 6, 6), mode="reduced").Q[0])

    def forward(self, observations):
        return super().forward(observations @ self.rotation)


class SharedLayers(nn.Module):
    """An `mlp_extractor` whose actor and critic have their first layer in common."""

    latent_dim_pi, latent_dim_vf = 7, 9

    def __init__(self, width):
        super().__init__()
        self.both, self.pi, self.vf = nn.Linear(width, 8), nn.Linear(8, 7), nn.Linear(8, 9)

    def forward(self, features):
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features):
        return self.pi(self.both(features).tanh()).tanh()

    def forward_critic(self, features):
        return self.vf(self.both(features).tanh()).relu()


class SharedLayersPolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = SharedLayers(self.features_dim)
