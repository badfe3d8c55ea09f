"""Times agentctl, with recording on, against plain SB3.

    python benchmarks/speed.py [--repeats 3] [--only WORD]

Each measurement is a process of its own, and the two take turns. A ratio is the median of the
ratios within a turn. Times leave out imports, except in the whole-process row. The limit, and SBX
when it is installed, are measured once.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from time import perf_counter

CARTPOLE_PRESET = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": lambda remaining: remaining * 1e-3,
    "clip_range": lambda remaining: remaining * 0.2,
}
EPISODES = 100
SMALL_NETWORK = 64 * (4 + 64 + 2)


@dataclass(frozen=True)
class Work:
    algo: str
    env: str
    steps: int
    n_envs: int = 1
    preset: dict = field(default_factory=dict)
    # For plain SB3. agentctl picks its own count.
    threads: int = 1

    def products_per_step(self):
        """Multiplications in the networks. A backward pass costs two forward ones."""
        epochs = self.preset.get("n_epochs", 10)
        return {
            "ppo": (2 + epochs * 2 * 3) * SMALL_NETWORK,
            "a2c": (2 + 2 * 3) * SMALL_NETWORK,
            "dqn": (1 + 32 / 4 * 4) * SMALL_NETWORK,
            "sac": 16 * 256 * 256 * (4 + 256 + 1),
            "td3": 11.5 * 256 * (400 * (4 + 300) + 300),
        }[self.algo]


TRAINING = {
    "PPO, defaults, CartPole-v1": Work("ppo", "CartPole-v1", 30_720),
    "PPO, defaults, Pendulum-v1": Work("ppo", "Pendulum-v1", 30_720),
    "PPO, preset, CartPole-v1": Work("ppo", "CartPole-v1", 100_096, 8, CARTPOLE_PRESET),
    "A2C, defaults, CartPole-v1": Work("a2c", "CartPole-v1", 25_000),
    "DQN, defaults, CartPole-v1": Work("dqn", "CartPole-v1", 50_000),
    "SAC, defaults, Pendulum-v1, 2 threads": Work("sac", "Pendulum-v1", 1_200, threads=2),
    "TD3, defaults, Pendulum-v1, 2 threads": Work("td3", "Pendulum-v1", 3_000, threads=2),
}
EVALUATION = f"Evaluating {EPISODES} episodes"
WHOLE_PROCESS = "Whole process, against RL Zoo"


def train_plainly(library, work):
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(work.threads)
    algorithm = getattr(importlib.import_module(library), work.algo.upper())
    # The first optimizer imports torch's compiler, and imports are not being timed.
    torch.optim.Adam([torch.zeros(1)])
    began = perf_counter()
    envs = make_vec_env(work.env, work.n_envs, seed=0)
    algorithm("MlpPolicy", envs, seed=0, **work.preset).learn(work.steps)
    return perf_counter() - began


def train_with_agentctl(work):
    import agentctl.agents.jobs.training  # noqa: F401
    from agentctl import api

    preset = "auto" if work.preset else "none"
    began = perf_counter()
    run = api.train(
        work.env, algo=work.algo, steps=work.steps, seed=0, preset=preset, eval_episodes=0
    )
    seconds = perf_counter() - began
    assert (run.status, run.engine) == ("finished", "fast")
    return seconds


def limit(env_id, steps, products, threads=1):
    """The bare env's time, plus that of the arithmetic at the speed of large matrix products."""
    import gymnasium
    import numpy as np
    from threadpoolctl import threadpool_limits

    env = gymnasium.make(env_id)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(steps)]
    began = perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    env_seconds = perf_counter() - began

    matrix = np.ones((512, 512), np.float32)
    with threadpool_limits(threads):
        began = perf_counter()
        for _ in range(50):
            matrix @ matrix
    seconds_per_product = (perf_counter() - began) / (50 * 512**3)
    return env_seconds + products * seconds_per_product


def evaluate(contender):
    import gymnasium
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    import agentctl.agents.jobs.training  # noqa: F401
    from agentctl import api

    if contender == "limit":
        return limit("CartPole-v1", EPISODES * 500, EPISODES * 500 * SMALL_NETWORK)
    torch.set_num_threads(1)
    run = api.train("CartPole-v1", steps=30_000, seed=0, eval_episodes=0)
    model = PPO.load(run.checkpoints[0].path / "model.zip", device="cpu")
    began = perf_counter()
    if contender == "agentctl":
        reward = api.evaluate(run, episodes=EPISODES).reward
    else:
        reward, _ = evaluate_policy(model, Monitor(gymnasium.make("CartPole-v1")), EPISODES)
    seconds = perf_counter() - began
    assert reward == 500, "Both must play the same number of steps."
    return seconds


def whole_process(contender):
    command = {
        "agentctl": "agentctl train sb3 CartPole-v1 --seed 0",
        "sb3": "rl_zoo3.train --algo ppo --env CartPole-v1 --seed 0 --num-threads 1",
    }[contender]
    began = perf_counter()
    subprocess.run([sys.executable, "-m", *command.split()], check=True, capture_output=True)
    return perf_counter() - began


def measure(name, contender):
    if name == WHOLE_PROCESS:
        return whole_process(contender)
    if name == EVALUATION:
        return evaluate(contender)
    work = TRAINING[name]
    if contender == "limit":
        learning_steps = work.steps - (100 if work.algo in ("dqn", "sac", "td3") else 0)
        return limit(work.env, work.steps, learning_steps * work.products_per_step(), work.threads)
    if contender == "agentctl":
        return train_with_agentctl(work)
    return train_plainly({"sb3": "stable_baselines3", "sbx": "sbx"}[contender], work)


def in_new_process(name, contender):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, os.path.realpath(__file__), "--measure", name, contender]
        result = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return json.loads(result.stdout.splitlines()[-1])


def measure_row(name, repeats):
    turns = [
        {contender: in_new_process(name, contender) for contender in ("sb3", "agentctl")}
        for _ in range(repeats)
    ]
    ratios = [turn["sb3"] / turn["agentctl"] for turn in turns]
    has_sbx = name.startswith(("PPO", "DQN", "SAC", "TD3")) and importlib.util.find_spec("sbx")
    return [
        name,
        *(f"{statistics.median(turn[key] for turn in turns):.1f} s" for key in turns[0]),
        f"{statistics.median(ratios):.1f}× ({min(ratios):.1f}–{max(ratios):.1f})",
        f"{in_new_process(name, 'sbx'):.1f} s" if has_sbx else "",
        f"{in_new_process(name, 'limit'):.1f} s" if name != WHOLE_PROCESS else "",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="measure the rows whose name has this word")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(measure(*options.measure))
        return
    print("| Work | SB3 | agentctl | Ratio (range) | SBX | Limit |\n|---|---:|---:|---:|---:|---:|")
    for name in (each for each in [*TRAINING, EVALUATION, WHOLE_PROCESS] if options.only in each):
        print("|", " | ".join(measure_row(name, options.repeats)), "|", flush=True)


if __name__ == "__main__":
    main()
