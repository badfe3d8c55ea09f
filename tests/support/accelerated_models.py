"""Small SB3 models, and their training as a script with and without kernels."""

import gymnasium as gym
import network_cases
import numpy as np
import torch
from sb3_contrib import QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from agentctl.agents.engines.accelerated.accelerator import Accelerator
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.agents.sb3.standalone.maskable_recurrent import MaskableRecurrentPPO

ON_POLICY = {"n_steps": 8, "batch_size": 8, "n_epochs": 2}
OFF_POLICY = {"learning_starts": 8, "batch_size": 8, "buffer_size": 40}
NOISE = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))


def envs(name="CartPole-v1", count=2):
    return make_vec_env(lambda: gym.make(name, max_episode_steps=7), count, seed=0)


def bits():
    return make_vec_env(lambda: BitFlippingEnv(3, max_steps=4), seed=0)


def masked():
    return make_vec_env(lambda: InvalidActionEnvDiscrete(4, 6, 2), 2, seed=0)


def shown(*args):
    return make_vec_env(lambda: network_cases.Shown(*args), 2, seed=0)


def whole_numbers():
    return make_vec_env(lambda: network_cases.Shown(acts="whole"), 2, seed=0)


def own(name, **more):
    return {"features_extractor_class": getattr(network_cases, name), **more}


def small(kind, envs, network=(), **settings):
    policy = "MultiInput" if envs.observation_space.shape is None else "Mlp"
    policy += "LstmPolicy" if issubclass(kind, RecurrentPPO) else "Policy"
    return kind(policy, envs, seed=0, policy_kwargs={"net_arch": [8], **dict(network)}, **settings)


MODELS = {
    "ppo": lambda: small(PPO, envs(), **ON_POLICY),
    "dqn": lambda: small(
        DQN, envs(), target_update_interval=6, tau=0.5, train_freq=3, **OFF_POLICY
    ),
    "sac": lambda: small(SAC, envs("Pendulum-v1", 1), train_freq=3, **OFF_POLICY),
    "a2c": lambda: small(A2C, VecNormalize(envs("Pendulum-v1"))),
    "gsde": lambda: small(PPO, envs("Pendulum-v1"), use_sde=True, sde_sample_freq=3, **ON_POLICY),
    "stacked": lambda: small(PPO, VecFrameStack(envs(), 2), **ON_POLICY),
    "discrete": lambda: small(PPO, envs("FrozenLake-v1"), **ON_POLICY),
    "dict": lambda: small(PPO, bits(), **ON_POLICY),
    "masks": lambda: small(MaskablePPO, masked(), **ON_POLICY),
    "n_step": lambda: small(DQN, VecNormalize(envs()), n_steps=2, **OFF_POLICY),
    "her": lambda: small(DQN, bits(), replay_buffer_class=HerReplayBuffer, **OFF_POLICY),
    "td3": lambda: small(TD3, envs("Pendulum-v1"), action_noise=NOISE, **OFF_POLICY),
    "episodes": lambda: small(
        TQC,
        envs("Pendulum-v1", 1),
        train_freq=(1, "episode"),
        gradient_steps=-1,
        ent_coef=0.1,
        **OFF_POLICY,
    ),
    "cnn": lambda: small(PPO, shown("grid"), own("Pooled"), **ON_POLICY),
    "tuned": lambda: small(PPO, shown(), own("Tuned"), **ON_POLICY),
    "shared": lambda: small(
        TD3, shown("vector", "box"), own("Dropped", share_features_extractor=True), **OFF_POLICY
    ),
    "lstm": lambda: small(RecurrentPPO, envs(), {"lstm_hidden_size": 6}, **ON_POLICY),
    "masked lstm": lambda: small(
        MaskableRecurrentPPO, masked(), {"lstm_hidden_size": 6}, **ON_POLICY
    ),
    "qrdqn": lambda: small(
        QRDQN, envs(), {"n_quantiles": 5}, target_update_interval=6, **OFF_POLICY
    ),
    "crossq": lambda: small(
        CrossQ, envs("Pendulum-v1"), {"optimizer_kwargs": {"eps": 1e-4}}, **OFF_POLICY
    ),
    "whole": lambda: small(PPO, whole_numbers(), **ON_POLICY),
    "whole sac": lambda: small(SAC, whole_numbers(), **OFF_POLICY),
}


class Table(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, values, excluded, step=0):
        clocks = ("time/fps", "time/time_elapsed")
        self.rows.append({k: float(v) for k, v in values.items() if k not in clocks})


def learn(name, callback=None, *, is_fast, steps=40, before=lambda model: None):
    """Returns the trained model, and the engine's reasons to stop."""
    np.random.seed(0)
    model, reasons = MODELS[name](), []
    model.observation_space.seed(0)
    model.set_logger(Logger(None, [Table()]))
    before(model)
    with using_threads(1), Accelerator(model, "auto" if is_fast else "stock") as accelerator:
        accelerator.on_fallback = reasons.append
        model.learn(steps, callback, log_interval=1)
    return model, [*filter(None, [accelerator.choice.reason]), *reasons]


def plain(value):
    """Returns it as nested dicts of tensors, less what depends on the clock."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items() if key != "t"}
    if isinstance(value, list | tuple):
        return plain(dict(enumerate(value)))
    if isinstance(value, torch.Tensor):
        return value.detach().double()
    return torch.as_tensor(np.array(np.nan if value is None else value, float))


def state_of(model):
    buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
    arrays = {k: v for k, v in vars(buffer).items() if isinstance(v, np.ndarray) and k != "infos"}
    # A recurrent buffer keeps these from its last minibatch.
    arrays = {k: v for k, v in arrays.items() if not k.startswith("seq_")}
    counts = ["num_timesteps", "_n_updates", "_episode_num", "_current_progress_remaining"]
    return plain(
        {
            "weights": model.get_parameters(),
            "buffer": arrays | {"pos": buffer.pos, "full": buffer.full},
            "counts": [getattr(model, name) for name in counts],
            "episodes": list(model.ep_info_buffer),
            "last": model._last_obs,
            "training": model.policy.training,
        }
    )


def assert_alike(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3, equal_nan=True)
