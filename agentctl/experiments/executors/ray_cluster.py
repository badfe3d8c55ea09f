"""Workers as actors of a Ray cluster that the user names. No disk is shared with them."""

import logging
import os
import socket
import time
from typing import Any

from agentctl import __version__
from agentctl.agents.errors import describe, missing_extra
from agentctl.errors import InputError
from agentctl.experiments.executors.messages import Assignment, Died, Message, Worker
from agentctl.experiments.executors.payloads import (
    PackedCheckpoint,
    pack_inputs,
    pack_user_code,
)
from agentctl.experiments.executors.ray_actor import RemoteWorker

# Without this, Ray reports on its use to its makers.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
try:
    import ray
except ImportError:
    raise missing_extra("--ray", "ray") from None

CONNECT_SECONDS = 5


class _Actor:
    """The driver's handle on a RemoteWorker. One call to its `take` is always under way."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.assignment: Assignment | None = None

    def assign(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.handle.start.remote(assignment, pack_inputs(assignment))

    def ask_to_stop(self, run_id: str) -> None:
        self.handle.stop.remote(run_id)


class Cluster:
    attempts = 3

    def __init__(self, address: str, jobs: int | None, *, needs_gpu: bool) -> None:
        code = pack_user_code()
        _connect(address)
        resources = ray.cluster_resources()
        needed = "GPU" if needs_gpu else "CPU"
        if not resources.get(needed):
            ray.shutdown()
            raise InputError(f"The cluster at {address} has no {needed} to offer.")
        self.size = jobs or max(int(resources[needed]), 1)
        self._code = ray.put(code)
        self._actors: Any = ray.remote(RemoteWorker)
        self._options = {"num_cpus": 1, "num_gpus": int(needs_gpu)}
        self._calls: dict[Any, _Actor] = {}

    def start_worker(self) -> Worker:
        actor = _Actor(self._actors.options(**self._options).remote(self._code, __version__))
        self._calls[actor.handle.take.remote()] = actor
        return actor

    def receive(self, seconds: float) -> list[tuple[Worker, Message]]:
        if not self._calls:
            time.sleep(seconds)
            return []
        ray.wait(list(self._calls), timeout=seconds)
        done, _ = ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)
        arrived: list[tuple[Worker, Message]] = []
        for call in done:
            actor = self._calls.pop(call)
            try:
                batch = ray.get(call)
            except ray.exceptions.RayError as error:
                ray.kill(actor.handle)
                arrived.append((actor, Died(f"is gone ({_cause_of(error)})")))
                continue
            self._calls[actor.handle.take.remote()] = actor
            for item in batch:
                if isinstance(item, PackedCheckpoint):
                    assert actor.assignment
                    item = item.unpack(actor.assignment.folder)
                arrived.append((actor, item))
        return arrived

    def close(self) -> None:
        """The cluster ends the actors of a driver that has left."""
        self._calls.clear()
        ray.shutdown()


def _connect(address: str) -> None:
    host, _, port = address.removeprefix("ray://").rpartition(":")
    # Given no real address, Ray would start a cluster of its own.
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--ray takes the HOST:PORT of a running cluster, not {address!r}.")
    try:
        # Ray itself would keep trying for many minutes.
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {describe(error)}") from None


def _cause_of(error: Exception) -> str:
    """The cause of an error, which Ray puts last, after a traceback or a list of ids."""
    return str(error).strip().splitlines()[-1].strip().rstrip(".")[:200]
