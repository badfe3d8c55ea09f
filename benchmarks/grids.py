"""Times one `eval --grid` of a group against a shell loop over its seeds and values.

    python benchmarks/grids.py [--seeds 20] [--values 10]

Each evaluation plays 20 episodes of Pendulum. The loop's time is that of one of its commands,
times their number.
"""

import argparse
import subprocess
import sys
import tempfile
from time import perf_counter

TRAINING = "train sb3 Pendulum-v1 --preset none --steps 128 --set n_steps=128 --eval-episodes 0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--values", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def seconds(line: str) -> float:
            began, command = perf_counter(), [sys.executable, "-m", "agentctl", *line.split()]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            return perf_counter() - began

        for name, seeds, values in (("small", 3, 3), ("large", given.seeds, given.values)):
            seconds(f"{TRAINING} --seeds {seeds} --name {name}")
            loop = seeds * values * seconds("eval --from last --env-arg g=0.5")
            grid = f"eval --from {name} --grid env_args.g={','.join(map(str, range(values)))}"
            first, again, table = map(seconds, (grid, grid, f"compare {name}"))
            print(
                f"{seeds} seeds x {values} values: {first:.1f} s, {loop / first:.1f} times as "
                f"fast as a loop; all skipped {again:.1f} s; compare {table:.1f} s"
            )


if __name__ == "__main__":
    main()
