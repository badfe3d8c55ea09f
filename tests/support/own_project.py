"""A user's project with an env that gets edited. Each episode pays the bonus, and nothing else."""

import sys
from pathlib import Path

MAZE = """\
import gymnasium as gym
import numpy as np

from parts import rules


class Maze(gym.Env):
    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        done = self.steps == 4
        return np.full(1, self.steps, np.float32), done * self.bonus(), done, False, {}

    def bonus(self):
        return rules.BONUS
"""
MODULES = {"maze", "parts", "keys", "late", "shaping", "unused"}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new))


def set_bonus(bonus):
    write("parts/rules.py", f"BONUS = {bonus}\n")


def make_project():
    write("maze.py", MAZE)
    write("parts/__init__.py", "")
    write("parts/unused.py", "SECRET = 1\n")
    write("unused.py", "SECRET = 1\n")
    set_bonus(10)


def forget_project():
    """As a new process would begin."""
    from agentctl.agents.user_code import locations

    for name in [name for name in sys.modules if name.partition(".")[0] in MODULES]:
        del sys.modules[name]
    for folder in map(str, locations.user_folders()):
        if any(Path(folder, f"{name}.py").exists() for name in MODULES) and folder in sys.path:
            sys.path.remove(folder)
            locations._user_folders.remove(folder)
