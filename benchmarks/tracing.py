"""Measures what code snapshots, the env's measures and exact resume add to a run and to a step.

    python benchmarks/tracing.py [COMMIT]

It compares the working tree with COMMIT, by default the last one that had none of them. It needs
Linux and a clone with that commit.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

ROOT = Path(__file__).resolve().parents[1]
BASELINE = "27310d0"
SHORT_RUNS = 11
LONG_RUNS = 3
MODULES, FUNCTIONS = 10, 40
# A step of this env takes microseconds, so that nothing hides the cost of recording it.
ENV = """
import gymnasium as gym
import numpy as np
{imports}

class Line(gym.Env):
    observation_space = gym.spaces.Box(-20, 20, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = int(self.np_random.integers(-5, 6)), 0
        return np.float32([self.place]), {{}}

    def step(self, action):
        self.place += 2 * int(action) - 1
        self.steps += 1
        reached = self.place == 15
        info = {{"is_success": reached, "distance": 15 - self.place}}
        ended = reached or self.place == -15
        return np.float32([self.place]), float(reached), ended, self.steps == 100, info
"""
FUNCTION = '''
def measure_{number}(values, scale={number}):
    """A function that gives the module a size."""
    total = sum(value * scale for value in values if value > 0)
    return total / max(len(values), 1)
'''
WORKLOADS = {
    # The fast engine was another one at the baseline, so only stock shows what was added.
    "Own env, stock PPO": ("line:Line --engine stock", 10_240),
}


def write_env(folder):
    names = [f"part_{number}" for number in range(MODULES)]
    for name in names:
        functions = (FUNCTION.format(number=number) for number in range(FUNCTIONS))
        (folder / f"{name}.py").write_text("\n".join(functions))
    (folder / "line.py").write_text(ENV.format(imports=f"import {', '.join(names)}"))


def start(tree, folder, flags):
    """Starts a training on the code in `tree`, which has a store of its own."""
    if tree == ROOT and flags.startswith("line:"):
        flags += " --info distance:min"
    store = folder / f"store-{tree.name}"
    return subprocess.Popen(
        [sys.executable, "-m", "agentctl", "train", "sb3", *flags.split(), "--seed=0", "--json"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(tree), "AGENTCTL_STORE": str(store)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def cpu_seconds(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, process.args
    return usage.ru_utime + usage.ru_stime


def side_by_side(trees, folder, flags):
    """Both run at once on one core, so that a machine whose speed drifts slows them alike."""
    return [cpu_seconds(process) for process in [start(tree, folder, flags) for tree in trees]]


def per_run(trees, folder):
    flags = "line:Line --steps 64 --set n_steps=64 --eval-episodes 1"
    # This writes Python's bytecode, and makes the stores.
    side_by_side(trees, folder, flags)
    seconds = {tree: [] for tree in trees}
    for _ in range(SHORT_RUNS):
        for tree in trees:
            began = perf_counter()
            cpu_seconds(start(tree, folder, flags))
            seconds[tree].append(perf_counter() - began)
    before, after = seconds.values()
    added = median(new - old for old, new in zip(before, after, strict=True))
    print(f"A run of 64 steps: {median(before):.2f} s, and {added:+.3f} s more", flush=True)


def per_step(trees, folder, name, flags, steps):
    short, long = (f"{flags} --eval-episodes 0 --steps {count}" for count in (2048, 2048 + steps))
    side_by_side(trees, folder, short)
    fixed = side_by_side(trees, folder, short)
    pairs = [
        [total - part for total, part in zip(side_by_side(trees, folder, long), fixed, strict=True)]
        for _ in range(LONG_RUNS)
    ]
    before = median(old for old, _ in pairs) / steps * 1e6
    added = ", ".join(f"{new / old - 1:+.1%}" for old, new in pairs)
    print(f"{name}: {before:.1f} µs a step, and {added}", flush=True)


def main(commit=BASELINE):
    # An installed package has its bytecode, so compiling it is not part of a run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as temporary:
        baseline, folder = Path(temporary, "baseline"), Path(temporary, "work")
        baseline.mkdir()
        folder.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=baseline, check=True)
        write_env(folder)
        per_run([baseline, ROOT], folder)
        for name, (flags, steps) in WORKLOADS.items():
            per_step([baseline, ROOT], folder, name, flags, steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
