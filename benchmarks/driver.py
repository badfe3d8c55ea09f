"""Measures the CPU time that a Ray driver spends per second of its workers' time.

    python benchmarks/driver.py

The inverse is about how many such workers keep one driver busy. It starts the tests' cluster, on
loopback, and leaves out the driver's imports.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = {
    "PPO preset, 100,000 steps a run": "--seeds 4",
}


def drive(address):
    import ray  # noqa: F401

    import agentctl.agents.jobs.vector  # noqa: F401
    from agentctl import api
    from agentctl.cli.main import main

    # The cluster has a home of its own, and so no compiled kernels yet.
    with tempfile.TemporaryDirectory() as store:
        assert main(["train", "sb3", "CartPole-v1", "--steps", "512", "--store", store]) == 0
    for name, flags in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as store:
            os.environ["AGENTCTL_STORE"] = store
            began = time.process_time()
            assert main(f"train sb3 CartPole-v1 {flags} --ray {address}".split()) == 0
            driver = time.process_time() - began
            runs = [run for run in api.list_runs() if run.type != "group"]
        workers = sum(run.ended_at - run.created_at for run in runs)
        print(
            f"{name}: driver {driver:.1f} s, workers {workers:.0f} s, 1 to {workers / driver:.0f}"
        )


def main():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
    from loopback_cluster import LoopbackCluster

    with LoopbackCluster() as cluster:
        driver = cluster.popen(
            sys.executable, Path(__file__).resolve(), cluster.address, cwd=cluster.home
        )
        sys.exit(driver.wait())


if __name__ == "__main__":
    drive(sys.argv[1]) if sys.argv[1:] else main()
