"""A real two-node Ray cluster that cannot reach beyond this machine.

A Ray head asks cloud metadata addresses where it is, unless ~/ray_bootstrap_config.yaml exists.
So it gets a home with that file and, where the machine allows it, a network of its own.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c"]
# `ray start` joins a second node only by its outward address. Ray's test class stays on loopback.
START = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
settings = dict(num_cpus=1, num_gpus=0, include_dashboard=False, node_ip_address="127.0.0.1")
nodes = [cluster.add_node(**settings) for _ in range(2)]
print(cluster.address, *(node.all_processes["raylet"][0].process.pid for node in nodes), flush=True)
sys.stdin.read()
"""


def family_of(pid):
    """A process and all its descendants."""
    parents = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(file.parent.name)] = int(file.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family


def kill_family(pid):
    for member in family_of(pid):
        with suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


class LoopbackCluster:
    """`nodes` has the id of each node's main process."""

    def __init__(self):
        # Short, since the paths of Ray's sockets begin with it.
        self.home = Path(tempfile.mkdtemp(prefix="ray"))
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._environment = {
            **{key: value for key, value in os.environ.items() if key != "PYTHONPATH"},
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        self._processes, self._prefix = [], []

    def __enter__(self):
        try:
            self._isolate()
            ray = Path(sys.executable).with_name("ray")
            self.popen(ray, "get-auth-token", "--generate", stdout=subprocess.DEVNULL).wait()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            owner = self.popen(sys.executable, "-c", START, cwd=self.home, **pipes)
            self.address, *pids = owner.stdout.readline().split()
            self.nodes = list(map(int, pids))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in reversed(self._processes):
            if process.poll() is None:
                kill_family(process.pid)
                process.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def popen(self, *command, **options):
        """A process that can reach the cluster. It ends with the cluster at the latest."""
        command = [*self._prefix, *map(str, command)]
        self._processes.append(
            subprocess.Popen(command, env=self._environment, text=True, **options)
        )
        return self._processes[-1]

    def _isolate(self):
        script = "ip link set lo up && echo ready && read line"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with suppress(FileNotFoundError):
            holder = self.popen(*OWN_NETWORK, script, **pipes)
            if holder.stdout.readline() == "ready\n":
                target = f"--target={holder.pid}"
                self._prefix = ["nsenter", target, "--user", "--net", "--preserve-credentials"]
