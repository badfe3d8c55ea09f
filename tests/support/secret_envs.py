"""An env and other pieces that each need a key. They check it by its hash, so this holds none."""

import hashlib
import os
import signal
from pathlib import Path

import gymnasium as gym
from fault_envs import Plain
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import FlattenExtractor

from agentctl.api import RewardConnector


def check(key):
    if "$" in key:
        raise PermissionError("got a placeholder")


class Exchange(Plain):
    """Pays by its token, so a score tells which one it was given."""

    length = 4

    def __init__(self, api_token, account=None, sort_key="price", fails=False):
        check(f"{api_token}{account}")
        self.pay, self.token, self.fails = pay_for(api_token), api_token, fails

    def begin(self):
        self.session = {"Authorization": f"Bearer {self.token}"}

    def reward(self, action):
        if self.fails:
            raise ConnectionError(f"{self.token} and {os.environ['BROKER_TOKEN']} were refused")
        return self.pay


def pay_for(token):
    return hashlib.sha256(token.encode()).digest()[0]


class Signed(gym.Wrapper):
    def __init__(self, env, password, retries=1):
        super().__init__(env)
        check(password)


class Priced(RewardConnector):
    def __init__(self, api_key: str):
        check(api_key)

    def transform(self, step):
        return step.rewards


class Posting(BaseCallback):
    """Stops the training at its 20th step, for as long as there is a file `stop`."""

    def __init__(self, url):
        super().__init__()
        check(url)

    def _on_step(self):
        if self.num_timesteps == 20 and Path("stop").exists():
            signal.raise_signal(signal.SIGINT)
        return True


class Remote(FlattenExtractor):
    def __init__(self, space, api_key):
        super().__init__(space)
        check(api_key)


class Licensed(PPO):
    def __init__(self, *args, license_key="", **kwargs):
        super().__init__(*args, **kwargs)
        self.license_key = license_key


def log_in(user, password):
    return f"session of {user} {pay_for(password)}"
