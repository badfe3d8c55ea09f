"""Envs and trainings with one known mistake each, on which the checks were developed."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tank(gym.Env):
    """A valve has to hold a tank half full, against a demand that differs between episodes."""

    observation_space = spaces.Box(-2, 2, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.demand = self.np_random.uniform(-0.6, 0.6, 2)
        return np.array([self.level, self.demand], np.float32), {}

    def step(self, action):
        self.level = float(np.clip(self.level + 0.1 * (action[0] - self.demand), -2, 2))
        return np.array([self.level, self.demand], np.float32), -(self.level**2), False, False, {}


class Shop(gym.Env):
    """Orders of up to four pieces have to meet a demand that follows a forecast."""

    observation_space = spaces.Dict(
        {name: spaces.Box(0, 2, (1,), np.float32) for name in ("forecast", "stock")}
    )
    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 0
        return self._next_day(), {}

    def step(self, action):
        self.stock = min(self.stock + int(action), 8)
        sold = min(self.stock, self.forecast + self.np_random.integers(2))
        self.stock -= sold
        return self._next_day(), float(sold - 0.4 * action - 0.3 * self.stock), False, False, {}

    def _next_day(self):
        self.forecast = self.np_random.integers(4)
        values = {"forecast": self.forecast, "stock": self.stock}
        return {name: np.array([value / 4], np.float32) for name, value in values.items()}


class Market(gym.Env):
    """Bets on `days` days of noise, which a policy can learn by heart and cannot predict."""

    observation_space = spaces.Box(-6, 6, (8,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, year=0, days=60):
        self.rows = np.random.default_rng(year).normal(size=(days + 1, 9)).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.rows[0, :8].copy(), {}

    def step(self, action):
        reward = float(self.rows[self.day, 8] * (2 * action - 1))
        self.day += 1
        return self.rows[self.day, :8].copy(), reward, False, self.day == len(self.rows) - 1, {}


class Savings(gym.Env):
    """A coin that is saved pays three at the end, and one that is spent pays half at once."""

    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, days=30, spending=0.5):
        self.days, self.spending = days, spending

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.saved = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.day, self.saved = self.day + 1, self.saved + int(action)
        is_over = self.day == self.days
        reward = self.spending * (1 - action) + 3.0 * self.saved * is_over
        return np.float32([self.day, self.saved]) / self.days, float(reward), is_over, False, {}


BASES = {
    "cart": (lambda: gym.make("CartPole-v1").unwrapped, 200),
    "pendulum": (lambda: gym.make("Pendulum-v1").unwrapped, 200),
    "acrobot": (lambda: gym.make("Acrobot-v1").unwrapped, 500),
    "tank": (Tank, 100),
    "shop": (Shop, 50),
}


def _each(function, value):
    if isinstance(value, dict | spaces.Dict):
        return type(value)({key: function(part) for key, part in value.items()})
    return function(value)


class Planted(gym.Env):
    """One of BASES with a mistake, whose `size` means something else for each kind."""

    def __init__(self, base, mistake="", size=1.0):
        make, self.limit = BASES[base]
        self.env, self.mistake, self.size = make(), mistake, size
        self.observation_space, self.action_space = (
            self.env.observation_space,
            self.env.action_space,
        )
        if mistake in ("scaled", "shifted", "nan_observation"):
            unbounded = lambda box: spaces.Box(-np.inf, np.inf, box.shape)  # noqa: E731
            self.observation_space = _each(unbounded, self.observation_space)
        if mistake == "narrow":
            narrow = lambda box: spaces.Box(-size, size, box.shape)  # noqa: E731
            self.observation_space = _each(narrow, self.observation_space)
        if mistake == "actions":
            self.action_space = spaces.Box(*size, self.action_space.shape)

    def reset(self, *, seed=None, options=None):
        seeds = {"unseeded": np.random.default_rng().integers(2**30), "fixed_seed": 42}
        self.first, info = self.env.reset(seed=int(seeds.get(self.mistake, 0)) or seed)
        self.np_random, self.steps = self.env.np_random, 0
        return self._seen(self.first), info

    def step(self, action):
        mistake, size, own = self.mistake, self.size, self.env.action_space
        if mistake == "actions":
            action = own.low + (action - size[0]) / (size[1] - size[0]) * (own.high - own.low)
        if mistake == "deaf":
            action = np.zeros(own.shape, own.dtype)[()]
        observation, reward, terminated, _, info = self.env.step(action)
        self.steps += 1
        is_late = self.steps >= self.limit
        reward = {
            "rewards": lambda: reward * size,
            "flat": lambda: size,
            "nan_reward": lambda: np.nan if self.steps == size else reward,
            "lazy": lambda: reward - size * float(np.abs(action).sum()),
            "global_noise": lambda: reward + np.random.normal(),
        }.get(mistake, lambda: reward)()
        if mistake == "escape":
            terminated, reward = bool(np.abs(action).max() >= size), -1 + min(reward, 0)
        terminated = is_late if mistake == "terminal" else terminated and mistake != "endless"
        terminated = terminated or (is_late and mistake == "late_terminal")
        truncated = is_late and mistake not in ("terminal", "late_terminal", "endless")
        return self._seen(observation), reward, terminated, truncated, info

    def _seen(self, observation):
        change = {
            "scaled": lambda values: values * self.size,
            "shifted": lambda values: values + self.size,
            "nan_observation": lambda values: values * (np.nan if self.steps == self.size else 1),
            "float64": lambda values: values.astype(np.float64),
        }.get(self.mistake, np.copy)
        return _each(change, self.first if self.mistake == "frozen" else observation)


def planted(base, mistake="", size=1.0, **settings):
    arguments = {"base": base, "mistake": mistake, "size": size}
    return {"env": "mistakes:Planted", "env_args": arguments, "steps": 40_000, **settings}


# Each is a code that `check ENV` should give, and the arguments of `api.check`.
ENV_CASES = [
    ("observation_scale", planted("cart", "scaled", 2000)),
    ("observation_scale", planted("tank", "shifted", 300)),
    ("observation_scale", planted("shop", "scaled", 0.001)),
    ("action_scale", planted("tank", "actions", (0, 500))),
    ("action_scale", planted("tank", "actions", (18, 26))),
    (
        "action_scale",
        planted("pendulum", "actions", (-200, 200), steps=100_000, set={"gamma": 0.9}),
    ),
    ("reward_scale", planted("cart", "rewards", 1e5)),
    ("reward_scale", planted("tank", "rewards", 1e6)),
    ("reward_scale", planted("shop", "rewards", 1e-5)),
    ("outside_space", planted("pendulum", "narrow", 1)),
    ("outside_space", planted("shop", "narrow", 1.5)),
    ("outside_space", planted("cart", "float64")),
    ("not_finite", planted("cart", "nan_observation", 30)),
    ("not_finite", planted("tank", "nan_reward", 100)),
    ("not_finite", planted("shop", "nan_observation", 0)),
    *(
        ("time_limit_as_terminal", planted(base, "terminal"))
        for base in ("pendulum", "tank", "shop")
    ),
    *(("never_ends", planted(base, "endless")) for base in ("pendulum", "tank", "shop")),
    ("seed_ignored", planted("cart", "unseeded")),
    ("seed_ignored", planted("tank", "fixed_seed")),
    ("seed_ignored", planted("shop", "global_noise")),
    *(("actions_ignored", planted(base, "deaf")) for base in ("cart", "pendulum", "shop")),
    *(("observation_frozen", planted(base, "frozen")) for base in ("cart", "tank", "shop")),
    ("reward_constant", planted("cart", "flat", 0)),
    ("reward_constant", planted("pendulum", "flat", -1)),
    ("reward_constant", planted("shop", "flat", 1)),
]
# Each is a code that `check --from RUN` should give, and the arguments of `api.train`.
RUN_CASES = [
    ("no_better_than_random", planted("acrobot", set={"learning_rate": 0.0})),
    ("no_better_than_random", planted("tank", "frozen", set={"learning_rate": 1e-8, "gamma": 0})),
    ("no_better_than_random", planted("pendulum", algo="a2c")),
    ("no_better_than_constant", planted("tank", "lazy", 100)),
    ("no_better_than_constant", planted("shop", "lazy", 2)),
    ("no_better_than_constant", {"env": "mistakes:Savings", "steps": 40_000}),
    ("policy_collapsed", planted("cart", set={"ent_coef": -1.0})),
    ("policy_collapsed", planted("tank", set={"policy_kwargs.log_std_init": -7})),
    ("policy_collapsed", planted("shop", set={"ent_coef": -2.0})),
    ("updates_too_small", planted("cart", set={"learning_rate": 1e-7})),
    ("updates_too_small", planted("tank", set={"clip_range": 1e-4})),
    ("updates_too_small", planted("tank", algo="sac", steps=6_000, set={"learning_rate": 1e-7})),
    ("updates_unstable", planted("cart", set={"learning_rate": 0.2})),
    ("updates_unstable", planted("tank", set={"learning_rate": 0.1})),
    ("updates_unstable", planted("tank", algo="td3", steps=6_000, set={"learning_rate": 0.1})),
    ("value_not_learning", planted("pendulum", "rewards", 5)),
    ("value_not_learning", planted("tank", set={"vf_coef": 0})),
    ("value_not_learning", planted("cart", "rewards", 100)),
    ("horizon_too_short", planted("cart", set={"gamma": 0.3})),
    ("horizon_too_short", planted("acrobot", set={"gamma": 0.8})),
    ("horizon_too_short", {"env": "mistakes:Savings", "steps": 40_000, "set": {"gamma": 0.6}}),
    ("ending_early_pays", planted("cart", "rewards", -1)),
    ("ending_early_pays", planted("tank", "escape", 0.95)),
    ("ending_early_pays", planted("pendulum", "escape", 1.9)),
    ("overfits", {"env": "mistakes:Market", "eval_env_args": {"year": 1}, "steps": 40_000}),
    (
        "overfits",
        {"env": "mistakes:Market", "algo": "dqn", "eval_env_args": {"year": 2}, "steps": 30_000},
    ),
    ("still_improving", planted("cart", steps=12_000)),
    ("still_improving", planted("shop", steps=10_000)),
    ("still_improving", planted("tank", steps=10_000)),
]
# Envs without a mistake, and trainings of them that go well.
CLEAN = [planted(base, steps=100_000) for base in ("cart", "tank", "shop", "acrobot")]
