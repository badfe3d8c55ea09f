"""Checks that the fast engine learns as well as stock SB3, and the presets as well as published.

python benchmarks/learning.py engines|presets [--store FOLDER]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

# From RL Zoo's benchmark.md: one training seed, mean ± deviation over episodes.
PUBLISHED = {
    ("sac", "Pendulum-v1"): "-157 ± 89",
    ("td3", "Pendulum-v1"): "-152 ± 90",
    ("ppo", "CartPole-v1"): "500",
    ("ppo", "Acrobot-v1"): "-73.5 ± 18",
    ("ppo", "MountainCar-v0"): "-110.4 ± 19",
    ("ppo", "Pendulum-v1"): "-172 ± 104",
    ("a2c", "CartPole-v1"): "500",
    ("a2c", "Acrobot-v1"): "-83.4 ± 17",
    ("a2c", "MountainCar-v0"): "-111.3 ± 24",
    ("a2c", "Pendulum-v1"): "-163 ± 103",
    ("dqn", "CartPole-v1"): "500",
    ("dqn", "Acrobot-v1"): "-76.6 ± 12",
    ("dqn", "MountainCar-v0"): "-100.8 ± 10",
}
SCORING = "--eval-every 0 --eval-episodes 100"


def agentctl(command):
    arguments = [sys.executable, "-m", "agentctl", *command.split(), "--json"]
    return json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)


def engines():
    print("| Env | Engine | Mean | IQM | 95% interval | Beats other |")
    print("|---|---|---:|---:|---:|---:|")
    for env in ("CartPole-v1", "Pendulum-v1"):
        groups = {
            engine: agentctl(f"train sb3 {env} --seeds 10 --engine {engine} {SCORING}")["id"]
            for engine in ("fast", "stock")
        }
        rows = agentctl(f"compare {' '.join(groups.values())}")["rows"]
        for engine, row in zip(groups, rows, strict=True):
            (chance,) = row["beats"].values()
            figures = "{mean:.1f} | {iqm:.1f} | {ci_low:.1f} to {ci_high:.1f}".format(**row)
            print(f"| {env} | {engine} | {figures} | {chance:.0%} |", flush=True)


def presets():
    def score(algo, env):
        run = agentctl(f"train sb3 {env} --algo {algo} --seed 0 --threads 1 {SCORING}")
        reward = "{mean_reward:.1f} ± {std_reward:.0f}".format(**run["evaluation"]["metrics"])
        return f"| {algo} | {env} | {run['spec']['steps']:,} | {reward} | {PUBLISHED[algo, env]} |"

    print("| Algorithm | Env | Steps | agentctl | Published |\n|---|---|---:|---:|---:|")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for line in pool.map(score, *zip(*PUBLISHED, strict=True)):
            print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["engines", "presets"])
    parser.add_argument("--store", help="keep the runs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTCTL_STORE"] = options.store or folder
        {"engines": engines, "presets": presets}[options.check]()


if __name__ == "__main__":
    main()
