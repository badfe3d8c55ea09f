"""Compares PPO on mixed actions, with their proper distributions, with the rounding of one Box.

    python benchmarks/mixed_actions.py [--steps 200k] [--seeds 5] [--jobs N]

Both forms get the same settings, and are scored on the same 100 episodes.
"""

import argparse
import math
import os
import statistics
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from learning import SCORING, agentctl

SETTINGS = "--algo ppo --preset none --n-envs 8 --set n_steps=256 --set batch_size=256"
FORMS = {"Proper distributions": "", "One Box, rounded": "--wrapper mixed_actions.OneBox"}


class Shop(gymnasium.Env):
    """Buys from one of five suppliers, whose prices change daily, and may advertise in two ways.

    The suppliers have no order, so a number that stands for one of them has no useful neighbours.
    """

    observation_space = Box(0, 2, (9,))
    action_space = Dict({"supplier": Discrete(5), "amount": Box(-1, 1), "adverts": MultiBinary(2)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock = 0, 0.5
        return self._next_day(), {}

    def step(self, action):
        bought = min((float(action["amount"][0]) + 1) / 2, 2 - self.stock)
        demand = self.demand + float(self.reach @ action["adverts"])
        sold = min(self.stock + bought, demand)
        self.stock += bought - sold
        costs = self.prices[action["supplier"]] * bought + 0.2 * action["adverts"].sum()
        self.day += 1
        reward = float(2 * sold - costs - 0.1 * self.stock)
        return self._next_day(), reward, False, self.day == 30, {}

    def _next_day(self):
        self.prices, self.reach = self.np_random.uniform(0.5, 2, 5), self.np_random.random(2) / 3
        self.demand = self.np_random.uniform(0.1, 0.6)
        return np.array([*self.prices, *self.reach, self.demand, self.stock], np.float32)


class Rover(gymnasium.Env):
    """Has to drill at a target. Each step is a turn, a drive or a try with the drill."""

    observation_space = Box(-3, 3, (3,))
    action_space = Dict({"move": Discrete(3), "angle": Box(-1, 1), "distance": Box(-1, 1)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # As the rover sees it, with the real axis ahead.
        self.target, self.steps = complex(*self.np_random.uniform(-1, 1, 2)), 0
        return self._seen(), {}

    def step(self, action):
        before, is_drilling = abs(self.target), action["move"] == 2
        if action["move"] == 0:
            self.target *= np.exp(-1j * float(action["angle"][0]))
        elif action["move"] == 1:
            self.target -= 0.1 * (float(action["distance"][0]) + 1)
        self.target *= min(1, 3 / abs(self.target))
        self.steps += 1
        has_struck = bool(is_drilling and before < 0.1)
        reward = float(before - abs(self.target) + has_struck - 0.02 - 0.05 * is_drilling)
        return self._seen(), reward, has_struck, self.steps == 50, {"is_success": has_struck}

    def _seen(self):
        angle = np.angle(self.target)
        return np.array([abs(self.target), math.cos(angle), math.sin(angle)], np.float32)


class OneBox(gymnasium.ActionWrapper):
    """The usual way round: a number from -1 to 1 for each part, cut into equal bins if discrete."""

    def __init__(self, env):
        super().__init__(env)
        self.parts, width = [], 0
        for key, part in env.action_space.items():
            columns = slice(width, width := width + math.prod(part.shape))
            self.parts.append((key, part, columns))
        self.action_space = Box(-1, 1, (width,))

    def action(self, action):
        return {key: self._rounded(part, action[columns]) for key, part, columns in self.parts}

    def _rounded(self, part, numbers):
        if isinstance(part, Discrete):
            return min(int((numbers[0] + 1) / 2 * part.n), part.n - 1)
        return (numbers > 0).astype(np.int8) if isinstance(part, MultiBinary) else numbers


def compare(options):
    from agentctl import api

    print("| Task | Actions | Mean ± deviation over seeds | Lowest | Highest | Engine |")
    print("|---|---|---:|---:|---:|---|")
    budget = f"--steps {options.steps} --seeds {options.seeds} --jobs {options.jobs}"
    for task in "Shop", "Rover":
        for form, flags in FORMS.items():
            group = agentctl(
                f"train sb3 mixed_actions:{task} {flags} {SETTINGS} {budget} {SCORING}"
            )
            runs = api.list_runs(outer=group["id"], type="learn")
            rewards = [run.reward for run in runs]
            spread = f"{statistics.mean(rewards):.2f} ± {statistics.stdev(rewards):.2f}"
            ends = f"{min(rewards):.2f} | {max(rewards):.2f}"
            print(f"| {task} | {form} | {spread} | {ends} | {runs[0].engine} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", default="200k")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("A spread needs 2 seeds or more.")
    os.chdir(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as store:
        os.environ["AGENTCTL_STORE"] = store
        compare(options)


if __name__ == "__main__":
    main()
