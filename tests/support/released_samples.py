"""The configs, code and commands of the projects that `released.py` writes."""

CONFIG = """\
[store]
path = "store"

[train]
preset = "none"
steps = 64
seed = 0
set = { "policy_kwargs.net_arch" = [4] }

[eval]
episodes = 2

[env."CartPole-v1".ppo]
connectors = ["normalize", "scale_reward"]
eval_every = 32
set = { n_steps = 32, batch_size = 32, learning_rate = "lin_3e-4" }

[env."CartPole-v1".dqn]
steps = 128
set = { learning_starts = 16, buffer_size = 200 }

[sweep.rates]
env = "CartPole-v1"
seeds = 1
jobs = 1
eval_every = 0
grid = { gamma = [0.9, 0.99] }
"""
FEATURES_CONFIG = """\
[store]
path = "store"

[train]
steps = 64
seed = 0
eval_every = 0
eval_episodes = 2
"""
OWN_CODE = '''\
"""A user's own env and connector."""

import time

import gymnasium as gym
import numpy as np

from agentctl import api


class Paid(gym.Env):
    """Pays `pay` for each of 8 steps, slowly enough for a trial to be pruned in time."""

    observation_space = gym.spaces.Box(0, 8, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.0005)
        self.steps += 1
        return np.full(1, self.steps, np.float32), self.pay, self.steps == 8, False, {}


class Shift(api.ObservationConnector):
    """Moves observations by the number of steps that it was trained on, and logs that."""

    seen = 0

    def __init__(self, rate: float = 1.0):
        self.rate = rate

    def transform(self, observations):
        return observations + self.rate * self.seen

    def step(self, step):
        self.seen += len(step.dones) * self.context.training
        log = self.context.metrics.log_value
        for name in ("mean", "min", "max", "sum", "lifetime_sum", "ema", "percentiles"):
            log(("shift", name), self.seen, reduce=name)
        log("shift/window", self.seen, window=100)
        return super().step(step)

    def state(self):
        return {"seen": np.array(self.seen)}

    def load_state(self, state):
        self.seen = int(state["seen"])
'''
OWN_WORK = """\
import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback


class Walk(gym.Env):
    observation_space = gym.spaces.Box(-20, 20, (1,))
    action_space = gym.spaces.Discrete(2)
    level = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = int(self.np_random.integers(3)), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.steps = self.place + 2 * int(action) - 1, self.steps + 1
        info = {"is_success": self.place > 0, "place": self.place}
        with open("pay.txt") as pay:
            return np.float32([self.place]), float(pay.read()), self.steps == 7, False, info


class Levels(BaseCallback):
    def _on_step(self):
        self.training_env.set_attr("level", self.n_calls // 10)
        self.logger.record("calls", self.n_calls)
        return True


def rate(progress_remaining):
    return 1e-3 * progress_remaining
"""
TINY = "--preset none --set policy_kwargs.net_arch=[4]"
TINY_PPO = f"{TINY} --set n_steps=32 --set batch_size=32 --set n_epochs=1"
# The finished trainings of `features.tar.xz` whose commands can be given again.
TRAININGS = {
    "table": "train sb3 agentctl/TableSummary-v0 --env-arg table=penguins.csv --env-arg steps=4"
    " --env-arg columns=[bill_length_mm,body_mass_g] --n-envs 1 --set n_steps=32"
    " --set batch_size=32 --set policy_kwargs.width=4",
    "connector": f"train sb3 CartPole-v1 {TINY_PPO} --connector own_code.Shift(0.01)",
}
NEW_KINDS_CONFIG = f"""{FEATURES_CONFIG}preset = "none"

[train.ppo]
set = {{ n_steps = 32, batch_size = 32, n_epochs = 1, "policy_kwargs.net_arch" = [4] }}

[train.dqn]
set = {{ learning_starts = 16, buffer_size = 200, "policy_kwargs.net_arch" = [4] }}

[train.marwil]
steps = 64
set = {{ batch_size = 8, "policy_kwargs.net_arch" = [4] }}

[env."CartPole-v1".dqn]
replay = "prioritized(alpha=0.5)"

[env."own_code:Walk"]
n_envs = 2
connectors = ["normalize"]
overlap = true
env_timeout = "1m"
"""
# The trainings of 0.2.0. Each is there under its name, and as NAME-stopped, cut off halfway.
NEW_KINDS = {
    "self-play": "train sb3 classic/tictactoe-v3 --algo dqn --past-opponents 0.5",
    "challenger": "train sb3 classic/tictactoe-v3 --algo dqn --opponent self-play",
    "teams": "train sb3 mpe2:mpe/simple_adversary-v3 --policy-map separate --connector normalize",
    "prioritized": "train sb3 CartPole-v1 --algo dqn",
    "clone": "train offline demos --algo marwil",
    "runners": "train sb3 own_code:Walk --steps 192 --env-runners 2",
}
SHOP = """\
import gymnasium as gym
import numpy as np

DAYS = {"played": 0}


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 100, (1,), np.int64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, api_key=""):
        self.api_key, self.price = api_key, float(np.loadtxt("price.txt"))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        DAYS["played"] += 1
        self.day, self.steps = DAYS["played"] % 100, 0
        return np.array([self.day]), {}

    def step(self, action):
        self.steps += 1
        return np.array([self.day]), self.price * self.day, self.steps == 7, False, {}
"""
# The trainings of 0.3.0, kept as those of 0.2.0 are.
COMBINED_KINDS = {
    "shop": "train sb3 own_code:Shop --env-arg api_key=made-up-8f3a61c0 --connector normalize",
    "batch": "train sb3 CartPole-v1 --algo ppo --vectorized --n-envs 2 --steps 192",
    "lagging": "train sb3 CartPole-v1 --algo dqn --overlap --set n_steps=3",
    "game": "train sb3 classic/tictactoe-v3 --algo dqn --replay prioritized",
}
STORE = (
    SHOP
    + """

class Mixed(Shop):
    action_space = gym.spaces.Dict({"on": Shop.action_space, "price": gym.spaces.Box(0, 500, (1,))})


class Masked(Shop):
    def action_masks(self):
        return np.array([True, self.steps % 2])


class Picture(Shop):
    observation_space = gym.spaces.Box(0, 255, (3, 7, 7), np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.full((3, 7, 7), super().reset(seed=seed)[0], np.uint8), {}

    def step(self, action):
        day, *rest = super().step(action)
        return np.full((3, 7, 7), day, np.uint8), *rest


def rule(observation):
    return 1
"""
)
SCRIPT = """\
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0, policy_kwargs={"net_arch": [4]})
evaluate_policy(model.learn(64), model.get_env(), n_eval_episodes=2)
"""
# `agentctl run` needs a process of its own.
AS_EXAMPLE = """
import socket, sys
from agentctl.cli.main import main
socket.gethostname = lambda: "example"
words, sys.argv = sys.argv[1:], ["agentctl"]
main(words)()
"""
SMALL_REPLAY = f"{TINY} --set learning_starts=16 --set batch_size=8 --set buffer_size=200"
# More trainings of 0.3.0: other networks, classes that SB3 lacks, and envs to be judged on.
OWN_MODELS = {
    "mixed": "train sb3 own_code:Mixed",
    "memory": f"train sb3 own_code:Masked --algo recurrent_ppo {TINY_PPO}"
    " --set policy_kwargs.lstm_hidden_size=4",
    "picture": "train sb3 own_code:Picture"
    " --policy agentctl.agents.sb3.standalone.grid_cnn.GridCnnPolicy"
    " --set policy_kwargs.features_extractor_kwargs.features_dim=4",
    "double": "train sb3 CartPole-v1 --algo dqn --set double_q=True"
    " --set policy_kwargs.dueling=True",
    "quantiles": f"train sb3 CartPole-v1 --algo qrdqn {SMALL_REPLAY}"
    " --set policy_kwargs.n_quantiles=3",
    "judged": "train sb3 Pendulum-v1 --env-arg max_episode_steps=8 --eval-env-arg g=5.0"
    " --test-env-arg g=2.0 --eval-every 32",
}
