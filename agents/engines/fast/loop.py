"""The fast engine's one loop: a collector gathers experience, and then the learners update."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing

from agentctl.agents.engines.base import LoopCallback
from agentctl.agents.engines.fast.compiler.threads import ThreadPool
from agentctl.agents.engines.fast.learners.base import Learner
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.sb3.callbacks import UserCallbacks


class Collector(ABC):
    """What acts in envs, or reads a dataset, and hands the experience to its `learners`."""

    learners: Sequence[Learner]
    # Whether the envs step on during the coming update. The loop then calls `beside`.
    is_ahead = False

    def start(self, meter: LearnerMeter) -> None:
        """Prepares for the first rollout."""
        for learner in self.learners:
            learner.meter = meter

    @abstractmethod
    def collect(self, callback: LoopCallback) -> None:
        """Gathers one rollout, counts its steps on the models, and calls `on_step` as it goes."""

    def beside(self, update: Callable[[], None], callback: LoopCallback) -> None:
        """Calls `update`, and returns once the envs are idle too."""
        update()

    def updated(self) -> None:  # noqa: B027
        """Takes note that the learners have made their update."""

    def logged(self) -> dict[str, float]:
        """Returns the collector's metrics of this period that the logger does not hold already."""
        return {}


class FastEngine:
    """Trains on kernels. `pool` is the one under which the learners recorded their programs."""

    def __init__(self, collector: Collector, pool: ThreadPool, users: UserCallbacks) -> None:
        self.collector, self._learners, self._pool = collector, collector.learners, pool
        self._users = users if users.callbacks else None
        for learner in self._learners:
            learner.wake = pool.wake

    def learn(self, callback: LoopCallback) -> None:
        collector, users, first = self.collector, self._users, self._learners[0]
        model, total_steps = first.model, first.total_steps
        collector.start(callback.learner)
        if users:
            users.init_callback(model)
            known = {"total_timesteps": total_steps, "tb_log_name": type(model).__name__}
            users.on_training_start(known, {})
        with closing(self._pool):
            self._pool.start()
            while model.num_timesteps < total_steps:
                callback.on_rollout_start()
                if users:
                    users.on_rollout_start()
                collector.collect(callback)
                # Callbacks may reach for the envs, so a rollout ends only once those are idle.
                if is_ahead := collector.is_ahead:
                    collector.beside(self._update, callback)
                callback.on_rollout_end()
                if users:
                    users.on_rollout_end()
                if not is_ahead:
                    self._update()

    def sync_to_torch(self) -> None:
        for learner in self._learners:
            learner.sync_to_torch()

    def logged(self) -> dict[str, float]:
        """Returns what SB3 logs about the last update, as the mean over the policies."""
        columns: defaultdict[str, list[float]] = defaultdict(list)
        for learner in self._learners:
            for key, value in learner.logged().items():
                columns[key].append(value)
        means = {key: sum(values) / len(values) for key, values in columns.items()}
        return means | self.collector.logged()

    def _update(self) -> None:
        for learner in self._learners:
            learner.update()
        self.collector.updated()
