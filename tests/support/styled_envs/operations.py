"""Envs that order stock, route customers and schedule jobs."""

from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class InventoryEnv(gym.Env):
    PRICE, UNIT_COST, ORDER_COST, HOLDING_COST, PENALTY = 5.0, 2.0, 10.0, 0.1, 1.5

    def __init__(self, lead_time=3, capacity=100):
        self.lead_time, self.capacity = lead_time, capacity
        self.action_space = spaces.Discrete(7)
        self.observation_space = spaces.Box(0, np.inf, (lead_time + 3,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.inventory = 40
        self.pipeline = deque([0] * self.lead_time)
        self.recent_demand = deque([10] * 7, maxlen=7)
        self.day = 0
        return self._get_obs(), {}

    def _get_obs(self):
        obs = [self.inventory, np.mean(self.recent_demand), self.day % 7, *list(self.pipeline)]
        return np.array(obs, dtype=np.float32) / self.capacity

    def step(self, action):
        assert self.action_space.contains(action), f"invalid action {action}"
        order = int(action) * 5
        self.inventory = min(self.inventory + self.pipeline.popleft(), self.capacity)
        self.pipeline.append(order)

        demand = self.np_random.poisson(15 if self.day % 7 in (5, 6) else 10)
        self.recent_demand.append(demand)
        sales = min(demand, self.inventory)
        lost = demand - sales
        self.inventory -= sales

        profit = self.PRICE * sales - self.HOLDING_COST * self.inventory - self.PENALTY * lost
        if order > 0:
            profit -= self.ORDER_COST + self.UNIT_COST * order
        self.day += 1
        info = {"demand": demand, "lost_sales": lost, "stockout": lost > 0}
        return self._get_obs(), profit / 10, False, self.day >= 365, info


class SupplyChainEnv(gym.Env):
    """A retailer, a wholesaler and a factory in series, with backlogs."""

    def __init__(self, periods=100):
        self.periods, self.stages = periods, 3
        self.lead_times = np.array([2, 3, 4])
        self.capacity = np.array([60, 70, 80])
        self.prices = np.array([2.0, 1.5, 1.0, 0.75])
        self.holding = np.array([0.15, 0.10, 0.05])
        self.action_space = spaces.Box(-1, 1, (self.stages,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 * self.stages + 1,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            np.random.seed(seed)
        self.period = 0
        self.stock = np.zeros((self.periods + 1, self.stages))
        self.stock[0] = [100, 100, 200]
        self.shipments = np.zeros((self.periods, self.stages))
        self.in_transit = np.zeros(self.stages)
        self.profits = np.zeros(self.periods)
        self.backlog = 0
        return self._state(), {}

    def _state(self):
        state = np.concatenate((self.stock[self.period], self.in_transit, [self.backlog]))
        return (state / 100).astype(np.float32)

    def step(self, action):
        t = self.period
        stock = self.stock[t].copy()
        orders = np.round((np.clip(action, -1, 1) + 1) * 20)
        available = np.append(stock[1:], np.inf)
        shipped = np.minimum(np.minimum(orders, self.capacity), available)
        self.shipments[t] = shipped
        stock[1:] -= shipped[:-1]
        self.in_transit += shipped
        for i in range(self.stages):
            if t - self.lead_times[i] >= 0:
                arrived = self.shipments[t - self.lead_times[i], i]
                stock[i] += arrived
                self.in_transit[i] -= arrived

        demand = np.random.poisson(20) + self.backlog
        sold = min(stock[0], demand)
        stock[0] -= sold
        self.backlog = demand - sold

        sales = np.append(sold, shipped[:-1])
        revenue = np.sum(self.prices[:-1] * sales)
        cost = np.sum(self.prices[1:] * shipped) + np.dot(self.holding, stock) + 0.1 * self.backlog
        self.profits[t] = revenue - cost
        self.stock[t + 1] = stock
        self.period += 1
        truncated = self.period >= self.periods
        return self._state(), self.profits[t] / 10, False, truncated, {"backlog": self.backlog}


class QueueEnv(gym.Env):
    """Routes each arriving customer to one of several servers, or turns it away."""

    def __init__(self, arrival_rate=2.5, service_rates=(1.5, 1.0, 0.5), max_queue=10):
        self.arrival_rate, self.max_queue = arrival_rate, max_queue
        self.service_rates = list(service_rates)
        self.n_servers = len(service_rates)
        self.action_space = spaces.Discrete(self.n_servers + 1)
        self.observation_space = spaces.Box(0, 1, (self.n_servers,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.queues = [0] * self.n_servers
        self.clock = 0.0
        self.arrivals = self.served = self.dropped = 0
        return self._get_obs(), {}

    def _get_obs(self):
        return np.array([q / self.max_queue for q in self.queues], dtype=np.float32)

    def step(self, action):
        reward = 0
        self.arrivals += 1
        if action == self.n_servers or self.queues[action] >= self.max_queue:
            self.dropped += 1
            reward -= 5
        else:
            self.queues[action] += 1

        dt = self.np_random.exponential(1 / self.arrival_rate)
        self.clock += dt
        reward -= dt * sum(self.queues)
        for i, rate in enumerate(self.service_rates):
            if self.queues[i] > 0:
                finished = min(self.queues[i], self.np_random.poisson(rate * dt))
                self.queues[i] -= finished
                self.served += finished

        info = {"drop_rate": self.dropped / self.arrivals, "longest": max(self.queues)}
        return self._get_obs(), reward, False, self.arrivals >= 200, info


class JobShopEnv(gym.Env):
    """Chooses the job whose next operation is scheduled."""

    def __init__(self, n_jobs=10, n_machines=5):
        self.n_jobs, self.n_machines = n_jobs, n_machines
        self.action_space = spaces.Discrete(n_jobs)
        self.observation_space = spaces.Box(0, np.inf, (3 * n_jobs + n_machines,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.durations = self.np_random.integers(1, 20, (self.n_jobs, self.n_machines))
        self.routes = np.array(
            [self.np_random.permutation(self.n_machines) for _ in self.durations]
        )
        self.next_op = np.zeros(self.n_jobs, dtype=int)
        self.job_ready = np.zeros(self.n_jobs)
        self.machine_ready = np.zeros(self.n_machines)
        self.schedule = []
        self.makespan = 0
        return self._get_obs(), {}

    def action_masks(self):
        return self.next_op < self.n_machines

    def _get_obs(self):
        next_durations = np.zeros(self.n_jobs)
        for job in range(self.n_jobs):
            if self.next_op[job] < self.n_machines:
                next_durations[job] = self.durations[job, self.next_op[job]]
        parts = [
            self.next_op / self.n_machines,
            next_durations / 20,
            self.job_ready / 200,
            self.machine_ready / 200,
        ]
        return np.concatenate(parts, dtype=np.float32)

    def step(self, action):
        if not self.action_masks()[action]:
            return self._get_obs(), -1.0, False, False, {"invalid": True}
        op = self.next_op[action]
        machine = self.routes[action][op]
        start = max(self.job_ready[action], self.machine_ready[machine])
        end = start + self.durations[action][op]
        self.job_ready[action] = self.machine_ready[machine] = end
        self.next_op[action] += 1
        self.schedule.append((action, machine, start, end))

        makespan = self.machine_ready.max()
        reward = (self.makespan - makespan) / 20
        self.makespan = makespan
        terminated = bool(np.all(self.next_op == self.n_machines))
        return self._get_obs(), reward, terminated, False, {"invalid": False, "makespan": makespan}
