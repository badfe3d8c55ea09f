"""Measures what recording costs the stock engine, and whether memory grows with the steps.

python benchmarks/recording.py

It needs Linux.
"""

import os
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_zip_file

from agentctl import api

ENV = "CartPole-v1"
STEPS = {"ppo": 51_200, "dqn": 50_000}


def plain(algo):
    model = getattr(stable_baselines3, algo.upper())("MlpPolicy", make_vec_env(ENV, seed=0), seed=0)
    return model.learn(STEPS[algo]).policy.state_dict()


def recorded(algo):
    settings = {"engine": "stock", "preset": "none", "seed": 0, "eval_episodes": 0}
    run = api.train(ENV, algo=algo, steps=STEPS[algo], env_engine="python", **settings)
    file = run.checkpoint("final").path / "model.zip"
    return load_from_zip_file(file, load_data=False)[1]["policy"]


def timed(train, algo, core):
    # Imports are not being timed, and the first optimizer imports torch's compiler.
    import agentctl.agents.jobs.vector  # noqa: F401

    torch.optim.Adam([torch.zeros(1)])
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [core])
    began = process_time()
    weights = train(algo)
    return {name: tensor.tolist() for name, tensor in weights.items()}, process_time() - began


def overhead(algo):
    """Both run at once on one core, so that a machine whose speed drifts slows them alike."""
    core = max(os.sched_getaffinity(0))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        results = pool.map(timed, (recorded, plain), [algo] * 2, [core] * 2)
        (ours, our_seconds), (theirs, their_seconds) = results
    assert ours == theirs, "The weights differ."
    times = f"{our_seconds:.1f} s of CPU against {their_seconds:.1f} s"
    print(f"{algo}: {times}, {our_seconds / their_seconds - 1:+.1%}, identical weights", flush=True)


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
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTCTL_STORE"] = folder
        for algo in STEPS:
            overhead(algo)
        memory()


if __name__ == "__main__":
    main()
