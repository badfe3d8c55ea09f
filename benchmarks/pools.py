"""Times 8 seeds of PPO on CartPole-v1 with one worker, with two, and as RL Zoo commands.

python benchmarks/pools.py
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

SEEDS = 8


def run(command):
    with tempfile.TemporaryDirectory() as folder:
        arguments = [sys.executable, "-m", *command.split()]
        subprocess.run(arguments, cwd=folder, check=True, capture_output=True)


def seconds(commands, at_once=1):
    began = perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(run, commands))
    return perf_counter() - began


def main():
    ours = f"agentctl train sb3 CartPole-v1 --seeds {SEEDS} --jobs"
    # In this order, a machine whose speed drifts favours neither.
    first, one, second = (seconds([f"{ours} {jobs}"]) for jobs in (2, 1, 2))
    two = (first + second) / 2
    print(f"--jobs 1: {one:.0f} s")
    print(f"--jobs 2: {first:.0f} s and {second:.0f} s, {one / two:.2f}× as fast", flush=True)
    zoo = "rl_zoo3.train --algo ppo --env CartPole-v1 --num-threads 1 --seed"
    theirs = seconds([f"{zoo} {seed}" for seed in range(SEEDS)], at_once=2)
    print(f"RL Zoo, two at a time: {theirs:.0f} s, {theirs / two:.1f}× as long as --jobs 2")


if __name__ == "__main__":
    main()
