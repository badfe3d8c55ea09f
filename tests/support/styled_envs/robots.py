"""Envs that move an arm, a drone, a rover and a pawn."""

import math
import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def wrap_angle(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


class ArmEnv(gym.Env):
    """A planar arm of two links that reaches for a target."""

    def __init__(self):
        self.l1, self.l2, self.m1, self.m2 = 1.0, 0.8, 1.0, 0.8
        self.dt, self.max_torque, self.max_steps = 0.02, 5.0, 200
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (8,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.q = self.np_random.uniform(-np.pi, np.pi, 2)
        self.dq = np.zeros(2)
        self.target = self.np_random.uniform(-1.2, 1.2, 2)
        self.steps = 0
        return self._get_obs(), {}

    def forward_kinematics(self):
        q1, q2 = self.q
        x = self.l1 * np.cos(q1) + self.l2 * np.cos(q1 + q2)
        y = self.l1 * np.sin(q1) + self.l2 * np.sin(q1 + q2)
        return np.array([x, y])

    def _get_obs(self):
        offset = self.target - self.forward_kinematics()
        return np.concatenate([np.cos(self.q), np.sin(self.q), self.dq, offset]).astype(np.float32)

    def step(self, action):
        torque = self.max_torque * np.clip(action, self.action_space.low, self.action_space.high)
        a = (self.m1 + self.m2) * self.l1**2 + self.m2 * self.l2**2
        b, d = self.m2 * self.l1 * self.l2, self.m2 * self.l2**2
        c2, s2 = np.cos(self.q[1]), np.sin(self.q[1])
        mass = np.array([[a + 2 * b * c2, d + b * c2], [d + b * c2, d]])
        coriolis = b * s2 * np.array([[-self.dq[1], -self.dq.sum()], [self.dq[0], 0]])
        ddq = np.linalg.solve(mass, torque - coriolis @ self.dq - 0.5 * self.dq)
        self.dq = np.clip(self.dq + ddq * self.dt, -8, 8)
        self.q = wrap_angle(self.q + self.dq * self.dt)
        self.steps += 1

        distance = np.linalg.norm(self.forward_kinematics() - self.target)
        reward = -distance - 0.01 * np.square(action).sum()
        success = distance < 0.05
        if success:
            reward += 10
        info = {"distance": distance, "is_success": success}
        return self._get_obs(), reward, bool(success), self.steps >= self.max_steps, info


class DroneEnv(gym.Env):
    """A quadrotor that hovers in gusts."""

    GRAVITY = np.array([0, 0, -9.81])

    def __init__(self):
        self.mass, self.arm, self.dt = 0.5, 0.15, 0.02
        self.inertia = np.diag([0.02, 0.02, 0.04])
        self.inverse_inertia = np.linalg.inv(self.inertia)
        self.goal = np.array([0.0, 0.0, 2.0])
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (12,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(12)
        self.state[:3] = self.goal + self.np_random.uniform(-0.5, 0.5, 3)
        self.time = 0.0
        return self.state.astype(np.float32), {}

    @staticmethod
    def rotation(roll, pitch, yaw):
        cr, sr = math.cos(roll), math.sin(roll)
        cp, sp = math.cos(pitch), math.sin(pitch)
        cy, sy = math.cos(yaw), math.sin(yaw)
        rx = np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
        ry = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
        rz = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
        return rz @ ry @ rx

    def step(self, action):
        position, velocity, angles, rates = np.split(self.state, 4)
        f = self.mass * 9.81 / 4 * (1 + 0.2 * np.asarray(action, dtype=np.float64))
        torque = np.array(
            [self.arm * (f[1] - f[3]), self.arm * (f[2] - f[0]), 0.02 * (f[0] - f[1] + f[2] - f[3])]
        )
        thrust = self.rotation(*angles).dot([0, 0, f.sum()])
        wind = self.np_random.normal(scale=0.1, size=3)
        acceleration = self.GRAVITY + (thrust + wind - 0.1 * velocity) / self.mass
        spin = self.inverse_inertia @ (torque - np.cross(rates, self.inertia @ rates))
        self.state = self.state + self.dt * np.concatenate([velocity, acceleration, rates, spin])
        self.time += self.dt

        error = np.linalg.norm(position - self.goal)
        crashed = self.state[2] <= 0 or error > 4 or np.any(np.abs(self.state[6:8]) > np.pi / 2)
        reward = -10.0 if crashed else np.exp(-error) - 0.01 * np.linalg.norm(rates)
        return self.state.astype(np.float32), reward, bool(crashed), self.time > 8, {"error": error}


class RoverEnv(gym.Env):
    """A robot with a differential drive that steers round obstacles."""

    def __init__(self, n_obstacles=5):
        self.n_obstacles, self.wheel_base, self.dt = n_obstacles, 0.4, 0.1
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Dict(
            {
                "pose": spaces.Box(-np.inf, np.inf, (3,), np.float32),
                "goal": spaces.Box(-np.inf, np.inf, (2,), np.float32),
                "ranges": spaces.Box(-np.inf, np.inf, (n_obstacles,), np.float32),
            }
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y, self.theta = 0, 0, 0
        self.goal = tuple(self.np_random.uniform(2, 4, 2))
        self.obstacles = [
            {"center": self.np_random.uniform(1, 5, 2), "radius": 0.3}
            for _ in range(self.n_obstacles)
        ]
        self.path = [(self.x, self.y)]
        self.previous_distance = math.hypot(*self.goal)
        return self._get_obs(), {}

    def _ranges(self):
        position = np.array([self.x, self.y])
        return [np.linalg.norm(o["center"] - position) - o["radius"] for o in self.obstacles]

    def _get_obs(self):
        dx, dy = self.goal[0] - self.x, self.goal[1] - self.y
        bearing = wrap_angle(math.atan2(dy, dx) - self.theta)
        return {
            "pose": np.array([self.x, self.y, self.theta], dtype=np.float32),
            "goal": np.array([math.sqrt(dx**2 + dy**2), bearing], dtype=np.float32),
            "ranges": np.array(sorted(self._ranges()), dtype=np.float32),
        }

    def step(self, action):
        left, right = action
        speed, turn = (left + right) / 2, (right - left) / self.wheel_base
        self.x += speed * math.cos(self.theta) * self.dt
        self.y += speed * math.sin(self.theta) * self.dt
        self.theta = wrap_angle(self.theta + turn * self.dt)
        self.path.append((self.x, self.y))

        distance = math.hypot(self.goal[0] - self.x, self.goal[1] - self.y)
        reward = 10 * (self.previous_distance - distance) - 0.01
        self.previous_distance = distance
        outcome = "running"
        if any(gap < 0.1 for gap in self._ranges()):
            reward, outcome = -10, "collision"
        elif distance < 0.3:
            reward, outcome = 10, "goal"
        info = {"outcome": outcome, "is_success": outcome == "goal"}
        return self._get_obs(), reward, outcome != "running", len(self.path) > 300, info


class GridWorldEnv(gym.Env):
    """A slippery maze with coins."""

    LAYOUT = ("S..#...C", ".#.#.##.", ".#...C..", ".####.#.", "C..X..#.", ".#.##.#.", ".#...X.G")

    def __init__(self, slip=0.1):
        self.slip = slip
        self.rows, self.cols = len(self.LAYOUT), len(self.LAYOUT[0])
        self.moves = {0: (-1, 0), 1: (0, 1), 2: (1, 0), 3: (0, -1)}
        self.walls = self._cells("#")
        self.traps = list(self._cells("X"))
        self.goal = (self.rows - 1, self.cols - 1)
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 1, (2 * self.rows * self.cols,), np.float32)

    def _cells(self, mark):
        rows = enumerate(self.LAYOUT)
        return {(r, c) for r, row in rows for c, cell in enumerate(row) if cell == mark}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            random.seed(seed)
        self.agent_pos = [0, 0]
        self.coins = np.array([[cell == "C" for cell in row] for row in self.LAYOUT])
        self.visited = set()
        self.steps = 0
        return self._get_obs(), {}

    def _get_obs(self):
        obs = np.zeros((2, self.rows, self.cols), dtype=np.float32)
        obs[0, self.agent_pos[0], self.agent_pos[1]] = 1
        obs[1] = self.coins
        return obs.flatten()

    def step(self, action):
        if random.random() < self.slip:
            action = random.choice([0, 1, 2, 3])
        dr, dc = self.moves[int(action)]
        r, c = self.agent_pos[0] + dr, self.agent_pos[1] + dc
        if 0 <= r < self.rows and 0 <= c < self.cols and (r, c) not in self.walls:
            self.agent_pos = [r, c]
        cell = tuple(self.agent_pos)
        self.steps += 1

        reward, terminated = -0.01, False
        if cell not in self.visited:
            self.visited.add(cell)
            reward += 0.05
        if self.coins[cell]:
            self.coins[cell] = False
            reward += 1
        if cell in self.traps:
            reward, terminated = -1, True
        elif cell == self.goal:
            reward, terminated = 5, True
        return self._get_obs(), reward, terminated, self.steps >= 100, {"seen": len(self.visited)}
