"""Times agentctl, with recording on, against plain SB3.

    python benchmarks/speed.py [--repeats 3] [--only WORD ...] [--sbx] [--scale 1]

Each measurement is a process of its own on one core, and the contenders take turns. A ratio is the
median of the ratios within a turn. Imports and compiling are left out, by a tiny run before the
timed one, except in the whole-process row. SBX and the limit are measured once.

The second table has what a process's first tiny run takes beyond its second, with an empty cache
of kernels and with a full one, and that process's peak memory.

Periodic evaluation is off. The env engine is `auto`, so the longer runs compile their env, and that
time counts. The limit is the bare env's time in Python plus the networks' multiplications at
OpenBLAS's speed on large matrices. Hopper-v5 is timed too if MuJoCo is installed, and `--sbx` adds
SB3's port to JAX.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter

from native_blas import native_blas
from speed_work import CARTPOLE, PENDULUM, Work, limit, measure, prepare

HERE = Path(__file__).resolve().parent
NATIVE, TWO_THREADS = "SB3 on native BLAS", "SB3 on two threads"
OUR_TWO_THREADS = "agentctl on two threads, against its one in the SB3 column"


@dataclass(frozen=True)
class Row:
    work: Work
    # Further ways to run SB3. Each gets a line, against the same times of agentctl.
    # OUR_TWO_THREADS is the other way round.
    variants: tuple[str, ...] = ()
    has_sbx: bool = True
    needs: str = "gymnasium"


ROWS = {
    "PPO, defaults, CartPole-v1": Row(Work("ppo", CARTPOLE, 30_720)),
    "PPO, defaults, Pendulum-v1": Row(Work("ppo", PENDULUM, 30_720)),
    "PPO, preset, CartPole-v1": Row(Work("ppo", CARTPOLE, 100_096, is_preset=True)),
    "A2C, defaults, CartPole-v1": Row(Work("a2c", CARTPOLE, 25_000), has_sbx=False),
    "DQN, defaults, CartPole-v1": Row(Work("dqn", CARTPOLE, 50_000)),
    "DQN, 3-step returns": Row(Work("dqn", CARTPOLE, 50_000, return_steps=3), has_sbx=False),
    "SAC, defaults, Pendulum-v1": Row(
        Work("sac", PENDULUM, 1_000), (NATIVE, TWO_THREADS, OUR_TWO_THREADS)
    ),
    "TD3, defaults, Pendulum-v1": Row(Work("td3", PENDULUM, 1_000), (NATIVE,)),
    "PPO, outside the env, LunarLander-v3": Row(
        Work("ppo", "LunarLander-v3", 20_480, without_env=True), needs="Box2D"
    ),
    "PPO, outside the env, Hopper-v5": Row(
        Work("ppo", "Hopper-v5", 20_480, without_env=True), needs="mujoco"
    ),
    "PPO, Dict observations": Row(
        Work("ppo", "speed_envs:DictObservations", 20_480), has_sbx=False
    ),
    "PPO, MultiDiscrete actions": Row(Work("ppo", "speed_envs:MultiDiscreteActions", 20_480)),
    "PPO, masks": Row(
        Work("maskable_ppo", "speed_envs:MaskedActions", 20_480), has_sbx=False, needs="sb3_contrib"
    ),
    "Evaluation, CartPole-v1": Row(
        Work("ppo", CARTPOLE, 25_000, is_evaluation=True), has_sbx=False
    ),
}
WHOLE_PROCESS = "Whole process, against RL Zoo"
PRESET_STEPS = 100_000
COMPILING = {"Compiling PPO": Work("ppo", CARTPOLE, 0), "Compiling SAC": Work("sac", PENDULUM, 0)}
# A fork of a process that has these starts at once, and no time measured here includes them.
PRELOADED = [
    *("stable_baselines3", "sb3_contrib", "torch._dynamo"),
    *("agentctl.api", "agentctl.agents.jobs.vector", "agentctl.experiments.requeue.runs"),
]


class Bench:
    """Starts the measurements, each in an empty folder inside `folder`."""

    def __init__(self, folder, options):
        self.folder, self.options = folder, options
        self.native_variables = None
        self.forks = multiprocessing.get_context("forkserver")
        self.forks.set_forkserver_preload(PRELOADED)

    def in_fork(self, function, *arguments):
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as empty,
            ProcessPoolExecutor(1, self.forks, os.chdir, [empty]) as pool,
        ):
            return pool.submit(function, *arguments).result()

    def python(self, *arguments, variables=None):
        with tempfile.TemporaryDirectory(dir=self.folder) as empty:
            result = subprocess.run(
                [sys.executable, *arguments],
                cwd=empty,
                env=os.environ | (variables or {}),
                capture_output=True,
                text=True,
            )
        if result.returncode:
            raise RuntimeError(result.stderr)
        return result.stdout

    def in_new_python(self, task, variables=None, **request):
        text = json.dumps(request, default=asdict)
        output = self.python(HERE / "speed_work.py", task, text, variables=variables)
        return json.loads(output.splitlines()[-1])

    def measure(self, contender, work):
        if contender == NATIVE:
            return self.in_new_python("measure", self.native_variables, contender="sb3", work=work)
        if contender == TWO_THREADS:
            return self.in_fork(measure, "sb3", work, 2)
        if contender == OUR_TWO_THREADS:
            return self.in_fork(measure, "agentctl", work, 2)
        return self.in_fork(measure, contender, work)

    def speed(self, name):
        row = ROWS[name]
        work = row.work.scaled(self.options.scale)
        variants = [v for v in row.variants if v != NATIVE or self.native_variables is not None]
        times = {contender: [] for contender in ("agentctl", "sb3", *variants)}
        for _ in range(self.options.repeats):
            for contender, results in times.items():
                results.append(self.measure(contender, work))
        sbx = seconds([self.measure("sbx", work)]) if self.options.sbx and row.has_sbx else ""
        ours = times["agentctl"]
        print_line(name, *compared(work.steps, times["sb3"], ours), sbx, seconds([limit(work)]))
        for variant in variants:
            pair = (ours, times[variant]) if variant == OUR_TWO_THREADS else (times[variant], ours)
            print_line(f"{name}, {variant}", *compared(work.steps, *pair), "", "")

    def whole_process(self, name):
        steps = Work("ppo", CARTPOLE, PRESET_STEPS, True).scaled(min(self.options.scale, 1)).steps
        our_command = f"agentctl train sb3 {CARTPOLE} --seed 0"
        their_command = f"rl_zoo3.train --algo ppo --env {CARTPOLE} --seed 0 --num-threads 1"
        if steps < PRESET_STEPS:
            our_command += f" --steps {steps}"
            their_command += f" --n-timesteps {steps}"
        ours, theirs = [], []
        for _ in range(self.options.repeats):
            for command, times in ((our_command, ours), (their_command, theirs)):
                began = perf_counter()
                self.python("-m", *command.split())
                times.append(perf_counter() - began)
        print_line(name, *compared(steps, theirs, ours), "", "")

    def compiling(self, name):
        cold, cached, work = [], [], COMPILING[name]
        for _ in range(self.options.repeats):
            cache = {"AGENTCTL_CACHE_DIR": tempfile.mkdtemp(dir=self.folder)}
            for results in (cold, cached):
                results.append(self.in_new_python("first_run", cache, work=work, engine="fast"))
        stock = [self.in_new_python("first_run", work=work, engine="stock")]
        print_line(
            name,
            *(seconds(time for time, _ in results) for results in (cold, cached)),
            *(f"{max(peak for _, peak in results):.0f} MB" for results in (cold, cached, stock)),
        )


def seconds(times):
    return f"{median(times):.2f} s"


def compared(steps, theirs, ours):
    ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
    spread = f" ({min(ratios):.1f}–{max(ratios):.1f})" if len(ratios) > 1 else ""
    return f"{steps:,}", seconds(theirs), seconds(ours), f"{median(ratios):.1f}×{spread}"


def print_line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_table(headers, jobs):
    """Prints each job's lines as it ends, and returns whether all did. A failure ends no other."""
    if jobs:
        print()
        print_line(*headers)
        print("|---|" + "---:|" * (len(headers) - 1), flush=True)
    failures = 0
    for name, job in jobs.items():
        try:
            job(name)
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
            print_line(name, "FAILED")
            failures += 1
    return not failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="turns of each row")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with any of these words")
    parser.add_argument("--sbx", action="store_true", help="time SBX too")
    parser.add_argument("--scale", type=float, default=1, help="multiply the steps by this")
    options = parser.parse_args()
    if options.sbx and not find_spec("sbx"):
        parser.error("--sbx needs the package sbx-rl")

    # An installed program keeps its bytecode, and the user's own store and settings stay out.
    for name in os.environ.keys() - {"AGENTCTL_CACHE_DIR"}:
        if name.startswith(("AGENTCTL_", "PYTHONDONTWRITEBYTECODE")):
            del os.environ[name]

    def is_wanted(name, needs="gymnasium"):
        is_named = any(word.lower() in name.lower() for word in options.only)
        if is_named and not find_spec(needs):
            print(f"Left out, since {needs} is not installed: {name}")
            return False
        return is_named

    rows = {name: row for name, row in ROWS.items() if is_wanted(name, row.needs)}
    with tempfile.TemporaryDirectory() as folder:
        bench, works = Bench(folder, options), [row.work for row in rows.values()]
        timed = dict.fromkeys(rows, bench.speed)
        if is_wanted(WHOLE_PROCESS, "rl_zoo3"):
            timed[WHOLE_PROCESS] = bench.whole_process
            works.append(Work("ppo", CARTPOLE, 0, is_preset=True))
        compiled = {name: bench.compiling for name in COMPILING if is_wanted(name)}
        if not (timed or compiled):
            parser.error(
                f"No row to measure among: {'; '.join([*ROWS, WHOLE_PROCESS, *COMPILING])}"
            )
        if any(NATIVE in row.variants for row in rows.values()):
            bench.native_variables, finding = native_blas(folder)
            print(finding, flush=True)
        if works:
            bench.in_fork(prepare, works)
        headers = ["Work", "Steps", "SB3", "agentctl", "Ratio (range)", "SBX", "Limit"]
        is_whole = print_table(headers, timed)
        headers = ["Work", "Cold", "From the cache", "Peak memory, cold", "From the cache"]
        is_whole &= print_table([*headers, "--engine stock"], compiled)
    return int(not is_whole)


if __name__ == "__main__":
    sys.exit(main())
