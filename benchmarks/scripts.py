"""Times plain SB3 scripts under `python` and under `agentctl run`, on one thread.

    python benchmarks/scripts.py [--repeats 1] [--only WORD ...]

The script times its own `learn`, with all that agentctl imports, loads and records in it. The
kernels are compiled beforehand. The last column is the gain of the same training as `train sb3`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from speed import compared, print_line

SCRIPT = """
import sys, time
import gymnasium, stable_baselines3, torch
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor

class Own(BaseCallback):
    def _on_step(self):
        self.logger.record("own/value", self.locals["values"].item())
        return True

torch.set_num_threads(1)
algo, env, steps, listeners = sys.argv[1:]
model = getattr(stable_baselines3, algo)("MlpPolicy", env, seed=0, device="cpu")
evaluation = EvalCallback(Monitor(gymnasium.make(env)), best_model_save_path="best", verbose=0)
callback = {"sb3": [evaluation, CheckpointCallback(10_000, "saved")], "own": Own()}.get(listeners)
began = time.perf_counter()
model.learn(int(steps), callback)
print(time.perf_counter() - began)
"""
AS_COMMAND = """
import sys, time
import stable_baselines3
from agentctl import api

algo, env, steps, _ = sys.argv[1:]
began = time.perf_counter()
api.train(env, algo=algo.lower(), steps=int(steps), preset="none", seed=0, threads=1,
          eval_episodes=0)
print(time.perf_counter() - began)
"""
ROWS = {
    "PPO, defaults, CartPole-v1": ("PPO", "CartPole-v1", 51_200, "none"),
    "The same with `EvalCallback` and `CheckpointCallback`": ("PPO", "CartPole-v1", 51_200, "sb3"),
    "The same with a callback that reads `locals`": ("PPO", "CartPole-v1", 51_200, "own"),
    "DQN, defaults, CartPole-v1": ("DQN", "CartPole-v1", 50_000, "none"),
    "SAC, defaults, Pendulum-v1": ("SAC", "Pendulum-v1", 1_000, "none"),
}
ZOO = "RL Zoo's `train.py` with PPO on CartPole-v1, whole process"
ZOO_COMMAND = "-m rl_zoo3.train --algo ppo --env CartPole-v1 --seed 0 --num-threads 1"
OURS = ("-m", "agentctl", "run")


def python(*arguments):
    """Returns the process's time, and its last line."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(SCRIPT)
        began = perf_counter()
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        seconds = perf_counter() - began
    if result.returncode or "SB3's own code" in result.stderr:
        sys.exit(result.stderr)
    return seconds, result.stdout.splitlines()[-1]


def time_script(name, repeats):
    _, _, steps, listeners = row = ROWS[name]
    contenders = [["script.py"], [*OURS, "script.py"]]
    contenders += [["-c", AS_COMMAND]] if listeners == "none" else []
    # A shorter run would leave some kernels to be compiled in the timed one.
    for each in contenders[1:]:
        python(*each, *row)
    turns = [[float(python(*each, *row)[1]) for each in contenders] for _ in range(repeats)]
    theirs, ours, *as_command = zip(*turns, strict=True)
    gains = [f"{median(theirs) / median(times):.1f}×" for times in as_command]
    print_line(name, *compared(steps, theirs, ours), "".join(gains))


def time_zoo(repeats):
    command = ZOO_COMMAND.split()
    python(*OURS, *command, "--n-timesteps", 256, "--eval-freq", 256)
    turns = [[python(*before, *command)[0] for before in ((), OURS)] for _ in range(repeats)]
    print_line(ZOO, *compared(100_096, *zip(*turns, strict=True)), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="turns of each row")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with any of these words")
    options = parser.parse_args()
    for name in ("AGENTCTL_STORE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    print_line("Script", "Steps", "`python`", "`agentctl run`", "Ratio", "As `train sb3`")
    print("|---|" + "---:|" * 5)
    for name in [*ROWS, ZOO]:
        if any(word.lower() in name.lower() for word in options.only):
            time_zoo(options.repeats) if name == ZOO else time_script(name, options.repeats)


if __name__ == "__main__":
    main()
