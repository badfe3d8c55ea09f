"""Checks what the offline algorithms learn from datasets, over 5 seeds.

python benchmarks/offline.py cloning [--store FOLDER]
python benchmarks/offline.py mixed [--store FOLDER]
python benchmarks/offline.py fine-tuning [--store FOLDER]
python benchmarks/offline.py memory

Started again on the same store, it keeps the experts and their datasets.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from time import perf_counter

from learning import agentctl

SEEDS = 5
EXPERTS = {"CartPole-v1": "ppo", "Pendulum-v1": "sac", "LunarLander-v3": "ppo"}
# Other episodes than those on which a clone is scored.
RECORDING_SEED = 5_000_000
SCORING = "--eval-episodes 100"


def expert(env):
    flags = f"--algo {EXPERTS[env]} --seed 0 {SCORING} --name expert-{env} --resume"
    return agentctl(f"train sb3 {env} {flags}")


def recorded(env, episodes, *, is_random=False):
    folder = Path(os.environ["AGENTCTL_STORE"], "..", f"{env}-{episodes}-{is_random}").resolve()
    if not folder.exists():
        who = f"--baseline random --env {env}" if is_random else f"--from {expert(env)['id']}"
        agentctl(f"eval {who} --episodes {episodes} --seed {RECORDING_SEED} --dataset {folder}")
    return folder


def half_trained(env, reward):
    """50 episodes of PPO's preset, as it was when it first reached this reward."""
    folder = Path(os.environ["AGENTCTL_STORE"], "..", f"{env}-half").resolve()
    if not folder.exists():
        until = f"--stop-at mean_reward>={reward} --eval-every 256"
        teacher = agentctl(f"train sb3 {env} --seed 100 {until}")["id"]
        agentctl(f"eval --from {teacher} --episodes 50 --seed {RECORDING_SEED} --dataset {folder}")
    return folder


def cloning():
    print("| Env | Random | Expert | Clones | Share of the way | Seconds |")
    print("|---|---:|---:|---|---:|---:|")
    for env in EXPERTS:
        low = agentctl(f"eval --baseline random --env {env} --episodes 100")["reward"]
        high, data, rewards, seconds = expert(env)["reward"], recorded(env, 50), [], []
        for seed in range(SEEDS):
            began = perf_counter()
            run = agentctl(f"train offline {data} --seed {seed}")
            seconds.append(perf_counter() - began)
            rewards.append(agentctl(f"eval --from {run['id']} --episodes 100")["reward"])
        least, most = ((reward - low) / (high - low) for reward in (min(rewards), max(rewards)))
        cells = f"{min(rewards):.0f} to {max(rewards):.0f} | {least:.1%} to {most:.1%}"
        print(f"| {env} | {low:.0f} | {high:.0f} | {cells} | {max(seconds):.1f} |", flush=True)


def mixed():
    env = "Pendulum-v1"
    data = f"{recorded(env, 50)} {recorded(env, 200, is_random=True)}"
    group = agentctl(f"sweep offline {data} --grid algo=bc,marwil,td3_bc --seeds {SEEDS} {SCORING}")
    print("| Algorithm | Mean | IQM | 95% interval |\n|---|---:|---:|---:|")
    for row in agentctl(f"compare {group['id']}")["rows"]:
        print("| {label} | {mean:.0f} | {iqm:.0f} | {ci_low:.0f} to {ci_high:.0f} |".format(**row))


def fine_tuning():
    """Also from clones that fall short of the reward, as those of half-trained teachers do."""
    print("| Env | Data | Clone | Reward | Env steps, fine-tuned | Env steps, from scratch |")
    print("|---|---|---:|---:|---|---|")
    cases = [
        ("CartPole-v1", "an expert", recorded("CartPole-v1", 50), 475),
        ("CartPole-v1", "a half-trained teacher", half_trained("CartPole-v1", 100), 475),
        ("Pendulum-v1", "an expert", recorded("Pendulum-v1", 50), -200),
        ("Pendulum-v1", "3 expert episodes", recorded("Pendulum-v1", 3), -200),
    ]
    for env, source, data, reward in cases:
        clone = agentctl(f"train offline {data} --seed 0 --holdout 0")
        cells = [steps_until(start, reward) for start in (f"--from {clone['id']}", env)]
        print(f"| {env} | {source} | {clone['reward']:.0f} | {reward} | {' | '.join(cells)} |")
        sys.stdout.flush()


@cache
def steps_until(start, reward):
    """The median and the range over the seeds. A seed that never gets there counts as infinite."""
    until = f"--stop-at mean_reward>={reward} --eval-every 1024 --eval-episodes 10"
    group = agentctl(f"train sb3 {start} --seeds {SEEDS} {until}")
    steps = [
        run["metrics"]["step_count"] if "Training ended" in str(run["notes"]) else float("inf")
        for run in agentctl(f"runs list --outer {group['id']} --type learn")
    ]
    return f"{statistics.median(steps):,.0f} ({min(steps):,.0f} to {max(steps):,.0f})"


def memory():
    """The peak of a training on a million steps, beyond that of one on a thousand."""
    import gymnasium
    import numpy as np
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    peaks, random = [], np.random.default_rng(0)
    spaces = [gymnasium.spaces.Box(-1, 1, (width,)) for width in (17, 6)]
    for count in 2, 2, 1000:
        folder = Path(tempfile.mkdtemp(dir=Path(os.environ["AGENTCTL_STORE"]).parent))
        storage = MinariStorage.new(folder / "data", *spaces)
        for _ in range(count):
            arrays = {
                "observations": random.random((1001, 17), np.float32),
                "actions": random.random((1000, 6), np.float32),
                "rewards": random.random(1000),
                **dict.fromkeys(("terminations", "truncations"), np.zeros(1000, bool)),
            }
            storage.update_episodes([EpisodeBuffer(**arrays)])
        command = f"-m agentctl train offline {folder} --algo td3_bc --steps 500".split()
        process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        peaks.append(usage.ru_maxrss * 1024)
    # The first run may have compiled.
    size = count * sum(array.nbytes for array in arrays.values())
    print(f"Arrays: {size / 1e6:.0f} MB. Memory for them: {(peaks[2] - peaks[1]) / 1e6:.0f} MB.")


if __name__ == "__main__":
    parts = {"cloning": cloning, "mixed": mixed, "fine-tuning": fine_tuning, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--store")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["AGENTCTL_STORE"] = options.store or f"{scratch}/store"
        parts[options.part]()
