"""Workers and env runners as actors of a Ray cluster that the user names. No disk is shared."""

import logging
import os
import pickle
import socket
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

from agentctl import __version__
from agentctl.agents.errors import describe, missing_extra
from agentctl.agents.processes import Died
from agentctl.errors import InputError
from agentctl.experiments.executors.messages import Assignment, Worker
from agentctl.experiments.executors.payloads import (
    PackedCheckpoint,
    pack_inputs,
    pack_user_code,
)
from agentctl.experiments.executors.ray_actor import RemoteRunner, RemoteWorker

# Without this, Ray reports on its use to its makers.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
try:
    import ray
except ImportError:
    raise missing_extra("--ray", "ray") from None

CONNECT_SECONDS = 5
MAX_PLACEMENTS = 5


class _Actor(ABC):
    """The driver's handle on an actor. One call to its `take` is always under way."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def on_answer(self) -> None:  # noqa: B027  Most need not know.
        pass

    @abstractmethod
    def unpack(self, item: Any) -> Any: ...


class _Worker(_Actor):
    _assignment: Assignment

    def assign(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.handle.start.remote(assignment, pack_inputs(assignment))

    def ask_to_stop(self, run_id: str) -> None:
        self.handle.stop.remote(run_id)

    def unpack(self, item: Any) -> Any:
        return item.unpack(self._assignment.folder) if isinstance(item, PackedCheckpoint) else item


class _Runner(_Actor):
    """Its messages go as bytes, of which Ray would otherwise make arrays that are read-only."""

    def __init__(self, handle: Any) -> None:
        super().__init__(handle)
        self.placements = 1
        # Until it first answers, its orders are kept for an actor on another node.
        self.early_orders: list[bytes] | None = []
        self._sent = 0

    def on_answer(self) -> None:
        self.early_orders = None

    def send(self, order: object) -> None:
        packed = pickle.dumps(order)
        if self.early_orders is not None:
            self.early_orders.append(packed)
        self.handle.send.remote(self._sent, packed)
        self._sent += 1

    def unpack(self, item: Any) -> Any:
        return pickle.loads(item)  # noqa: S301  From our own actor, as all that Ray delivers.


ActorT = TypeVar("ActorT", bound=_Actor)


class _Actors:
    """Joins a cluster, starts actors with the user's code there, and receives what they send."""

    def __init__(self, address: str, remote_class: type, needed: str) -> None:
        code = pack_user_code()
        _connect(address)
        self._offered: float = ray.cluster_resources().get(needed, 0)
        if not self._offered:
            ray.shutdown()
            raise InputError(f"The cluster at {address} has no {needed} to offer.")
        self._code = ray.put(code)
        self._actors: Any = ray.remote(remote_class)
        self._calls: dict[Any, _Actor] = {}

    def receive(self, seconds: float) -> list[tuple[Any, Any]]:
        if not self._calls:
            time.sleep(seconds)
            return []
        ray.wait(list(self._calls), timeout=seconds)
        done, _ = ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)
        arrived: list[tuple[Any, Any]] = []
        for call in done:
            actor = self._calls.pop(call)
            try:
                batch = ray.get(call)
            except ray.exceptions.RayError as error:
                ray.kill(actor.handle)
                if not self._place_again(actor):
                    arrived.append((actor, Died(f"is gone ({_cause_of(error)})")))
                continue
            actor.on_answer()
            self._calls[actor.handle.take.remote()] = actor
            arrived += [(actor, actor.unpack(item)) for item in batch]
        return arrived

    def close(self) -> None:
        """The cluster ends the actors of a driver that has left."""
        self._calls.clear()
        ray.shutdown()

    def _start(self, kind: type[ActorT], **options: Any) -> ActorT:
        actor = kind(self._new_handle(**options))
        self._calls[actor.handle.take.remote()] = actor
        return actor

    def _new_handle(self, **options: Any) -> Any:
        return self._actors.options(**options).remote(self._code, __version__)

    def _place_again(self, actor: Any) -> bool:
        return False


class Cluster(_Actors):
    attempts = 3

    def __init__(self, address: str, jobs: int | None, *, needs_gpu: bool) -> None:
        super().__init__(address, RemoteWorker, "GPU" if needs_gpu else "CPU")
        self.size, self._gpus = jobs or max(int(self._offered), 1), int(needs_gpu)

    def start_worker(self) -> Worker:
        return self._start(_Worker, num_cpus=1, num_gpus=self._gpus)


class RayRunners(_Actors):
    """A training needs all its runners at once, so only those reserve a CPU that find one free."""

    # One of a runner's threads is always in `take`.
    _OPTIONS: ClassVar[dict[str, Any]] = {"max_concurrency": 2, "scheduling_strategy": "SPREAD"}

    def __init__(self, address: str) -> None:
        super().__init__(address, RemoteRunner, "CPU")
        self._free_cpus = int(ray.available_resources().get("CPU", 0))

    def start_runner(self, *, is_replacement: bool) -> _Runner:
        cpus = int(self._free_cpus > 0 and not is_replacement)
        self._free_cpus -= cpus
        return self._start(_Runner, num_cpus=cpus, **self._OPTIONS)

    def remove(self, runner: _Runner) -> None:
        self._calls = {call: actor for call, actor in self._calls.items() if actor is not runner}
        ray.kill(runner.handle)

    def _place_again(self, actor: _Runner) -> bool:
        """For a while, Ray still places actors on a lost node. Those use up no restart."""
        if actor.early_orders is None or actor.placements == MAX_PLACEMENTS:
            return False
        actor.placements += 1
        actor.handle = self._new_handle(num_cpus=0, **self._OPTIONS)
        self._calls[actor.handle.take.remote()] = actor
        for number, order in enumerate(actor.early_orders):
            actor.handle.send.remote(number, order)
        return True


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
    if isinstance(error, ray.exceptions.ActorUnavailableError):
        return "its process or its node does not answer"
    return str(error).strip().splitlines()[-1].strip().rstrip(".")[:200]
