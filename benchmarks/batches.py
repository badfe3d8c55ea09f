"""Times PPO on a batch of NumPy CartPoles against its limit, and what `normalize` adds to a step.

    python benchmarks/batches.py [--repeats 3] [--scale 1]

It runs on one core, with recording on, and counts the processor time of all threads. The limit is
that of `speed.py`. A tiny run before the timed ones leaves imports and compiling out.

The batch trains with `n_steps=32`, `batch_size=1024` and `n_epochs=4`. The cost of `normalize` is
from the best of 6 runs.
"""

import argparse
import os
import tempfile
import timeit
from contextlib import chdir
from statistics import median
from time import process_time

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from agentctl import api

WIDTH, EPOCHS, SHORT = 256, 4, 20
BATCH = {
    "vectorized": True,
    "n_envs": WIDTH,
    "set": {"n_steps": 32, "batch_size": 1024, "n_epochs": EPOCHS},
}
# Without learning, the pole falls after about 20 steps, for as long as the run lasts.
UNTRAINED = BATCH | {"set": BATCH["set"] | {"learning_rate": 0.0}}
BATCHES = {
    "PPO on 256 CartPoles": BATCH,
    "The same, with a policy that stays random": UNTRAINED,
    "The same, cut off at 20 steps": BATCH | {"env_args": {"max_episode_steps": SHORT}},
}
# One epoch and one checkpoint, since what is timed is the cost of a step.
PENDULUMS = {
    "n_envs": 4,
    "checkpoint_every": 0,
    "set": {"n_steps": 512, "batch_size": 256, "n_epochs": 1},
}


def train(env, steps, **settings):
    """Returns the seconds for a step, and the steps of an episode."""
    began = process_time()
    run = api.train(
        env,
        steps=steps,
        preset="none",
        seed=0,
        eval_episodes=0,
        threads=1,
        env_engine="python",
        **settings,
    )
    seconds, taken = process_time() - began, run.metrics["step_count"]
    return seconds / taken, taken / max(run.metrics["episode_count"], 1)


def limit():
    """Returns the bare batch's seconds for a step, plus those of the arithmetic."""
    batch = gymnasium.make_vec("CartPole-v1", WIDTH)
    batch.reset(seed=0)
    actions = np.random.default_rng(0).integers(2, size=(500, WIDTH))
    stepping = timeit.Timer(lambda: [batch.step(row) for row in actions], timer=process_time)
    left, right = np.ones((2, 512, 512), np.float32)
    with threadpool_limits(1):
        product = min(timeit.repeat(lambda: left @ right, timer=process_time, number=1, repeat=30))
    multiplications = (2 + EPOCHS * 2 * 3) * 64 * (4 + 64 + 2)
    return min(stepping.repeat(3, 1)) / actions.size + multiplications * product / 512**3


def time_batches(repeats, steps):
    print(
        "| Work | Steps of an episode | A step | Limit | Ratio (range) |\n|---|---:|---:|---:|---:|"
    )
    train("CartPole-v1", 1, **BATCH)
    for name, settings in BATCHES.items():
        turns = [(*train("CartPole-v1", steps, **settings), limit()) for _ in range(repeats)]
        seconds, length, least = map(median, zip(*turns, strict=True))
        ratios = [turn[0] / turn[2] for turn in turns]
        print(
            f"| {name} | {length:.0f} | {seconds * 1e6:.2f} µs | {least * 1e6:.2f} µs "
            f"| {median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f}) |",
            flush=True,
        )


def time_normalize(repeats, steps):
    print("\n| PPO on 4 Pendulums | A step | Added | Ratio |\n|---|---:|---:|---:|")
    ways = [[], ["normalize"], ["normalize", "scale_reward"]]
    train("Pendulum-v1", 1, connectors=ways[-1], **PENDULUMS)
    turns = [
        [train("Pendulum-v1", steps, connectors=way, **PENDULUMS)[0] for way in ways]
        for _ in range(2 * repeats)
    ]
    plain, *_ = best = np.min(turns, axis=0)
    for way, seconds in zip(ways, best, strict=True):
        print(
            f"| {' and '.join(way) or 'No connector'} | {seconds * 1e6:.1f} µs "
            f"| {(seconds - plain) * 1e6:.1f} µs | {seconds / plain:.2f}× |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        time_batches(options.repeats, int(1_000_000 * options.scale))
        time_normalize(options.repeats, int(30_720 * options.scale))


if __name__ == "__main__":
    main()
