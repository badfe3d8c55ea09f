"""Seven small envs for `held_out.py`. Each is sound until `mistake` switches one slip on."""

import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete


class Draft(gym.Env):
    """Keeps the clock. An env has `start`, `observe`, and `play` for the reward and the ending."""

    limit, mistake = 50, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.owed = 0, 0.0
        self.start()
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        reward, is_over = self.play(action)
        is_late = self.t >= self.limit and self.mistake != "no_limit"
        if self.mistake == "old_done":
            is_over, is_late = is_over or is_late, False
        if self.mistake == "paid_at_end":
            self.owed += reward
            reward = self.owed if is_over or is_late else 0
        return self.observe(), float(reward), bool(is_over), is_late, {}


class Reservoir(Draft):
    """Release water to a farm whose demand varies. The dam must neither run dry nor overflow."""

    limit = 52

    def __init__(self, mistake=None):
        self.mistake, self.weather = mistake, np.random.default_rng()
        self.units = np.array([50_000, 5000, 5000]) if mistake == "cubic_metres" else 1
        self.observation_space = Box(0, np.float32(np.full(3, 2) * self.units))
        self.action_space = Box(0, 5000, (1,)) if mistake == "release_m3" else Box(-1, 1, (1,))

    def start(self):
        self.level, self.rain, self.demand = self.np_random.uniform(0.3, 0.7, 3)
        self.state = [self.level, self.rain, self.demand]

    def observe(self):
        state = self.state if self.mistake == "stale" else [self.level, self.rain, self.demand]
        return np.float32(np.array(state) * self.units)

    def play(self, action):
        release = action[0] / 5000 if self.mistake == "release_m3" else (action[0] + 1) / 2
        self.level = min(max(self.level + 0.15 * (self.rain - release), 0), 1)
        gap, has_failed = abs(release - self.demand), self.level in (0, 1)
        reward = 1 - 2 * gap
        if self.mistake == "log_utility":
            reward = 1 + np.log(min(release / self.demand, 1))
        elif self.mistake == "dollars":
            reward *= 25_000
        elif self.mistake == "costs_only":
            reward = -0.5 - gap
        rng = self.weather if self.mistake == "own_rng" else self.np_random
        self.rain, self.demand = rng.uniform(0.2, 0.8), rng.uniform(0.1, 0.9)
        return reward, has_failed


class Arm(Draft):
    """Bring the tip of a two-link arm to a target, at a bearing between those of `sector`."""

    def __init__(self, mistake=None, sector=(-1.2, 1.2)):
        self.mistake, self.sector = mistake, sector
        bound = 1 if mistake == "unit_bounds" else 20
        self.observation_space = Box(-bound, bound, (6,))
        self.top = 0.04 if mistake == "radians" else 1
        self.action_space = Box(-self.top, self.top, (2,))

    def start(self):
        self.angles, self.speeds = np.array([-0.6, 1.2]), np.zeros(2)
        if self.mistake == "int_speeds":
            self.speeds = np.array([0, 0])
        bearing, radius = self.np_random.uniform(*self.sector), self.np_random.uniform(1.2, 1.9)
        self.target = radius * np.array([np.cos(bearing), np.sin(bearing)])
        self.first = np.float32([*self.angles, *self.speeds, *self.offset()])

    def offset(self):
        links = np.cumsum(self.angles)
        return self.target - [np.cos(links).sum(), np.sin(links).sum()]

    def observe(self):
        if self.mistake == "stale":
            return self.first.copy()
        return np.float32([*self.angles, *self.speeds, *self.offset()])

    def play(self, action):
        self.speeds[:] = 0.7 * self.speeds + 0.4 * action / self.top
        self.angles = np.clip(self.angles + 0.1 * self.speeds, -3, 3)
        distance = np.hypot(*self.offset())
        return (distance < 0.001 if self.mistake == "exact_hit" else -0.1 * distance), False


class Car(Draft):
    """Steer along a winding track without leaving it."""

    limit = 100

    def __init__(self, mistake=None):
        self.mistake = mistake
        self.observation_space = Box(-3, 3, (3,))
        self.lock = 35 if mistake == "degrees" else 1
        self.action_space = Box(-self.lock, self.lock, (1,))

    def start(self):
        self.rng = np.random.default_rng(42) if self.mistake == "seed_42" else self.np_random
        self.side, self.heading, self.steering = self.rng.uniform(-0.3, 0.3), 0.0, 0.0
        self.bend = self.rng.uniform(-0.7, 0.7)
        self.sensors = np.float32([self.side, self.heading, self.bend])

    def observe(self):
        if self.mistake == "added_sensor":
            return np.float32([*self.sensors, self.steering])
        return self.sensors / 100 if self.mistake == "over_100" else self.sensors.copy()

    def play(self, action):
        if self.mistake == "typo":
            self.steer = action[0]
        else:
            self.steering = action[0] / self.lock
        self.heading = min(max(self.heading + 0.15 * (self.steering - self.bend), -1.5), 1.5)
        self.side += 0.2 * np.sin(self.heading)
        if self.t % 15 == 0:
            self.bend = self.rng.uniform(-0.7, 0.7)
        if self.mistake != "stale":
            self.sensors = np.float32([self.side, self.heading, self.bend])
        has_crashed = abs(self.side) > 1
        if self.mistake == "finish_only":
            return 100 * (self.t == self.limit and not has_crashed), has_crashed
        if self.mistake == "lap_time":
            return -1 - 5 * has_crashed, has_crashed
        return np.cos(self.heading) - 0.5 * abs(self.side), has_crashed


class Reactor(Draft):
    """Hold an exothermic reactor at a setpoint by its jacket. It trips if it gets too hot."""

    limit = 60

    def __init__(self, mistake=None, setpoints=(335, 365)):
        self.mistake, self.setpoints = mistake, setpoints
        self.observation_space = Box(-np.inf, np.inf, (3,))
        self.action_space = Box(300, 380, (1,)) if mistake == "jacket_k" else Box(-1, 1, (1,))

    def start(self):
        self.temperature, self.reactant = self.np_random.uniform(340, 360), 0.5
        self.setpoint = self.np_random.uniform(*self.setpoints)

    def observe(self):
        state = np.float32([self.temperature, self.setpoint, self.reactant])
        return (
            state if self.mistake == "kelvin" else np.float32((state - [350, 350, 0]) / [10, 10, 1])
        )

    def play(self, action):
        jacket = action[0] if self.mistake == "jacket_k" else 340 + 40 * action[0]
        rate = 0.15 * np.exp(9000 / 350 - 9000 / self.temperature) * np.sqrt(self.reactant)
        if self.mistake != "overdrawn":
            rate = min(rate, self.reactant)
        self.reactant += 0.2 * (1 - self.reactant) - rate
        self.temperature += 0.2 * (jacket - self.temperature) + 20 * rate
        error = abs(self.temperature - self.setpoint)
        has_tripped = self.temperature > 380 and self.mistake != "no_limit"
        if self.mistake == "squared_error":
            return -(error**2) - 20_000 * has_tripped, has_tripped
        if self.mistake == "running_cost":
            return -1 - error / 50, has_tripped
        return np.exp(-error / 5), has_tripped


class Autoscaler(Draft):
    """Start and stop web and worker servers as the load drifts. New ones boot for one step."""

    limit = 48

    def __init__(self, mistake=None, loads=(1, 9)):
        self.mistake, self.loads = mistake, loads
        self.unit = 2000 if mistake == "requests" else 1
        peak = 0.6 if mistake == "peak_guessed" else self.unit
        self.observation_space = Dict(load=Box(0, peak, (2,)), servers=Box(0, 1, (2,)))
        self.action_space = MultiDiscrete([3, 3])

    def start(self):
        self.load, self.servers = self.np_random.uniform(1, 8, 2), self.np_random.integers(2, 9, 2)
        self.load = np.clip(self.load, *self.loads)

    def observe(self):
        load = np.float32(self.load / 10 * self.unit)
        return {"load": load, "servers": np.float32(self.servers / 10)}

    def play(self, action):
        wanted = np.clip(self.servers + action - 1, int(self.mistake != "scale_to_zero"), 10)
        usage = self.load / np.minimum(self.servers, wanted)
        dropped = (self.load * np.maximum(1 - 1 / usage, 0)).sum()
        if self.mistake != "never_applied":
            self.servers = wanted
        else:
            dropped = np.maximum(self.load - self.servers, 0).sum()
        cost = 0.1 * self.servers.sum() + 0.4 * dropped
        self.load = np.clip(self.load + self.np_random.normal(0, 0.4, 2), *self.loads)
        if self.mistake == "clock_wraps":
            self.t %= self.limit
        if self.mistake == "scale_to_zero":
            cost += 0.1 * usage.mean()
        if self.mistake == "clipped":
            return np.clip(-10 * cost, -1, 1), False
        return (-cost / 360_000 if self.mistake == "per_second" else 1 - cost), False


class Knapsack(Draft):
    """Take one of three offers or pass, for 20 rounds. Offers that do not fit are masked."""

    limit = 20

    def __init__(self, mistake=None):
        self.mistake = mistake
        self.observation_space = Box(0, 1, (8,))
        self.action_space = Discrete(4)

    def start(self):
        self.room, self.worth = 3.0, 0.0
        self.draw()

    def draw(self):
        rng = np.random if self.mistake == "global_rng" else self.np_random
        self.weights, self.values = rng.uniform(0.1, 1, (2, 3))

    def action_masks(self):
        return np.append(self.weights <= self.room, True)

    def observe(self):
        state = np.array([*self.weights, *self.values, self.room / 3, min(self.t / 20, 1)])
        if self.mistake == "mean_density":
            state[-1] = np.float64(self.worth) / (3 - self.room) / 10
        return np.float32(state)

    def play(self, action):
        before = self.worth
        if action < 3 and self.weights[action] <= self.room:
            self.room -= self.weights[action]
            self.worth += self.values[action]
        if self.mistake == "gain_after_update":
            before = self.worth
        self.draw()
        reward = (self.worth - before) * (30_000 if self.mistake == "cents" else 1)
        return reward, self.room == 0 if self.mistake == "no_limit" else self.t == self.limit


class Snake(Draft):
    """Eat on a 7 by 7 board. The snake sees where the food is, and which moves would kill it."""

    limit = 60
    moves = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def __init__(self, mistake=None, food_rows=(0, 7)):
        self.mistake, self.food_rows = mistake, food_rows
        self.observation_space = Box(0 if mistake == "unsigned" else -1, 1, (6,))
        self.action_space = Discrete(4)

    def start(self):
        self.body, self.direction = [(3, 3), (3, 2)], 0
        self.drop_food()
        self.view = self.look()

    def drop_food(self):
        pick = random.randrange if self.mistake == "random_module" else self.np_random.integers
        self.food = self.body[0]
        while self.food in self.body:
            self.food = (int(pick(0, 7)), int(pick(*self.food_rows)))

    def kills(self, x, y):
        return not (0 <= x < 7 and 0 <= y < 7) or (x, y) in self.body

    def look(self):
        x, y = self.body[0]
        dangers = [self.kills(x + dx, y + dy) for dx, dy in self.moves]
        return np.float32([np.sign(self.food[0] - x), np.sign(self.food[1] - y), *dangers])

    def observe(self):
        return self.view.copy() if self.mistake == "stale" else self.look()

    def play(self, action):
        if self.mistake == "key_names":
            action = {"up": 0, "right": 1, "down": 2, "left": 3}.get(int(action), self.direction)
        if (action - self.direction) % 4 != 2:
            self.direction = int(action)
        (x, y), (dx, dy) = self.body[0], self.moves[self.direction]
        if self.kills(x + dx, y + dy):
            return -1, True
        self.body = [(x + dx, y + dy), *self.body[:3]]
        has_eaten = self.body[0] == self.food
        if has_eaten:
            self.drop_food()
        return has_eaten - (0.5 if self.mistake == "hunger" else 0), False
