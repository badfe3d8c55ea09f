"""Envs that store and dispatch energy."""

import math
import random
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces


def make_year(seed=0):
    rng = np.random.default_rng(seed)
    hour = np.arange(24 * 365) % 24
    sun = np.clip(np.sin((hour - 6) / 12 * np.pi), 0, None)
    return pd.DataFrame(
        {
            "hour": hour,
            "price": 0.2 + 0.1 * np.sin((hour - 12) / 12 * np.pi) + rng.normal(0, 0.02, len(hour)),
            "load": 1 + 0.5 * (hour > 17) + rng.gamma(2, 0.2, len(hour)),
            "pv": 4 * sun * rng.uniform(0.3, 1, len(hour)),
        }
    )


class BatteryEnv(gym.Env):
    def __init__(self, config=None):
        self.config = {"capacity": 13.5, "max_power": 5.0, "efficiency": 0.95, **(config or {})}
        self.data = make_year()
        self.horizon = 6
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (5 + self.horizon,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 24 * int(self.np_random.integers(350))
        self.steps = 0
        self.soc = 0.5
        self.total_cost = 0
        return self._get_state(), {}

    def _get_state(self):
        row = self.data.iloc[self.t]
        angle = 2 * np.pi * row["hour"] / 24
        forecast = self.data["price"].values[self.t : self.t + self.horizon]
        forecast = forecast + self.np_random.normal(0, 0.01, size=self.horizon)
        state = [self.soc, row["load"], row["pv"], np.sin(angle), np.cos(angle), *forecast]
        return np.array(state, dtype=np.float32)

    def step(self, action):
        capacity, efficiency = self.config["capacity"], self.config["efficiency"]
        power = float(np.clip(action[0], -1, 1)) * self.config["max_power"]
        if power > 0:
            power = min(power, (1 - self.soc) * capacity / efficiency)
            self.soc += power * efficiency / capacity
        else:
            power = max(power, -self.soc * capacity * efficiency)
            self.soc += power / efficiency / capacity
        self.soc = np.clip(self.soc, 0, 1)

        price = self.data.at[self.t, "price"]
        grid = self.data["load"][self.t] - self.data.pv.iloc[self.t] + power
        cost = grid * price if grid > 0 else grid * 0.05
        wear = 0.002 * power**2
        self.total_cost += cost

        self.t += 1
        self.steps += 1
        info = {"cost": round(cost, 4), "soc": self.soc, "total_cost": self.total_cost}
        return self._get_state(), -(cost + wear), False, self.steps >= 24 * 7, info


@dataclass
class Storage:
    capacity: float = 100.0
    max_rate: float = 25.0
    efficiency: float = 0.9
    energy: float = 50.0

    @property
    def soc(self):
        return self.energy / self.capacity

    def charge(self, power):
        accepted = min(power, self.max_rate, (self.capacity - self.energy) / self.efficiency)
        self.energy += accepted * self.efficiency
        return accepted

    def discharge(self, power):
        delivered = min(power, self.max_rate, self.energy)
        self.energy -= delivered
        return delivered


class Generator:
    def __init__(self, max_power, fuel_cost):
        self.max_power, self.fuel_cost = max_power, fuel_cost
        self.is_on = False

    def run(self, level):
        was_on, self.is_on = self.is_on, level > 0.1
        if not self.is_on:
            return 0.0, 0.0
        power = level * self.max_power
        return power, self.fuel_cost * power + 0.001 * power**2 + (0 if was_on else 2.0)


class WindTurbine:
    def __init__(self, rated):
        self.rated, self.speed = rated, 7.0

    def output(self):
        self.speed = max(0, self.speed + 0.2 * (7 - self.speed) + random.gauss(0, 1))
        if self.speed < 3 or self.speed > 20:
            return 0
        return self.rated * min(1, (self.speed / 12) ** 3)


class House:
    def __init__(self, insulation):
        self.insulation, self.temperature = insulation, 20.0

    def demand(self, outside):
        heating = 3.0 if self.temperature < 20 else 0.0
        self.temperature += (outside - self.temperature) / self.insulation + 0.5 * heating
        return heating + random.uniform(0.5, 2.0)


class MicrogridEnv(gym.Env):
    def __init__(self):
        self.action_space = spaces.Box(-1, 1, (3,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (7,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            random.seed(seed)
        self.storage = Storage()
        self.generators = [Generator(20, 0.3), Generator(40, 0.4)]
        self.turbine = WindTurbine(30)
        self.houses = [House(15 + i) for i in range(8)]
        self.hour = 0
        self.costs = {"fuel": 0.0, "unserved": 0.0}
        return self._observe(0.0), {}

    def _observe(self, load):
        return np.array(
            [
                self.storage.soc,
                self.turbine.speed / 12,
                load / 40,
                np.mean([house.temperature for house in self.houses]) / 20,
                (self.hour % 24) / 24,
            ]
            + [float(generator.is_on) for generator in self.generators],
            dtype=np.float32,
        )

    def step(self, action):
        outside = 5 + 5 * math.sin(2 * math.pi * (self.hour - 9) / 24)
        load = sum(house.demand(outside) for house in self.houses)
        supply, fuel = self.turbine.output(), 0
        for i, generator in enumerate(self.generators):
            power, cost = generator.run((action[i + 1] + 1) / 2)
            supply += power
            fuel += cost
        if action[0] >= 0:
            supply -= self.storage.charge(action[0] * self.storage.max_rate)
        else:
            supply += self.storage.discharge(-action[0] * self.storage.max_rate)

        unserved = max(0, load - supply)
        self.costs["fuel"] += fuel
        self.costs["unserved"] += 2 * unserved
        self.hour += 1
        reward = -(fuel + 2 * unserved) / 10
        return self._observe(load), float(reward), False, self.hour >= 168, dict(self.costs)
