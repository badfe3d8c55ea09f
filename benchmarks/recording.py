"""Measures what recording costs the stock engine, and whether memory grows with the steps.

python benchmarks/recording.py [--repeats 8]
"""

import argparse
import os
import statistics
import tempfile
import threading
from pathlib import Path
from time import perf_counter

import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_zip_file

from agentctl import api

ENV = "CartPole-v1"
STEPS = {"ppo": 4096, "dqn": 4000}


def plain(algo):
    model = getattr(stable_baselines3, algo.upper())("MlpPolicy", make_vec_env(ENV, seed=0), seed=0)
    return model.learn(STEPS[algo]).policy.state_dict()


def recorded(algo):
    settings = {"engine": "stock", "preset": "none", "seed": 0, "eval_episodes": 0}
    run = api.train(ENV, algo=algo, steps=STEPS[algo], **settings)
    file = run.checkpoint("final").path / "model.zip"
    return load_from_zip_file(file, load_data=False)[1]["policy"]


def timed(train, algo):
    began = perf_counter()
    return train(algo), perf_counter() - began


def overhead(algo, repeats):
    ratios = []
    # Short turns, in alternating order, so that a drifting machine favours neither.
    for turn in range(repeats + 1):
        results = {train: timed(train, algo) for train in (plain, recorded)[:: (-1) ** turn]}
        (ours, our_seconds), (theirs, their_seconds) = results[recorded], results[plain]
        assert all(ours[name].equal(theirs[name]) for name in theirs), "The weights differ."
        ratios.append(our_seconds / their_seconds - 1)
    # The first turn pays for imports.
    low, median, high = statistics.quantiles(ratios[1:], n=4)
    print(f"{algo}: {median:+.1%} (quartiles {low:+.1%} to {high:+.1%}), identical weights")


def memory():
    """Resident memory from Linux's /proc, once a second."""
    samples, is_done = [], threading.Event()

    def watch():
        while not is_done.wait(1):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            samples.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    api.train(ENV, steps=1_000_000, seed=0, n_envs=8, preset="none")
    is_done.set()
    fifths = [samples[len(samples) * fifth // 5 - 1] for fifth in range(1, 6)]
    print("MB after each fifth of a million steps:", ", ".join(f"{each:.1f}" for each in fifths))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=8)
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTCTL_STORE"] = folder
        for algo in STEPS:
            overhead(algo, repeats)
        memory()


if __name__ == "__main__":
    main()
