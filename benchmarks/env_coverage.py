"""Says how much of each env compiles, how fast it then steps, and whether it equals Python.

    python benchmarks/env_coverage.py [--steps N] [ENV ...]

An env is an id or `module:callable`. The default is the dozen in `tests/support/styled_envs`.
The actions are random. A time is the median of single calls from Python, without wrappers of ours.

The manual's time to compile is that of all the paths that 5,000 steps take. Its envs from PyPI are
those of `pypi_envs.txt`: up to four ids of each package, evenly spaced among those that need no
argument. The compiler was not built or tuned on the last six packages.

    pip install gym-anytrading gym-simplegrid popgym gymnasium-2048 minigrid or-gymnasium \\
        flappy-bird-gymnasium buffalo-gym gym-electric-motor tetris-gymnasium icu-sepsis highway-env
    xargs -L1 python benchmarks/env_coverage.py < benchmarks/pypi_envs.txt
"""

import argparse
import importlib
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from env_twins import play_twins
from styled_envs import ENVS

HEAD = ("Env", "Compiled", "Python, µs", "Now, µs", "Paths", "Compiling, s", "Equal", "Obstacle")


def maker(name):
    module, _, attribute = name.partition(":")
    found = getattr(importlib.import_module(module), attribute, None) if attribute else None
    return found or partial(gym.make, name)


def measure(name, steps):
    twins = play_twins(maker(name), steps)
    report, obstacle = twins.compiled.report, ""
    if report.difference:
        obstacle = f"differs in {report.difference}"
    elif report.obstacle and twins.share < 0.95:
        what, file, line = report.obstacle
        obstacle = f"{what} ({Path(file).name}:{line})" if file else what
    is_equal = "yes" if twins.are_equal else "NO"
    if not twins.are_equal and play_twins(maker(name), steps).python.seen != twins.python.seen:
        is_equal = "Python does not repeat"
    return (
        name.removeprefix("styled_envs:"),
        f"{twins.share:.1%}",
        f"{1e6 * twins.python.step_seconds:.1f}",
        f"{1e6 * twins.compiled.step_seconds:.1f}",
        str(report.paths),
        f"{report.compile_seconds:.2f}",
        is_equal,
        obstacle,
    )


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("envs", nargs="*", default=[f"styled_envs:{env.__name__}" for env in ENVS])
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    print_row(HEAD)
    print_row(["---"] * len(HEAD))
    for name in args.envs:
        print_row(measure(name, args.steps))


if __name__ == "__main__":
    main()
