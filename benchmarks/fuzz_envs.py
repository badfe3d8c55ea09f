"""Holds the compiled steps of random envs to Python's. Any difference is an error.

python benchmarks/fuzz_envs.py [--seconds 300] [--first-seed 1000] [--steps 200]

The file of an env that differs is kept, and `--first-seed SEED --seconds 0` plays it again.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from generated_steps import fuzz
from twins import Difference


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=200, help="of each env")
    options = parser.parse_args()
    folder, end = Path(tempfile.mkdtemp(prefix="fuzz-envs-")), time.monotonic() + options.seconds
    programs = compiled = paths = differences = 0
    obstacles = Counter[str]()
    for seed in itertools.count(options.first_seed):
        path = folder / f"generated_{seed}.py"
        try:
            report = fuzz(seed, folder, options.steps)
        except Difference as difference:
            differences += 1
            print(f"{path}: {difference}", flush=True)
        else:
            path.unlink()
            compiled, paths = compiled + report.compiled_steps, paths + report.paths
            obstacles.update([report.obstacle.construct] if report.obstacle else [])
        programs += 1
        if time.monotonic() >= end:
            break
    steps = programs * options.steps
    print(f"{programs:,} programs, {steps:,} steps, {paths:,} paths")
    print(f"{compiled / steps:.0%} of the steps compiled, {differences} differences")
    for what, count in obstacles.most_common(12):
        print(f"{count:6} programs were most often left to Python as the step {what}")
    if not differences:
        folder.rmdir()
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(main())
