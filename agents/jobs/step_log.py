"""Keeps the numbers of one episode's steps, each as a series under its name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from agentctl.agents.events import Outcome
from agentctl.agents.jobs.watchers import WatchedMonitor

# A larger array is an image or a map, whose cells make no curves.
MAX_ARRAY_SIZE = 512
# An info may hold itself.
MAX_DEPTH = 6
OBSERVATION, ACTION, REWARD, INFO = "observation", "action", "reward", "info"


class StepLog:
    """A watcher. Step t has the observation that was acted on, and what came of the action."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.series: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        # The names of the arrays that are too large.
        self.left_out: dict[str, None] = {}

    def began(self, env: object) -> None:
        pass

    def stepped(self, env: WatchedMonitor, action: Any, result: Any) -> None:
        fields = {OBSERVATION: env.acted_on, ACTION: action, REWARD: env.own_reward}
        self.add(env.episode_seed, env.length - 1, {**fields, INFO: result[4]})

    def add(self, seed: int | None, step: int, fields: Mapping[str, Any]) -> None:
        """Takes one step of any episode. With several agents, each field is by agent."""
        for field in (OBSERVATION, ACTION, REWARD, INFO) if seed == self._seed else ():
            for name, number in self._numbers(field, fields[field], MAX_DEPTH):
                self.series[name].append((step, number))

    def ended(self, episode: Outcome) -> None:
        pass

    def close(self) -> None:
        pass

    def _numbers(self, name: str, value: Any, depth: int) -> Iterator[tuple[str, float]]:
        """Yields each number in a value, under a name such as `observation.goal[1]`."""
        if hasattr(value, "detach"):
            value = value.detach().cpu().numpy()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_):
            yield name, float(value)
        elif isinstance(value, Mapping) and depth:
            for key, part in value.items():
                yield from self._numbers(f"{name}.{key}", part, depth - 1)
        elif isinstance(value, np.ndarray | list | tuple) and depth:
            parts = value.ravel() if isinstance(value, np.ndarray) else value
            if len(parts) > MAX_ARRAY_SIZE:
                self.left_out[name] = None
                return
            for index, part in enumerate(parts):
                own = (
                    name
                    if len(parts) == 1 and isinstance(value, np.ndarray)
                    else f"{name}[{index}]"
                )
                yield from self._numbers(own, part, depth - 1)
