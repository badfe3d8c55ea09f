"""Checks that the fast engine learns as well as stock SB3, and the presets as well as published.

    python benchmarks/learning.py engines [--store FOLDER]
    python benchmarks/learning.py presets [--store FOLDER] [--only WORD ...] [--jobs N]

Started again on the same store, `presets` keeps the finished runs and resumes the others.

Our own presets were settled on seeds from 100 up, so no search saw the seeds that are scored here.
Those of DQN began as the best of 30 trials of `agentctl tune`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
    ("ppo", "LunarLander-v3"): "242 ± 32, on v2",
    # These are the envs' `reward_threshold` in Gymnasium's registry.
    ("sac", "InvertedPendulum-v5"): "950 counts as solved",
    ("recurrent_ppo", "CartPoleNoVel-v1"): "475 counts as solved",
    # It needs `pip install minigrid`. A failure pays 0, and a success less than 1.
    ("ppo", "MiniGrid-DoorKey-5x5-v0"): "none; ours is the percentage of successes",
}
# For what has no preset, and so trains with SB3's defaults.
BUDGETS = {("sac", "InvertedPendulum-v5"): 30_000}
SCORING = "--eval-every 0 --eval-episodes 100"


def agentctl(command):
    arguments = [sys.executable, "-m", "agentctl", *command.split(), "--json"]
    result = subprocess.run(arguments, check=True, capture_output=True, text=True)
    return json.loads(result.stdout)


def run_chosen(parts, description):
    """Runs the part that the command line names, in a new store, where it finds `benchmarks/`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("part", choices=[part.__name__ for part in parts])
    name = parser.parse_args().part
    os.chdir(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as store:
        os.environ["AGENTCTL_STORE"] = store
        next(part for part in parts if part.__name__ == name)()


def engines(options):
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


def train_preset(algo, env, seed, steps):
    budget = f"--steps {steps}" if steps else ""
    name = f"{algo}-{env}-{steps or 'preset'}-{seed}"
    flags = f"--algo {algo} --seed {seed} {budget} --engine fast --threads 1 {SCORING}"
    return agentctl(f"train sb3 {env} {flags} --name {name} --resume")


def percent_solved(run):
    from agentctl import api

    (evaluation,) = api.list_runs(outer=run["id"], type="evaluate")
    return 100 * statistics.mean(episode.reward > 0 for episode in api.episodes(evaluation))


def preset_line(algo, env, runs):
    scores = [percent_solved(run) if "MiniGrid" in env else run["reward"] for run in runs]
    deviation = statistics.stdev(scores) if len(scores) > 1 else 0
    cells = [
        *(algo, env, f"{runs[0]['spec']['steps']:,}"),
        f"{statistics.mean(scores):.1f} ± {deviation:.1f}",
        ", ".join(f"{score:.1f}" for score in scores),
        PUBLISHED[algo, env],
    ]
    return f"| {' | '.join(cells)} |"


def presets(options):
    words = [word.lower() for word in options.only]
    rows = [row for row in PUBLISHED if any(word in "-".join(row).lower() for word in words)]
    if not rows:
        sys.exit(f"No such row among: {', '.join(map('-'.join, PUBLISHED))}")
    print("| Algorithm | Env | Steps | Mean ± deviation over seeds | Each seed | Published |")
    print("|---|---|---:|---:|---|---:|", flush=True)
    pool, failures = ThreadPoolExecutor(options.jobs), 0
    try:
        trainings = {
            row: [
                pool.submit(train_preset, *row, seed, options.steps or BUDGETS.get(row))
                for seed in range(options.seeds)
            ]
            for row in rows
        }
        for (algo, env), seeds in trainings.items():
            try:
                print(preset_line(algo, env, [seed.result() for seed in seeds]), flush=True)
            except subprocess.CalledProcessError as error:
                print(error.stderr, error.stdout, file=sys.stderr)
                print(f"| {algo} | {env} | FAILED |", flush=True)
                failures += 1
    finally:
        pool.shutdown(cancel_futures=True)
    return int(failures > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["engines", "presets"])
    parser.add_argument("--store", help="keep the runs here")
    of_presets = parser.add_argument_group("presets")
    of_presets.add_argument(
        "--only", nargs="+", default=[""], help="the rows with any of these words, as ppo-Lunar"
    )
    of_presets.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at once")
    of_presets.add_argument("--seeds", type=int, default=5)
    of_presets.add_argument("--steps", type=int, help="another budget, to try the script out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTCTL_STORE"] = options.store or folder
        try:
            return {"engines": engines, "presets": presets}[options.check](options)
        except subprocess.CalledProcessError as error:
            return error.stderr


if __name__ == "__main__":
    sys.exit(main())
