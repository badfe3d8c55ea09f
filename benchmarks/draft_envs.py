"""Seven small envs in the style of first drafts, for the cases of `drafts.py`.

Each is sound as it stands. Its `bug` argument switches on one mistake in its own code.
"""

import enum
import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete


class Battery(gym.Env):
    """Buy cheap and sell dear for two days, with a 10 kWh battery. Prices peak at hour `peak`."""

    def __init__(self, bug=None, peak=18):
        self.bug, self.peak = bug, peak
        top = 1.0 if bug == "price_spikes" else 3.0
        self.observation_space = Box(np.float32([0, 0, -1, -1]), np.float32([1, top, 1, 1]))
        self.limit = 2500.0 if bug == "watts" else 1.0
        self.action_space = Box(-self.limit, self.limit, (1,))

    def observe(self):
        angle = 2 * np.pi * self.hour / 24
        return np.float32([self.soc, self.prices[self.hour], np.sin(angle), np.cos(angle)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = np.random.default_rng(42) if self.bug == "fixed_rng" else self.np_random
        shape = 0.6 + 0.35 * np.cos(2 * np.pi * (np.arange(49) - self.peak) / 24)
        self.prices = np.minimum(shape * rng.lognormal(0, 0.12, 49), 3.0)
        self.hour, self.soc = 0, rng.uniform(0, 0.3)
        return self.observe(), {}

    def step(self, action):
        wanted = 0.25 * float(action[0]) / self.limit
        if self.bug == "min_max_swapped":
            flow = min(-self.soc, max(1 - self.soc, wanted))
        else:
            flow = max(-self.soc, min(1 - self.soc, wanted))
        self.soc += flow
        reward = -3 * (flow * self.prices[self.hour] + 0.02 * abs(flow))
        self.hour = (self.hour + 1) % 24 if self.bug == "clock_wraps" else self.hour + 1
        return self.observe(), float(reward), False, self.hour >= 48, {}


class Hvac(gym.Env):
    """Heat a room to its setpoint through a radiator that is slow to warm."""

    def __init__(self, bug=None, tariff=0.003):
        self.bug, self.tariff = bug, tariff
        spaces = {"indoor": Box(-np.inf, np.inf, (2,)), "outdoor": Box(-np.inf, np.inf, (1,))}
        self.observation_space = Dict(spaces)
        self.action_space = Box(-1, 1, (1,))

    def observe(self):
        values = np.float32([(self.room - 21) / 3, self.radiator / 3 - 1, self.outside / 10])
        if self.bug == "kelvin":
            values = np.float32([self.room + 273.15, self.radiator, self.outside + 273.15])
        return {"indoor": values[:2], "outdoor": values[2] if self.bug == "scalar" else values[2:]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.outside = (
            self.np_random.uniform(16, 25),
            self.np_random.uniform(-5, 12),
        )
        self.radiator, self.power, self.t = 2.0, 2.0, 0
        return self.observe(), {}

    def step(self, action):
        power = 3 * (float(action[0]) + 1)
        if self.bug == "typo":
            self.heater_power = power
        else:
            self.power = power
        self.radiator += 0.3 * (self.power - self.radiator)
        self.room += 0.3 * self.radiator - 0.05 * (self.room - self.outside)
        self.room += self.np_random.normal(0, 0.05)
        if self.bug != "no_tick":
            self.t += 1
        reward = -0.1 * abs(self.room - 21) - self.tariff * self.power
        if self.bug == "joules":
            reward *= 300_000
        return self.observe(), reward, False, self.t >= 64, {}


Side = enum.Enum("Side", ["SHORT", "FLAT", "LONG"], start=0)


class Trading(gym.Env):
    """Go short, flat or long on `days` of prices, whose returns carry over by `momentum`."""

    action_space = Discrete(3)

    def __init__(self, bug=None, market=0, days=20_000, momentum=0.6, window=5):
        self.bug, self.window = bug, window
        self.returns = np.random.default_rng(market).normal(0, 1e-4, days)
        for day in range(1, days):
            self.returns[day] += momentum * self.returns[day - 1]
        self.prices = 1850 * np.exp(np.cumsum(self.returns))
        self.trend = np.convolve(self.returns, np.ones(20) / 20)[:days] * 1e4
        if bug == "rolling_warm_up":
            self.trend[:19] = np.nan  # What a rolling mean leaves in its first rows.
        self.observation_space = Box(-np.inf, np.inf, (window + 2,))

    def observe(self):
        days = slice(self.day - self.window + 1, self.day + 1)
        past = self.prices[days] if self.bug == "raw_prices" else self.returns[days] * 1e4
        return np.float32([*past, self.trend[self.day], self.position])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(self.window, len(self.prices) - 51))
        self.end, self.position, self.worth = self.day + 50, 0, 0.0
        return self.observe(), {}

    def step(self, action):
        side, held = action if self.bug == "enum" else Side(int(action)), self.position
        self.position = 1 if side == Side.LONG else -1 if side == Side.SHORT else 0
        self.day, before = self.day + 1, self.worth
        self.worth += self.position * self.returns[self.day] - 5e-6 * abs(self.position - held)
        if self.bug == "worth_overwritten":
            before = self.worth
        reward = (self.worth - before) * (1 if self.bug == "log_returns" else 3000)
        return self.observe(), float(reward), False, self.day >= self.end, {}


class Queue(gym.Env):
    """Staff two counters with up to three clerks each. Clerks and waiting customers cost money."""

    action_space = MultiDiscrete([4, 4])
    observation_space = Box(0, 5, (3,))

    def __init__(self, bug=None):
        self.bug = bug

    def observe(self):
        total = self.waiting.sum()
        share = self.waiting[0] / (total if self.bug == "empty_share" else max(total, 1))
        return np.float32([*(self.waiting / 4), share])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = np.random if self.bug == "global_rng" else self.np_random
        self.waiting, self.t = 1 + self.rng.poisson(2, 2).clip(0, 19), 0
        self.state = self.observe()
        return self.state, {}

    def step(self, action):
        left = np.maximum(self.waiting - 2 * np.asarray(action), 0)
        self.waiting = np.minimum(left + self.rng.poisson((1.5, 2.5)), 20)
        self.t += 1
        cost = float(0.03 * left.sum() + 0.04 * np.sum(action))
        if self.bug != "stale_state":
            self.state = self.observe()
        reward = -cost * (2500 if self.bug == "cents" else 1)
        is_over = self.t >= 60 and self.bug != "open_all_hours"
        if self.bug == "done":
            return self.state, reward, is_over, False, {}
        return self.state, reward, False, is_over, {}


class Maze(gym.Env):
    """Walk round walls (#) and lava (L) to one of the `goals`, each a row and a column."""

    ROWS = ("......", ".##.L.", "......", ".L.#..", "...#L.", "......")
    action_space = Discrete(4)
    observation_space = MultiDiscrete([6, 6, 6, 6])

    def __init__(self, bug=None, goals=((5, 5),)):
        self.bug, self.goals = bug, [tuple(goal) for goal in goals]
        free = [(r, c) for r in range(6) for c in range(6) if self.ROWS[r][c] == "."]
        self.starts = [cell for cell in free if cell not in self.goals]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.goals[self.np_random.integers(len(self.goals))]
        self.cell, self.t = self.starts[self.np_random.integers(len(self.starts))], 0
        if self.bug == "stdlib_random":
            self.cell = random.choice(self.starts)
        self.first = self.cell
        return np.array([*self.cell, *self.goal]), {}

    def step(self, action):
        down, right = ((-1, 0), (0, 1), (1, 0), (0, -1))[int(action)]
        row, column = min(max(self.cell[0] + down, 0), 5), min(max(self.cell[1] + right, 0), 5)
        if self.ROWS[row][column] != "#":
            self.cell = row, column
        self.t += 1
        is_burnt = self.ROWS[self.cell[0]][self.cell[1]] == "L"
        is_home = (list(self.cell) if self.bug == "list_is_no_tuple" else self.cell) == self.goal
        reward = 1.0 if is_home else -0.3 if is_burnt else -0.005
        if self.bug == "list_is_no_tuple":
            reward = float(is_home)
        elif self.bug == "step_cost_only":
            reward = 0.0 if is_home else -1.0
        seen = self.first if self.bug == "shows_start" else self.cell
        return np.array([*seen, *self.goal]), reward, is_home or is_burnt, self.t >= 40, {}


class Drone(gym.Env):
    """Hover at the origin of a vertical plane, without flying out of the room."""

    def __init__(self, bug=None):
        self.bug = bug
        bound = 1.0 if bug == "unit_box" else 10.0
        self.observation_space = Box(-bound, bound, (4,))
        self.action_space = Box(4000, 9000, (2,)) if bug == "rpm" else Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity, self.t = self.np_random.uniform(-1, 1, 2), np.zeros(2), 0
        self.state = np.float32([*self.position, *self.velocity])
        return self.state, {}

    def step(self, action):
        left, right = (action - 6500) / 2500 if self.bug == "rpm" else action
        self.velocity = 0.95 * self.velocity + 0.15 * np.array([left - right, left + right])
        self.position = self.position + 0.1 * self.velocity
        self.t += 1
        state = np.float32([*self.position, *self.velocity])
        if self.bug != "local_state":
            self.state = state
        distance = float(np.hypot(*self.position))
        has_crashed, is_late = bool(np.abs(self.position).max() > 2), self.t >= 80
        reward = 0.1 * (1 - distance / 3)
        if self.bug == "distance_cost":
            reward = -0.1 * distance - 0.1
        elif self.bug == "millimetre":
            reward = float(distance < 0.001)
        if self.bug == "done":
            return self.state, reward, has_crashed or is_late, False, {}
        return self.state, reward, has_crashed, is_late, {}


class Dosing(gym.Env):
    """Keep a drug's level in the blood at 1. It passes the gut first, and a level of 3 is toxic."""

    observation_space = Box(-np.inf, np.inf, (3,))

    def __init__(self, bug=None):
        self.bug = bug
        self.action_space = Box(0, 0.02, (1,)) if bug == "grams" else Box(-1, 1, (1,))

    def observe(self):
        gut = np.log(self.gut) if self.bug == "log_of_zero" else self.gut
        values = np.float32([gut, self.blood - 1, 10 * self.clearance - 2])
        return values * np.float32(1e-3) if self.bug == "molar" else values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gut, self.blood, self.t = 0.0, self.np_random.uniform(0, 1), 0
        self.clearance = self.np_random.uniform(0.1, 0.3)
        return self.observe(), {}

    def step(self, action):
        dose = float(action[0]) * 40 if self.bug == "grams" else 0.4 * (float(action[0]) + 1)
        absorbed = 0.4 * self.gut
        self.gut += dose - absorbed
        self.blood += absorbed - self.clearance * self.blood
        self.t += 1
        is_toxic, is_late = self.blood > 3, self.t >= 48
        reward = 0.2 * float(np.exp(-2 * abs(self.blood - 1)))
        if self.bug == "penalties_only":
            reward = -0.2 - 0.1 * abs(self.blood - 1)
        if self.bug == "done":
            return self.observe(), reward, is_toxic or is_late, False, {}
        return self.observe(), reward, is_toxic, is_late, {}
